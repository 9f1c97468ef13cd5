"""Keeps internal notes and drafts out of conversations.

A message that is plainly marked is left out. But no list holds every mark, so the fields of the other messages are
watched as well: one that sorts the agents' messages in a way that is not understood gets the file refused.
"""

import json
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from arm_hf.data.fields import (
    CALLS,
    DELIVERY,
    EMPTY,
    FILLED,
    NO,
    SEEN,
    USUAL_KINDS,
    YES,
    Use,
    category,
    flattened,
    hides,
    hints,
    is_cleared_by_no,
    parts_of,
    use_of,
)
from arm_runtime.readers.files import quoted
from arm_runtime.readers.tables import VALUE_NAMES, fold

Marks = dict[str, str]  # the fields of a message that could mark it, each with its category

_MAX_CATEGORIES = 50  # a field with more values holds data, not marks
_OTHER, _ADDRESSES = "other", "@"  # a recipient who is not the customer; the key of a customer's own addresses
_NOT_THE_SENDER = re.compile("agent|assign|owner|cc$|inbox|mailbox|id$", re.IGNORECASE)
_ADDRESS = re.compile(r"[\w.+-]{1,64}@[\w.-]+")
_LABELLED = re.compile(
    r"\W{0,3}(?:(?:internal|private|agent|staff)[ _-](?:note|comment|only)|internal|private|draft|whisper)"
    r"\** ?(?:[\]):]|- )|[#/](?:note|private|internal)\b|\[note\]",
    re.IGNORECASE,
)


class Marked(NamedTuple):
    place: str
    by_agent: bool
    marks: Marks


@dataclass
class _Field:
    """The values that one field had."""

    agents: dict[str, str] = field(default_factory=dict)  # each with the place where it first stood
    customers: set[str] = field(default_factory=set)
    filled: int = 0  # in how many of the agents' messages
    varies: bool = False  # within a conversation
    told: bool = False  # whether the user called one of its values a note


class NoteFilter:
    """Give it each message, then each conversation, and call `check` before anything read is used."""

    def __init__(self, mapping: Mapping[str, str]) -> None:
        self.left_out: Counter[str] = Counter()
        self._mapping, self._agent_messages = mapping, 0
        self._fields: dict[str, _Field] = defaultdict(_Field)
        self._shared: dict[tuple, Marks] = {}
        self._needed = [key.removesuffix(EMPTY) for key, to in mapping.items() if key.endswith(EMPTY) and to == "note"]

    def marks(self, fields: Mapping[str, Any], by_agent: bool, text: str = "") -> Marks | None:
        """None if the message is a note. `by_agent` is true for all but a customer's messages."""
        marks = {}
        for name, value in _leaves(fields):
            if self._mapping.get(fold(name)) == "ignore" or (value := category(self._name(name), value)) == EMPTY:
                continue
            if self._is_note(name, value, by_agent):
                self.left_out[f"{name} is {value}"] += 1
                return None
            marks[name] = value
        if by_agent and (missing := [name for name in self._needed if name not in map(fold, marks)]):
            self.left_out[f"{missing[0]} is empty"] += 1
            return None
        if by_agent and _LABELLED.match(text):
            self.left_out["the text says so"] += 1
            return None
        if not by_agent and any(use_of(name) is Use.RECIPIENT for name in fields):
            marks[_ADDRESSES] = " ".join(
                str(value).casefold()
                for name, value in fields.items()
                if "@" in str(value) and use_of(name) is Use.ORDINARY and not _NOT_THE_SENDER.search(name)
            )
        if len(self._shared) > 10_000:
            self._shared.clear()
        return self._shared.setdefault(tuple(marks.items()), marks)  # a million rows have few different marks

    def visible(self, messages: Sequence[Marked]) -> list[bool]:
        """Which of one conversation's remaining messages to keep."""
        messages = [Marked(place, by_agent, dict(marks)) for place, by_agent, marks in messages]
        addresses = " ".join(message.marks.pop(_ADDRESSES, "") for message in messages)
        names = dict.fromkeys(name for message in messages for name in message.marks)
        kept = [True] * len(messages)
        for name in names:
            if self._use(name) is Use.RECIPIENT:
                _name_recipients(name, [message.marks for message in messages if message.by_agent], addresses)
                for number, message in enumerate(messages):
                    if message.by_agent and self._said(name, message.marks.get(name, EMPTY)) == "note":
                        kept[number], self._fields[name].told = False, True
                        self.left_out[f"{name} is {message.marks.get(name, EMPTY)}"] += 1
        messages = [message for message, keep in zip(messages, kept, strict=True) if keep]
        self._agent_messages += sum(message.by_agent for message in messages)
        for name in names:
            seen = self._fields[name]
            seen.varies = seen.varies or len({message.marks.get(name) for message in messages}) > 1
            for place, by_agent, marks in messages:
                value = marks.get(name, EMPTY)
                seen.filled += by_agent and value != EMPTY
                if by_agent and (len(seen.agents) <= _MAX_CATEGORIES or value == EMPTY or hints(value)):
                    seen.agents.setdefault(value, place)
                elif not by_agent and (len(seen.customers) <= _MAX_CATEGORIES or hints(value)):
                    seen.customers.add(value)
        return kept

    def check(self, source: str) -> None:
        """Raises if a field could have marked a message that was kept. The flag that it gives can only leave out."""
        for name, seen in self._fields.items():
            if seen.filled < self._agent_messages:
                seen.agents.setdefault(EMPTY, source)
            if doubts := sorted(
                self._doubts(name, seen), key=lambda value: (not hints(value), value in seen.customers)
            ):
                value, *others = doubts
                flag = shlex.quote(f"{name}:{value}=note")
                rest = f" Do the same for {', '.join(map(quoted, others[:8]))}." if others else ""
                unknown = self._use(name) in (Use.UNKNOWN, Use.ORDINARY, Use.RECIPIENT)
                raise ValueError(
                    f"{seen.agents[value]}: unknown {quoted(name)} value {quoted(value)}, which could mark a note or a "
                    f"draft. To leave such messages out, add --map {flag} (only if customers saw them, write external "
                    f"in place of note).{rest}" + " A column that marks nothing can be renamed to ignore." * unknown
                )

    def _doubts(self, name: str, seen: _Field) -> list[str]:
        use, values = self._use(name), list(seen.agents)
        # Calling one value a note must not clear the others, or a wrong guess would let the notes through.
        splits = seen.told or (len(values) > 1 and (seen.varies or use is Use.KIND))
        unsettled = [value for value in values if self._said(name, value) != "external"]
        if use in (Use.HIDES, Use.SHOWS, Use.SENDS):
            clear = {*NO, EMPTY} if use is Use.HIDES else {*YES, FILLED}
            unsettled = [value for value in unsettled if value not in clear and fold(value) not in SEEN]
            always = use is not Use.SENDS and parts_of(name)[-1:] not in (("note",), ("notes",))
            return [v for v in unsettled if splits or (always and (seen.varies or v not in (EMPTY, FILLED)))]
        unsettled = [value for value in unsettled if fold(value) not in SEEN]
        routing = "status" not in parts_of(name)  # a ticket may well be "with the team"
        hinted = [value for value in unsettled if hints(value, routing) and value not in seen.customers]
        if use in (Use.ROUTE, Use.KIND) and {"sent", "published"}.intersection(values):
            # This is the state of the message, not of the ticket, so "pending" may never have gone out.
            return [
                value for value in unsettled if value not in DELIVERY | seen.customers and (splits or value in hinted)
            ]
        if use in (Use.ROUTE, Use.KIND):
            usual = USUAL_KINDS - CALLS if "type" in parts_of(name) else USUAL_KINDS
            unsettled = [value for value in unsettled if fold(value) not in usual]
        if use is Use.ROUTE:
            # Where every customer's message came by some channel, an agent's that has none may have gone nowhere.
            unrouted = fold(name) == "channel" and bool(seen.customers) and EMPTY not in seen.customers
            return hinted + [v for v in unsettled if splits and (v == "private" or (v == EMPTY and unrouted))]
        if use is Use.AUDIENCE:
            if is_cleared_by_no(self._name(name)):
                unsettled = [value for value in unsettled if value not in NO]
            always = self._name(name).casefold() == "visibility"
            return [value for value in unsettled if splits or value in hinted or (always and value != EMPTY)]
        if use is Use.KIND:
            # Customers write no notes, so their kind is safe, unless the agents' replies are of another one.
            replies = any(fold(value) in USUAL_KINDS for value in values)
            shared = set() if replies and seen.varies else seen.customers
            if fold(name) == "parttype":  # Intercom's word for a reply
                unsettled = [value for value in unsettled if value != "comment"]
            return [value for value in unsettled if value in hinted or (splits and value not in shared)]
        if use is Use.ORDINARY and not any(v in YES | NO or v.isdigit() for v in [*values, *seen.customers]):
            return hinted if splits else []
        if use is Use.RECIPIENT:
            flagged = any(self._use(other) in (Use.HIDES, Use.SHOWS) for other in self._fields)
            return [
                v
                for v in unsettled
                if v != FILLED and (splits or len(values) > 1 or v == _OTHER) and not (flagged and v == EMPTY)
            ]
        if len(values) > _MAX_CATEGORIES:
            return hinted + [value for value in unsettled if value == EMPTY and splits]
        return [value for value in unsettled if splits or (value in hinted and seen.varies)]

    def _is_note(self, name: str, value: str, by_agent: bool) -> bool:
        if self._mapping.get(fold(f"{name}:{value}")) == "external":
            return False
        if by_agent and self._said(name, value) == "note":
            self._fields[name].told = True
            return True
        return any(hides(use, value) for use in (use_of(name), self._use(name)) if by_agent or use is not Use.SENDS)

    def _said(self, name: str, value: str) -> str | None:
        """What the user's mapping calls the value: `note`, `external` or nothing."""
        said = self._mapping.get(fold(f"{name}:{value}")) or self._mapping.get(fold(value))
        if said in ("internal", "private") and fold(value) not in map(fold, [name, *self._fields]):
            return "note"
        return said if said in ("note", "external") else None

    def _name(self, name: str) -> str:
        renamed = self._mapping.get(fold(name))
        return name if renamed is None or renamed in VALUE_NAMES else renamed

    def _use(self, name: str) -> Use:
        return use_of(self._name(name))


def _leaves(fields: Mapping[str, Any], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Every plain value, also from lists, from properties as `{"key": ..., "value": ...}`, and from JSON in a cell."""
    for name, value in fields.items():
        if isinstance(value, str) and value.startswith(('{"', '[{"')):
            try:
                value = json.loads(value)
            except ValueError, RecursionError:
                value = FILLED
        if not isinstance(value, list | dict):
            yield name, value
        elif depth < 8 and use_of(f"{name}.private") is not Use.UNREAD:
            items = value if isinstance(value, list) else [value]
            if plain := [str(item) for item in items if not isinstance(item, dict)]:
                yield name, ", ".join(plain)
            for item in (item for item in items if isinstance(item, dict)):
                key = item.get("key") or item.get("name")
                inner = {str(key): item["value"]} if key and "value" in item else item
                yield from _leaves(flattened(inner, f"{name}."), depth + 1)


def _name_recipients(name: str, messages: list[Marks], addresses: str) -> None:
    """Replaces each recipient by `FILLED`, if it is the customer or the conversation's only one, else by `_OTHER`."""
    people = {(_ADDRESS.findall(marks[name]) or [marks[name]])[0] for marks in messages if name in marks}
    for marks in messages:
        value = marks.get(name, EMPTY)
        if value not in {EMPTY, *YES, *NO} and fold(value) not in SEEN:
            known = any(address in addresses for address in _ADDRESS.findall(value))
            alone = (
                len(people) == 1
                and not ("@" in value and "@" in addresses)
                and value != "agent"
                and not hints(value.partition("@")[0])
            )
            marks[name] = FILLED if known or alone else _OTHER
