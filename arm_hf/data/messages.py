"""A log's messages, flat or nested, to turns: who wrote each, which are notes, and what is left of the text."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from arm_hf.data.fields import EMPTY, NO, YES, Use, flattened, hides, hints, parts_of, use_of
from arm_hf.data.mail import own_words
from arm_hf.data.notes import Marked, NoteFilter
from arm_runtime.readers.chats import clean_messages, role_of
from arm_runtime.readers.files import quoted
from arm_runtime.readers.markup import html_lines, is_html, is_page, unescaped
from arm_runtime.readers.tables import Columns, fold
from arm_runtime.text.conversation import ASSISTANT, ROLES, USER, content_text

logger = logging.getLogger("arm_hf")


def names(firsts: str, seconds: str) -> list[str]:
    return [f"{first}_{second}" for first in firsts.split() for second in seconds.split()]


_INCOMING, _OUTGOING = ["incoming", "inbound", "is_incoming", "is_inbound"], ["from_agent", "is_agent", "outgoing"]
ROLE = [
    *("role", *names("author sender user created_by actor from", "role type"), "speaker"),
    *(*_INCOMING, *_OUTGOING, "sender", "author", "from", "direction", "author_id", "user"),
]
CONTENT = [
    *("content", "body", "message", "text", "comment", *names("message comment plain html", "body text")),
    *("body_text", "body_html", "value", "utterance"),
]
OPTIONAL = {
    "time": ["time", "timestamp", *names("sent created", "at on time date"), "sent", "created", "datetime", "ts"],
    "date": ["date"],
    "macro": ["macro_id", *names("canned_response saved_reply", "id"), "macro", "macro_name", "macro_title"],
}
_DIRECTIONS = {
    **dict.fromkeys(["in", "inbound", "incoming"], "user"),
    **dict.fromkeys(["out", "outbound", "outgoing"], "assistant"),
}
_EVENTS = {"activity", "event", "lineitem", "system"}
_READERSHIP = (Use.HIDES, Use.SHOWS, Use.AUDIENCE)


class Entry(NamedTuple):
    """One message that is not known to be a note."""

    marked: Marked
    text: str
    was_html: bool
    time: str
    macro: str


class MessageReader:
    """Reads one file's messages. What it gave may be used only once `finish` has passed."""

    def __init__(self, source: str, mapping: Mapping[str, str], nested: bool) -> None:
        self._source, self._mapping, self._nested = source, mapping, nested
        # Chat logs name the role `from`, and their `message` or `body` is the text only if nothing else is.
        first = (["role", "from", "speaker"], ["content", "value", "text", "utterance"]) if nested else ([], [])
        self._columns = Columns({"role": first[0] + ROLE}, {"content": first[1] + CONTENT, **OPTIONAL}, mapping)
        self._notes = NoteFilter(mapping)
        self._roles: dict[str, str] = {}  # as the file writes them, with where each first stood
        self._kept = self._conversations = self._others = 0

    def entry(self, place: str, record: Any, skip: str = "", customers: Sequence[str] = ()) -> Entry | None:
        """None for a note or a system's message. `skip` is the ticket's column; `customers` are known authors' ids."""
        if not isinstance(record, dict):
            raise ValueError("expected an object with 'role' and 'content'")
        fields = flattened(record)
        found = self._columns.names_in(fields)
        written = "" if fields[found["role"]] is None else str(fields[found["role"]]).strip()
        if len(written) > 500:
            raise ValueError(f"{quoted(written)} is too long for a role; name the right column with --map COLUMN=role")
        role = self._role(found["role"], written, customers)
        by_agent = role is None or ROLES[role] != USER
        if role and ROLES[role] is None:
            self._others += 1
            return None
        if "content" not in found and "tool_calls" not in fields:
            notes = (value for name, value in fields.items() if use_of(name) is Use.HIDES and isinstance(value, str))
            if by_agent and self._roles and any(note.casefold() not in {"", *NO} for note in notes):
                self._notes.left_out["it has a note in place of a text"] += 1  # the error would invite mapping it
                return None
            Columns({"content": CONTENT}, mapping=self._mapping).find(list(fields))
        content = fields.get(found.get("content", ""))
        rest = {
            name: value for name, value in fields.items() if name not in (skip, found["role"], found.get("content"))
        }
        if isinstance(content, list) and all(isinstance(part, dict) for part in content):
            content = [part for part in content if "text" in part and self._notes.marks(part, by_agent) is not None]
            rest["part"] = [{name: value for name, value in part.items() if name != "text"} for part in content]
        text, was_html = self._text(str(content) if type(content) in (int, float) else content_text(content))
        if role is None and (
            hides(Use.KIND, written) or self._mapping.get(fold(written)) in ("note", "internal", "private")
        ):
            self._notes.left_out[f"the role is {written}"] += 1
            return None
        if use_of(found["role"]) in (Use.HIDES, Use.SHOWS, Use.KIND):
            rest[found["role"]] = written if hides(use_of(found["role"]), written.casefold()) else None
        if (marks := self._notes.marks(rest, by_agent, text)) is None:
            return None
        if not text.strip() or (not written and role is None and _is_event(rest)):
            self._others += 1
            return None
        if role is None and hints(written, routing=False):
            raise ValueError(
                f"unknown role {quoted(written)}; add --map {shlex.quote(f'{written}=note')} to leave it out "
                "(only if customers saw them, write assistant or user in place of note)"
            )
        if role is None:
            flag = shlex.quote(f"{written or found['role'] + ':' + EMPTY}=TO")
            raise ValueError(
                f"unknown role {quoted(written)}; add --map {flag}, where TO is user, assistant or system (left out); "
                "a * stands for every role that is still unknown"
            )
        if len(self._roles) < 100:
            self._roles.setdefault(fold(written), place)
        cells = {
            key: "" if fields[name] is None else str(fields[name]) for key, name in found.items() if key in OPTIONAL
        }
        if fold(found.get("time", "")) == "sent" and cells["time"].casefold() in YES | NO:
            del cells["time"]
        time = cells.get("time", "")
        time = f"{cells.get('date', '')} {time}".strip() if not time or ":" in time[1:3] else time
        return Entry(Marked(place, by_agent, marks), text, was_html, time, cells.get("macro", "").strip())

    def is_hidden(self, conversation: Mapping[str, Any]) -> bool:
        """Whether a conversation's own fields mark all of it as private."""
        own: dict[str, Any] = {}
        for name, value in conversation.items():
            if not isinstance(value, list):
                own |= {name: value} if _is_about_all(name) else {}
            elif value and use_of(name) in _READERSHIP and (isinstance(value[0], int) or "ids" in parts_of(name)):
                if self._mapping.get(fold(name)) == "note":
                    self._notes.left_out[f"{name} is filled"] += 1
                    return True
                if self._mapping.get(fold(name)) != "ignore":
                    raise ValueError(
                        f"{quoted(name)} could say which messages are notes; mark those in the messages themselves, "
                        f"or leave such conversations out with --map {shlex.quote(f'{name}=note')}"
                    )
        return self._notes.marks(own, by_agent=False) is None

    def turns(self, entries: Sequence[Entry]) -> dict[str, list]:
        """One conversation's alternating `messages` and, if any came from a macro, the `macro_ids` of them all."""
        messages: list[dict[str, str]] = []
        earlier: list[str] = []
        macros: list[str] = []
        for entry, visible in zip(entries, self._notes.visible([entry.marked for entry in entries]), strict=True):
            if not visible:
                continue
            text = own_words(entry.text, earlier)
            if entry.was_html:
                text = " ".join(word for line in text.split("\n") for word in line.removeprefix("> ").split())
            role = "assistant" if entry.marked.by_agent else "user"
            if not messages or messages[-1]["role"] != role:
                macros.append("")
            macros[-1] = macros[-1] or (entry.macro if entry.marked.by_agent else "")
            messages.append({"role": role, "content": text})
            earlier.append(text)
        self._kept += len(messages)
        self._conversations += bool(messages)
        return {"messages": clean_messages(messages), "macro_ids": macros if any(macros) else []}

    def finish(self, order: str = "") -> None:
        """Refuses a file whose roles or notes are in doubt, and says what was kept."""
        roles = {name: role_of(name, self._mapping) for name in self._roles}
        people = [ROLES[role] for name, role in roles.items() if role and "bot" not in name]
        if "user" in roles and "user" not in self._mapping and people.count(USER) > 1 and ASSISTANT not in people:
            raise ValueError(
                f"{self._roles['user']}: the role 'user' seems to be the agent here, since customers have another; "
                "add --map user=assistant (or, if it is a customer too, map it to user)"
            )
        self._notes.check(self._source)
        notes = self._notes.left_out
        reasons = f" ({'; '.join(reason for reason, _ in notes.most_common(5))})" if notes else ""
        left_out = f"left out {notes.total()} internal notes{reasons} and {self._others} empty or system messages"
        if not self._kept:
            raise ValueError(f"{self._source}: holds no messages from a user or an assistant; {left_out}")
        kind = "conversations" if self._nested else "tickets"
        logger.info(
            "%s: kept %d messages in %d %s%s; %s", self._source, self._kept, self._conversations, kind, order, left_out
        )

    def _role(self, column: str, written: str, customers: Sequence[str]) -> str | None:
        """The key of `ROLES`, if the value, the mapping or the column's name tells it."""
        mapping, key, column = self._mapping, fold(written), fold(column)
        if mapping.get(key) == "note":
            return None
        if role := role_of(mapping.get(column + (key or EMPTY), ""), {}) or role_of(written, mapping):
            return role
        if key in YES | NO and column in map(fold, _INCOMING + _OUTGOING):
            return "user" if (key in YES) == (column in map(fold, _INCOMING)) else "assistant"
        if customers and column == "authorid" and written:
            return "user" if written in customers else "assistant"
        if hides(Use.KIND, written) or hints(written, routing=False) or not written:
            return None
        return _DIRECTIONS.get(key) or role_of(mapping.get("*", ""), {})

    def _text(self, text: str) -> tuple[str, bool]:
        """A chat log's text is as typed, unless it is HTML from end to end."""
        if is_page(text) if self._nested else is_html(text):
            return html_lines(text, mail=True) or html_lines(text, mail=False), True
        return text if self._nested else unescaped(text).strip(), False


def _is_event(fields: Mapping[str, Any]) -> bool:
    """Whether a row records what happened to the ticket. Chatwoot numbers that type of message 2."""
    kinds = {(fold(name), fold(str(value))) for name, value in fields.items() if use_of(name) is Use.KIND}
    return ("messagetype", "2") in kinds or any(value in _EVENTS for _, value in kinds)


def _is_about_all(name: str) -> bool:
    """Whether a conversation's field describes it, and not its first message or a person."""
    outer, nested, _ = name.partition(".")
    if nested:
        return outer in ("meta", "metadata", "properties", "attributes", "flags") or use_of(outer) in _READERSHIP
    return name not in ("source", "origin")
