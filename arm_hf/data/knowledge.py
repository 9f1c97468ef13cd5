"""Knowledge bases: keywords and their descriptions."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from datasets import Dataset

from arm_hf.data.dstc7 import course_entries
from arm_hf.data.sources import dataset_records, resolve
from arm_runtime.readers.documents import document_entries
from arm_runtime.readers.files import Record, extension, json_records, located
from arm_runtime.readers.tables import Columns, fold, table_records

_COLUMNS = Columns({"keyword": ("keyword", "term"), "description": ("description", "definition")})


def load_knowledge(source: str | Path) -> Dataset:
    """A dataset of `keyword` and `description`, with one row for each keyword.

    Reads JSON Lines, JSON, CSV, DSTC7's `course-info.json`, the Hub dataset `owner/name[:split]`, or a folder of man
    pages, Markdown and text. A keyword that comes again, in any letter case, adds to its first description.
    """
    origin = resolve(source)
    pairs: Iterable[tuple[str, str]]
    if isinstance(origin, Dataset):
        pairs = _pairs(dataset_records(source, origin))
    elif origin.is_dir():
        pairs = document_entries(origin).items()
    elif extension(origin) in (".json", ".jsonl", ".ndjson"):
        pairs = _pairs(_unfolded(list(json_records(origin))))
    else:
        pairs = _pairs(table_records(origin, _COLUMNS))
    entries: dict[str, tuple[str, dict[str, None]]] = {}
    for keyword, description in pairs:
        entries.setdefault(keyword.casefold(), (keyword, {}))[1][description] = None
    if not entries:
        raise ValueError(f"{source}: holds no keywords with descriptions")
    keywords, descriptions = zip(*entries.values(), strict=True)
    return Dataset.from_dict({"keyword": list(keywords), "description": [" ".join(texts) for texts in descriptions]})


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
