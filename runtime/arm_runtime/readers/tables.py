"""CSV and TSV as spreadsheets save them, and the matching of column names."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

from arm_runtime.readers.files import MAX_RECORD, Record, quoted, read_lines

TABLE_EXTENSIONS = (".csv", ".tsv")
SEPARATORS = "\t;,|"
ONE_COLUMN = "\0"  # a separator that no line holds
HEADER_LINES = 30  # how far down a header may stand


class NoHeader(ValueError):
    """No row near the top names the required columns."""


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """A name without case, spaces or punctuation, so that `Ticket ID`, `ticket_id` and `ticketId` are equal."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name.strip()


@dataclass(frozen=True)
class Columns:
    """The fields that a reader wants, each with its accepted names, best first.

    `mapping` holds the user's own folded names and what they stand for. It is None where users can't give any.
    """

    required: Mapping[str, Sequence[str]]
    optional: Mapping[str, Sequence[str]] = field(default_factory=dict)
    mapping: Mapping[str, str] | None = None
    _found: dict[tuple[str, ...], dict[str, str]] = field(default_factory=dict, init=False)

    def find(self, names: Sequence[str]) -> dict[str, str]:
        """Which of `names` holds each field. Raises if a required one is missing."""
        mapping, folded = self.mapping or {}, {fold(name): name for name in names}
        mapped = {mapping[key]: name for key, name in folded.items() if key in mapping}
        own = {key: name for key, name in folded.items() if key not in mapping}
        found = {}
        for wanted, accepted in {**self.required, **self.optional}.items():
            if matches := [source[key] for source in (mapped, own) for key in map(fold, accepted) if key in source]:
                found[wanted] = matches[0]
            elif wanted in self.required:
                fix = "rename one" if self.mapping is None else f"name it with --map COLUMN={wanted}"
                listed = ", ".join(map(quoted, names[:12])) or "nothing"
                raise ValueError(f"no column or key '{wanted}' among {listed}; {fix}")
        return found

    def pick(self, record: object) -> dict:
        """The wanted fields of one row or JSON object."""
        if not isinstance(record, dict):
            raise ValueError(f"expected an object with {' and '.join(map(repr, self.required))}")
        if (names := tuple(record)) not in self._found:
            self._found.clear()  # rows nearly always repeat the names of the row before
            self._found[names] = self.find(names)
        return {wanted: record[name] for wanted, name in self._found[names].items()}


def table_records(path: Path, columns: Columns, lines: Iterable[str] | None = None) -> Iterator[Record]:
    """Streams the rows below the header, as dicts of text. The header is the row that names the required columns."""
    rest = iter(read_lines(path) if lines is None else lines)
    head = list(islice(rest, HEADER_LINES))
    start, separator = _find_header(path, head, columns)
    rows = split_rows(path, chain(head[start:], rest), separator, start)
    place, header = next(rows)
    for name in columns.find(header).values():
        if sum(fold(other) == fold(name) for other in header) > 1:
            raise ValueError(f"{place}: two columns are named {quoted(name)}")
    width = max(index for index, name in enumerate(header, 1) if name)
    for place, cells in rows:
        if any(cells[width:]):
            raise ValueError(f"{place}: more cells than the header has; put text with {separator!r} in double quotes")
        if cells != header:  # joined exports repeat it
            cells += [""] * (len(header) - len(cells))
            yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def split_rows(path: Path, lines: Iterable[str], separator: str, skipped: int = 0) -> Iterator[Record]:
    """The trimmed cells of each row that has any."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = skipped + 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield f"{path}, line {start}", cells
            start = skipped + reader.line_num + 1
    except csv.Error:
        raise ValueError(f"{path}, line {start}: a double quote is not closed at the end of its cell") from None


def _find_header(path: Path, head: list[str], columns: Columns) -> tuple[int, str]:
    """The header's index and separator."""
    widest, problem = 0, f"{path}: the file is empty"
    for number, line in enumerate(head):
        splits = {mark: next(csv.reader([line[:20_000]], delimiter=mark, skipinitialspace=True)) for mark in SEPARATORS}
        separator = max(SEPARATORS, key=lambda mark: len(splits[mark]))
        names = [cell.strip() for cell in splits[separator] if cell.strip()]
        try:
            columns.find(names)
        except ValueError as error:
            if len(names) > widest:
                widest, problem = len(names), f"{path}, line {number + 1}: {error}"
            continue
        # Titles are narrower than the table. Below a row as wide, this is data that only looks like a header.
        if len(names) > widest or widest == 1 or len(splits[separator]) == 1:
            return number, separator if len(splits[separator]) > 1 else ONE_COLUMN
    raise NoHeader(problem)
