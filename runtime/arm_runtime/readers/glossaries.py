"""Glossaries: keywords and their descriptions."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from arm_runtime.readers.courses import course_entries
from arm_runtime.readers.files import JSON_EXTENSIONS, Record, extension, json_records, located
from arm_runtime.readers.tables import Columns, fold, table_records

_COLUMNS = Columns({"keyword": ("keyword", "term"), "description": ("description", "definition")})


def read_glossary(path: str | Path) -> dict[str, str]:
    """Keywords with their descriptions.

    Reads JSON Lines, JSON, a table, DSTC7's `course-info.json`, or a folder of man pages, Markdown and text.
    """
    file = Path(path).expanduser()
    if file.is_dir():
        from arm_runtime.readers.documents import document_entries  # its Markdown parser is slow to import

        return _merged(path, document_entries(file).items())
    is_json = extension(file) in JSON_EXTENSIONS
    return glossary_of(path, _unfolded(list(json_records(file))) if is_json else table_records(file, _COLUMNS))


def glossary_of(source: str | Path, records: Iterable[Record]) -> dict[str, str]:
    """The entries of rows that each hold a keyword and a description."""
    return _merged(source, _pairs(records))


def _merged(source: str | Path, pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A keyword that comes again, in any letter case, adds to its first description."""
    entries: dict[str, tuple[str, dict[str, None]]] = {}
    for keyword, description in pairs:
        entries.setdefault(keyword.casefold(), (keyword, {}))[1][description] = None
    if not entries:
        raise ValueError(f"{source}: holds no keywords with descriptions")
    return {keyword: " ".join(texts) for keyword, texts in entries.values()}


def _unfolded(records: list[Record]) -> list[Record]:
    """A file of one object maps keywords to descriptions, or offerings to courses."""
    if len(records) != 1 or not isinstance(table := records[0][1], dict):
        return records
    place = records[0][0]
    if any(isinstance(value, dict) and {"Course", "CourseTitle"} & value.keys() for value in table.values()):
        with located(place):
            table = course_entries(table)
    elif _is_entry(set(map(fold, table))):
        return records
    return [(f"{place}, entry {n}", {"keyword": key, "description": table[key]}) for n, key in enumerate(table, 1)]


def _is_entry(keys: set[str]) -> bool:
    """Whether an object is one entry, perhaps with a key missing or misspelt."""
    found = sum(not keys.isdisjoint(names) for names in _COLUMNS.required.values())
    return found == 2 or (found == 1 and len(keys) <= 2)


def _pairs(records: Iterable[Record]) -> Iterator[tuple[str, str]]:
    for place, record in records:
        with located(place):
            fields = _COLUMNS.pick(record)
            yield _text(fields["keyword"], "keyword"), _text(fields["description"], "description")


def _text(value: object, name: str) -> str:
    if type(value) not in (str, int) or not (text := " ".join(str(value).split())):
        raise ValueError(f"the {name} is empty or not text")
    return text.encode(errors="replace").decode()
