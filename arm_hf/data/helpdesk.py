"""The two shapes of a log: one message a row, or one conversation a record."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from operator import itemgetter
from typing import Any

from dateutil import parser

from arm_hf.data.fields import flattened
from arm_hf.data.messages import CONTENT, OPTIONAL, ROLE, Entry, MessageReader, names
from arm_runtime.readers.files import Record, located, quoted
from arm_runtime.readers.tables import Columns, fold

_TICKETS = "ticket conversation thread case chat session dialog dialogue"
_TICKET = {"ticket": [*names(_TICKETS, "id number no"), *_TICKETS.split(), "thread_ts", "ts"]}
_MESSAGES = {
    "messages": [
        *("messages", "conversations", "conversation", "comments", "threads", "_embedded.threads"),
        *("conversation_parts", "conversation_parts.conversation_parts"),
    ]
}
_LABELS = {"id": ["id"], "thread": ["thread"]}
_DAY_AND_MONTH = re.compile(r"\b(\d\d?)[./-](\d\d?)[./-]\d\d")
_YEAR_FIRST = re.compile(r"\d{4}[./-]")


class Shapes:
    """Tells one message from a whole conversation."""

    def __init__(self, mapping: Mapping[str, str]) -> None:
        self.flat = Columns({**_TICKET, "role": ROLE, "content": CONTENT}, OPTIONAL, mapping)
        self.nested = Columns(_MESSAGES, _LABELS, mapping)

    def is_item(self, record: dict[str, Any]) -> bool:
        """Whether a record is either, and not a page of them."""
        if "messages" in record and not isinstance(record["messages"], list):
            return True
        if not (messages := self._messages(fields := flattened(record))):
            return messages is not None or self.flat.fits(fields)
        first = flattened(messages[0]) if isinstance(messages[0], dict) else {}
        ticket = self.flat.fits(first) and first[self.flat.names_in(first)["ticket"]]
        is_page = ticket and "id" not in self.nested.names_in(fields) and "thread" not in fields
        return not is_page and not self._messages(first)

    def is_message(self, record: Any) -> bool:
        if (
            not isinstance(record, dict)
            or self._messages(fields := flattened(record))
            or "messages" in map(fold, fields)
        ):
            return False
        return self.flat.fits(fields) or (len(fields) >= 3 and not any(map(_holds_objects, fields.values())))

    def _messages(self, fields: dict[str, Any]) -> list | None:
        messages = self.nested.pick(fields)["messages"] if self.nested.fits(fields) else None
        return messages if isinstance(messages, list) else None


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def ticket_rows(source: str, records: Iterable[Record], mapping: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """One conversation a ticket, from one message a record. A file that is in doubt raises after its last row."""
    reader, columns, tickets = MessageReader(source, mapping, nested=False), Shapes(mapping).flat, defaultdict(list)
    for place, record in records:
        with located(place):
            fields = flattened(record) if isinstance(record, dict) else record
            column = columns.names_in(fields)["ticket"]
            if entry := reader.entry(place, fields, column, _customers(fields)):
                if fields[column] in (None, ""):
                    raise ValueError("the ticket's id is empty")
                tickets[str(fields[column])].append(entry)
    timed = any(entry.time for entry in chain(*tickets.values()))
    ordered, problem = list(tickets.values()), None
    try:
        ordered = _by_time(ordered) if timed else ordered
    except ValueError as error:
        problem = error  # a message without a time may be a draft, and that error has the remedy
    keys = list(tickets)
    del tickets
    for key, entries in zip(keys, ordered, strict=True):
        yield {"id": key, "group": key, **reader.turns(entries)}
        entries.clear()
    reader.finish(", ordered by time" if timed else ", in file order")
    if problem:
        raise problem


def chat_rows(source: str, records: Iterable[Record], mapping: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """One conversation a record. A file that is in doubt raises after its last row."""
    reader, columns = MessageReader(source, mapping, nested=True), Shapes(mapping).nested
    for number, (place, record) in enumerate(records, 1):
        with located(place):
            fields = flattened(record) if isinstance(record, dict) else {"messages": record}
            if not isinstance(record, dict | list):
                raise ValueError("expected an object with 'messages'")
            found = columns.pick(fields)
            if not isinstance(found["messages"], list):
                raise ValueError("the messages must be a list")
            if reader.is_hidden(fields):
                continue
            entries, customers = [], _customers(fields)
            for count, message in chain(_opening(record), enumerate(found["messages"], 1)):
                with located(f"message {count}"):
                    entries.append(reader.entry(f"{place}: message {count}", message, customers=customers))
        kept = list(filter(None, entries))
        if kept and all(entry.time for entry in kept):
            with suppress(ValueError):  # a list has an order of its own
                (kept,) = _by_time([kept])
        name, thread = found.get("id"), found.get("thread")
        if (turns := reader.turns(kept))["messages"]:
            group = f"#{number}" if thread in (None, "") else str(thread)
            yield {"id": str(number if name is None else name), "group": group, **turns}
    reader.finish()


def _customers(ticket: Mapping[str, Any]) -> list[str]:
    """The ids of the customer and of those in copy, where a ticket gives them, as Zendesk's do."""
    if ticket.get("requester_id") in (None, ""):
        return []
    copied = ticket.get("email_cc_ids")
    return [str(key) for key in (ticket["requester_id"], *(copied if isinstance(copied, list) else ()))]


def _opening(record: Any) -> list[tuple[int, dict[str, Any]]]:
    """The first message, which Intercom and Freshdesk keep apart from the list."""
    if "conversation_parts" in record and isinstance(source := record.get("source"), dict) and "body" in source:
        return [(0, {"author": source.get("author"), "body": source["body"], "created_at": record.get("created_at")})]
    if "conversations" in record and "description_text" in record:
        return [(0, {"role": "user", "body": record["description_text"], "created_at": record.get("created_at")})]
    return []


def _by_time(tickets: list[list[Entry]]) -> list[list[Entry]]:
    """Sorts each ticket. Whether 01/02 is in January or February is settled by the file's other dates."""
    dated = [(entry, match) for entries in tickets for entry in entries if (match := _DAY_AND_MONTH.search(entry.time))]
    day_first = any(int(match[1]) > 12 for _, match in dated)
    month_first = any(int(match[2]) > 12 for _, match in dated)
    ordered = _sorted(tickets, day_first)
    if dated and day_first == month_first:
        for one, other in zip(chain(*ordered), chain(*_sorted(tickets, not day_first)), strict=True):
            if one != other:
                raise ValueError(
                    f"{one.marked.place}: day and month are ambiguous in {quoted(one.time)}; use YYYY-MM-DD"
                )
    return ordered


def _sorted(tickets: list[list[Entry]], day_first: bool) -> list[list[Entry]]:
    timed = [[(_seconds(entry, day_first), entry) for entry in entries] for entries in tickets]
    # Messages of the same minute keep the file's order, which runs backwards in an export with the newest first.
    backwards = sum(pairs[0][0] > pairs[-1][0] for pairs in timed) > sum(pairs[0][0] < pairs[-1][0] for pairs in timed)
    return [[entry for _, entry in sorted(pairs[::-1] if backwards else pairs, key=itemgetter(0))] for pairs in timed]


def _seconds(entry: Entry, day_first: bool) -> float:
    if re.fullmatch(r"\d+([.,]\d+)?", entry.time):  # Unix time, a spreadsheet's serial date or a counter
        return float(entry.time.replace(",", "."))
    try:
        try:
            moment = datetime.fromisoformat(entry.time)
        except ValueError:
            moment = parser.parse(entry.time, dayfirst=day_first and not _YEAR_FIRST.match(entry.time))
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except ValueError, OverflowError:
        raise ValueError(
            f"{entry.marked.place}: cannot read the time {quoted(entry.time)}; use YYYY-MM-DD HH:MM"
        ) from None
