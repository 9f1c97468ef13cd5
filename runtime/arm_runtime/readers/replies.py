"""Lists of candidate replies."""

import logging
import re
from pathlib import Path

from arm_runtime.readers.files import extension, json_records, located, quoted, read_lines
from arm_runtime.readers.tables import ONE_COLUMN, TABLE_EXTENSIONS, Columns, NoHeader, split_rows, table_records

logger = logging.getLogger("arm_hf")

_COLUMNS = Columns({"text": ("reply", "response", "text")})
_POOL_LINE = re.compile(r"([A-Z]+|[^\W\d]*\d\w*)\t.*")
_HEADING = re.compile(r"[^\W\d]\w*|(\w+ ){1,2}(repl(y|ies)|(response|text|answer|message|template)s?)", re.IGNORECASE)


def read_replies(path: str | Path) -> list[dict[str, str]]:
    """Each reply's `text`, with a table's other columns under their names in lower case.

    Reads a text file with one reply a line, CSV, TSV, DSTC7's pool, or JSON (strings, or objects with `text`).
    """
    path = Path(path)
    if extension(path) in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path}: save the sheet as 'CSV UTF-8' first")
    if extension(path) in (".json", ".jsonl"):
        replies = [_reply(place, record) for place, record in json_records(path)]
    elif extension(path) in TABLE_EXTENSIONS:
        replies = _table(path, list(read_lines(path)))
    else:
        return [{"text": line.strip()} for line in read_lines(path) if line.strip()]
    filled = [reply for reply in replies if reply["text"]]
    if replies and not filled:
        raise ValueError(f"{path}: every reply is empty")
    return filled


def _reply(place: str, record: object) -> dict[str, str]:
    if isinstance(record, str):
        return {"text": record}
    with located(place):
        if not isinstance(record, dict) or not isinstance(record[name := _COLUMNS.find(list(record))["text"]], str):
            raise ValueError("a reply is a string, or an object whose 'text' is a string")
    text = record.pop(name)
    others = {key.lower(): value for key, value in record.items()}
    if "text" in others:
        others["text_column"] = others.pop("text")
    return {"text": text, **others}


def _table(path: Path, lines: list[str]) -> list[dict[str, str]]:
    try:
        return [_reply(place, row) for place, row in table_records(path, _COLUMNS, lines)]
    except NoHeader:
        filled = [line.rstrip("\n") for line in lines if line.strip()]
        if filled and _is_pool(filled):
            return [{"text": text.strip(), "id": key} for key, text in (line.split("\t", 1) for line in filled)]
        if filled and _has_columns(filled):
            raise
    texts = [cells[0] for _, cells in split_rows(path, lines, ONE_COLUMN)]
    if texts and _HEADING.fullmatch(texts[0]):
        logger.warning(
            "%s: took %s for the column's name; if it is a reply, put 'reply' above it", path, quoted(texts[0])
        )
        return [{"text": text} for text in texts[1:]]
    return [{"text": text} for text in texts]


def _is_pool(lines: list[str]) -> bool:
    """Whether every line is an id, a tab and a text, with no header above."""
    return lines[0].count("\t") == 1 and not lines[0].startswith("ID\t") and all(map(_POOL_LINE.fullmatch, lines))


def _has_columns(lines: list[str]) -> bool:
    """Whether there is a separator outside quotes. In prose, a space follows a comma, and not every line has one."""
    bare = [line for line in re.sub(r'"[^"]*"', "x", "\n".join(lines[:100])).split("\n") if line]
    tight = sum(bool(re.search(r"\t|[,;|](?! )", line)) for line in bare)
    return tight * 2 > len(bare) or (len(bare) > 1 and any(all(mark in line for line in bare) for mark in ",;"))
