"""A help desk's export, with one message a row."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

from dateutil import parser
from selectolax.lexbor import LexborHTMLParser

from arm_runtime.readers.chats import clean_messages, known_role
from arm_runtime.readers.files import Record, located, quoted
from arm_runtime.readers.tables import Columns, fold
from arm_runtime.text.conversation import ROLES, content_text

logger = logging.getLogger("arm_hf")

MAX_TAGS = 20_000  # parsing nested HTML takes quadratic time


def _names(firsts: str, seconds: str) -> list[str]:
    return [f"{first}_{second}" for first in firsts.split() for second in seconds.split()]


_TICKETS = "ticket conversation thread case chat session dialog dialogue"
_REQUIRED = {
    "ticket": [*_names(_TICKETS, "id number no"), *_TICKETS.split()],
    "role": ["role", *_names("author sender user", "role type"), "speaker", "sender", "author", "from"],
    "content": ["content", "body", "message", "text", "comment", *_names("message comment plain html", "body text")],
}
_OPTIONAL = {
    "time": ["time", "timestamp", *_names("sent created", "at on time date"), "sent", "created", "datetime"],
    "date": ["date"],
    "internal": ["internal", "private", *_names("is", "internal private note"), *_names("internal private", "note")],
    "public": ["public", "is_public"],
    "visibility": ["visibility"],
    "type": ["message_type", "comment_type", "part_type", "type", "kind"],
}
_NOTE_COLUMNS = {"role", "internal", "public", "visibility", "type"}
_NOTES = {"internal", "private", "note", "internalnote", "privatenote"}
_YES, _NO = {"true", "yes", "y", "t", "1", "x"}, {"false", "no", "n", "f", "0"}
_BLOCKS = "p,div,br,hr,li,ul,ol,table,tr,td,th,pre,blockquote,h1,h2,h3,h4,h5,h6"
_HTML = re.compile(r"</[a-z][a-z0-9]*>|<(p|div|br|hr|li)\s*/?>|<[a-z]+ [\w-]+=|&(amp|lt|gt|quot|nbsp|#x?\w+);", re.I)
_DAY_AND_MONTH = re.compile(r"\b(\d\d?)[./-](\d\d?)[./-]\d\d")
_YEAR_FIRST = re.compile(r"\d{4}[./-]")


class _Entry(NamedTuple):
    place: str
    time: str
    message: dict[str, str]


def helpdesk_columns(mapping: Mapping[str, str]) -> Columns:
    return Columns(_REQUIRED, _OPTIONAL, mapping)


def ticket_rows(source: str, records: Iterable[Record], mapping: Mapping[str, str]) -> list[dict[str, Any]]:
    """One conversation a ticket, in order of time and without internal notes."""
    columns, tickets = helpdesk_columns(mapping), defaultdict(list)
    notes = others = 0
    timed = False
    for place, record in records:
        with located(place):
            row = columns.pick(record)
            text = content_text(row.pop("content"))
            row = {key: "" if value is None else str(value) for key, value in row.items()}
            if _is_note(row, mapping):
                notes += 1
            elif not (text := _plain(text)) or ROLES[role := known_role(row["role"], mapping)] is None:
                others += 1
            elif not row["ticket"]:
                raise ValueError("the ticket's id is empty")
            else:
                timed = timed or "time" in row or "date" in row
                tickets[row["ticket"]].append(_Entry(place, _time_text(row), {"role": role, "content": text}))
    ordered = _by_time(list(tickets.values())) if timed else list(tickets.values())
    logger.info(
        "%s: kept %d messages in %d tickets, %s; left out %d internal notes and %d empty or system messages",
        *(source, sum(map(len, ordered)), len(ordered), "ordered by time" if timed else "in file order", notes, others),
    )
    return [
        {"id": ticket, "group": ticket, "messages": clean_messages([entry.message for entry in entries])}
        for ticket, entries in zip(tickets, ordered, strict=True)
    ]


def _is_note(row: Mapping[str, str], mapping: Mapping[str, str]) -> bool:
    values = {
        key: mapping.get(fold(value), fold(value)) for key, value in row.items() if key in _NOTE_COLUMNS and value
    }
    if _NOTES.intersection(values.values()):
        return True
    # A note must not become a reply, so a flag that can't be read is refused.
    for key, hidden, shown in (("internal", _YES, _NO), ("public", _NO, _YES), ("visibility", set(), set())):
        if values.get(key) in hidden:
            return True
        if key in values and values[key] not in shown | {"public", "external"}:
            raise ValueError(f"unknown '{key}' value {quoted(row[key])}; add --map VALUE=note or --map VALUE=external")
    return False


def _plain(text: str) -> str:
    """HTML as text. Other text stays as typed, with its `a < b` and `<name>`."""
    if not _HTML.search(text):
        return text.strip()
    if text.count("<") > MAX_TAGS:
        raise ValueError(f"the message has more than the limit of {MAX_TAGS:,} HTML tags")
    page = LexborHTMLParser(text)
    page.strip_tags(["head", "script", "style"])
    for block in page.css(_BLOCKS):
        block.insert_before(" ")
        block.insert_after(" ")
    return " ".join(page.text().split())


def _time_text(row: Mapping[str, str]) -> str:
    time = row.get("time", "")
    return f"{row.get('date', '')} {time}".strip() if not time or re.match(r"\d\d?:", time) else time


def _by_time(tickets: list[list[_Entry]]) -> list[list[_Entry]]:
    """Sorts each ticket. Whether 01/02 is in January or February is settled by the file's other dates."""
    dated = [(entry, match) for entries in tickets for entry in entries if (match := _DAY_AND_MONTH.search(entry.time))]
    day_first = any(int(match[1]) > 12 for _, match in dated)
    month_first = any(int(match[2]) > 12 for _, match in dated)
    ordered = _sorted(tickets, day_first)
    if dated and day_first == month_first:
        for one, other in zip(chain(*ordered), chain(*_sorted(tickets, not day_first)), strict=True):
            if one != other:
                raise ValueError(f"{one.place}: day and month are ambiguous in {quoted(one.time)}; use YYYY-MM-DD")
    return ordered


def _sorted(tickets: list[list[_Entry]], day_first: bool) -> list[list[_Entry]]:
    timed = [[(_seconds(entry, day_first), entry) for entry in entries] for entries in tickets]
    # Messages of the same minute keep the file's order, which runs backwards in an export with the newest first.
    backwards = sum(pairs[0][0] > pairs[-1][0] for pairs in timed) > sum(pairs[0][0] < pairs[-1][0] for pairs in timed)
    return [[entry for _, entry in sorted(pairs[::-1] if backwards else pairs, key=itemgetter(0))] for pairs in timed]


def _seconds(entry: _Entry, day_first: bool) -> float:
    if re.fullmatch(r"\d+([.,]\d+)?", entry.time):  # Unix time, a spreadsheet's serial date or a counter
        return float(entry.time.replace(",", "."))
    try:
        try:
            moment = datetime.fromisoformat(entry.time)
        except ValueError:
            moment = parser.parse(entry.time, dayfirst=day_first and not _YEAR_FIRST.match(entry.time))
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(f"{entry.place}: cannot read the time {quoted(entry.time)}; use YYYY-MM-DD HH:MM") from None
