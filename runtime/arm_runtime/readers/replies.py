"""Lists of candidate replies."""

import json
import logging
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from arm_runtime.readers.chats import chat_row
from arm_runtime.readers.files import (
    JSON_EXTENSIONS,
    Record,
    extension,
    json_records,
    located,
    quoted,
    read_lines,
    unwrapped,
)
from arm_runtime.readers.markup import plain_text
from arm_runtime.readers.tables import (
    FRAME,
    HEADER_LINES,
    ONE_COLUMN,
    SHEET_EXTENSIONS,
    TABLE_EXTENSIONS,
    Columns,
    NoHeader,
    fold,
    folded,
    frame_records,
    sheet_rows,
    split_rows,
    table_records,
)

logger = logging.getLogger("arm_hf")

FORMULA_STARTS = ("=", "+", "-", "@")  # a spreadsheet runs such a cell, unless an apostrophe comes first

_MAX_DEPTH = 100
_TEXT = {"text": ("reply", "response", "text", "content", "actions")}
_LABELS = {"id": ("id", "macro_id", "reply_id"), "title": ("title", "name", "short_code", "shortcut")}
_EXAMPLES = re.compile(r"examples?(questions?)?\d*")
_POOL_LINE = re.compile(r"([A-Z]+|[^\W\d]*\d\w*)\t.*")
_HEADING = re.compile(r"[^\W\d]\w*|(\w+ ){1,2}(repl(y|ies)|(response|text|answer|message|template)s?)", re.IGNORECASE)


def read_replies(source: Any, mapping: Mapping[str, str] | None = None) -> list[dict[str, Any]]:
    """Each reply's `text`, its `id`, `title` and `examples` if it has them, and other fields named in lower case.

    Reads a text file with one reply a line, a table, a pandas `DataFrame`, DSTC7's pool, or JSON (strings, objects, or
    a help desk's macros). `mapping` renames columns, as in `{"Wording": "text"}`.
    """
    # One mapping serves a log and its replies, so what it says of the log's columns is passed over.
    wanted = {"examples", "text", "reply", "response", *_LABELS}
    columns = Columns(_TEXT, _LABELS, {old: new for old, new in folded(mapping).items() if new in wanted})
    if isinstance(source, str | PathLike):
        records = _file_records(Path(source).expanduser(), columns)
    else:
        source, records = FRAME, frame_records(source)
    replies = []
    for place, record in records:
        with located(place):
            replies.append(_reply(record, columns))
    filled = [reply for reply in replies if reply["text"]]
    if replies and not filled:
        raise ValueError(f"{source}: every reply is empty")
    return _with_examples_gathered(filled)


def _file_records(path: Path, columns: Columns) -> Iterable[Record]:
    if extension(path) in JSON_EXTENSIONS:
        return unwrapped(json_records(path), columns.fits)
    lines = None if extension(path) in SHEET_EXTENSIONS else list(read_lines(path))
    is_table = extension(path) in TABLE_EXTENSIONS
    if lines is None or is_table or any("\t" in line.strip() for line in lines[:HEADER_LINES]):
        try:
            return list(table_records(path, columns, lines))
        except NoHeader:
            if is_table and (records := _without_header(path, lines)) is not None:
                return records
            if is_table or all("\t" in line.strip() for line in lines or () if line.strip()):
                raise
    return [(str(path), line.strip()) for line in lines or () if line.strip()]


def _without_header(path: Path, lines: list[str] | None) -> list[Record] | None:
    """DSTC7's pool, or a table of one column. None if there are more columns."""
    if lines is None:
        sheets = list(sheet_rows(path).values())
        rows = [(place, list(filter(None, cells))) for sheet in sheets for place, cells in sheet]
        if len(sheets) > 1 or any(len(cells) > 1 for _, cells in rows):
            return None
    else:
        filled = [line.rstrip("\n") for line in lines if line.strip()]
        if filled and _is_pool(filled):
            return [
                (str(path), {"text": text.strip(), "id": key}) for key, text in (line.split("\t", 1) for line in filled)
            ]
        if filled and _has_columns(filled):
            return None
        rows = list(split_rows(path, lines, ONE_COLUMN))
    if rows and _HEADING.fullmatch(first := rows[0][1][0]):
        logger.warning("%s: took %s for the column's name; if it is a reply, put 'reply' above it", path, quoted(first))
        del rows[0]
    return [(place, cells[0]) for place, cells in rows]


def _reply(record: Any, columns: Columns) -> dict[str, Any]:
    if isinstance(record, str):
        return {"text": record}
    names = columns.names_in(record) if isinstance(record, dict) else {}
    text = record[names["text"]] if names else record
    if names and fold(names["text"]) == "actions":
        text = _macro_text(record, text)
    elif names and text is None:
        text = ""
    if not isinstance(text, str):
        raise ValueError("a reply is a string, or an object whose 'text' is a string")
    text = plain_text(text).removeprefix("'" if text[1:].startswith(FORMULA_STARTS) else "")
    reply: dict[str, Any] = {"text": text}
    for name, value in record.items():
        if _EXAMPLES.fullmatch((columns.mapping or {}).get(fold(name), fold(name))):
            if examples := _examples(value):
                reply.setdefault("examples", []).extend(examples)
        elif name != names["text"] and name.lower() not in _LABELS:
            reply["text_column" if name.lower() == "text" else name.lower()] = _storable(value)
    for label in _LABELS:
        if label in names and (value := _storable(record[names[label]])) not in (None, ""):
            reply[label] = str(value) if label == "title" else value
    return reply


def _storable(value: Any) -> Any:
    """The value as strict JSON holds it: NaN becomes None, and a date becomes text."""
    if isinstance(value, str):
        return value
    level = [value]
    for _ in range(_MAX_DEPTH):
        nested = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, list | dict))
        if not (level := list(chain.from_iterable(nested))):
            return json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)
    raise ValueError(f"a field is nested more than {_MAX_DEPTH} deep")


def _macro_text(macro: Mapping[str, Any], actions: Any) -> Any:
    """What a Zendesk macro sends. It is empty if the macro is retired, or writes a private comment or none."""
    if not isinstance(actions, list) or not all(isinstance(action, dict) for action in actions):
        return None
    values = {str(action.get("field")): action.get("value") for action in actions}
    if macro.get("active") is False or str(values.get("comment_mode_is_public")).lower() == "false":
        return ""
    text = values.get("comment_value") or values.get("comment_value_html") or ""
    return text[-1] if isinstance(text, list) else text  # a channel may come first


def _examples(value: Any) -> list[Any]:
    """A list, or a cell that holds a JSON list or one example a line."""
    if isinstance(value, str):
        try:
            value = json.loads(value) if re.match(r'\[\s*["\[{\]]', value) else value.splitlines()
        except ValueError, RecursionError:
            raise ValueError("'examples' starts like a JSON list, but is not valid JSON") from None
    if (value := _storable(value)) is None:
        return []
    if not isinstance(value, list):
        raise ValueError("'examples' must be a list, or text with one example a line")
    if value and all(isinstance(item, dict) and "role" in item for item in value):
        value = [value]  # the messages of one conversation
    examples = []
    for number, item in enumerate(value, 1):
        with located(f"example {number}"):
            examples.append(item and (item.strip() if isinstance(item, str) else chat_row(item, number)["messages"]))
    return list(filter(None, examples))


def _with_examples_gathered(replies: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Rows that differ only in their examples are one reply."""
    if not any("examples" in reply for reply in replies):
        return replies
    gathered: dict[str, dict[str, Any]] = {}
    for reply in replies:
        first = gathered.setdefault(json.dumps({**reply, "examples": None}, sort_keys=True), reply)
        if first is not reply and "examples" in reply:
            first.setdefault("examples", []).extend(reply["examples"])
    return list(gathered.values())


def _is_pool(lines: list[str]) -> bool:
    """Whether every line is an id, a tab and a text, with no header above."""
    return lines[0].count("\t") == 1 and not lines[0].startswith("ID\t") and all(map(_POOL_LINE.fullmatch, lines))


def _has_columns(lines: list[str]) -> bool:
    """Whether there is a separator outside quotes. In prose, a space follows a comma, and not every line has one."""
    bare = [line for line in re.sub(r'"[^"]*"', "x", "\n".join(lines[:100])).split("\n") if line]
    tight = sum(bool(re.search(r"\t|[,;|](?! )", line)) for line in bare)
    return tight * 2 > len(bare) or (len(bare) > 1 and any(all(mark in line for line in bare) for mark in ",;"))
