"""CSV, TSV, workbooks and data frames, and the matching of column names."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from arm_runtime.readers.files import MAX_RECORD, Record, extension, quoted, read_lines
from arm_runtime.text.conversation import ROLES

SHEET_EXTENSIONS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_EXTENSIONS = (".csv", ".tsv", *SHEET_EXTENSIONS)
FRAME = "the DataFrame"
VALUE_NAMES = {*ROLES, "note", "external"}  # what `--map` can call a value; any other name is a column's
SEPARATORS = "\t;,|"
ONE_COLUMN = "\0"  # a separator that no line holds
HEADER_LINES = 30  # how far down a header may stand


class NoHeader(ValueError):
    """No row near the top names the required columns."""


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """A name without case, spaces or punctuation, so that `Ticket ID`, `ticket_id` and `ticketId` are equal."""
    return re.sub(r"(?!\B-\d)[\W_]", "", name.casefold()) or name.strip()  # a number keeps its minus


def folded(mapping: Mapping[str, str] | None) -> dict[str, str]:
    return {fold(old): fold(new) for old, new in (mapping or {}).items()}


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
        mapping = {old: new for old, new in (self.mapping or {}).items() if new not in VALUE_NAMES}
        given = {fold(name): name for name in names}
        mapped = {mapping[key]: name for key, name in given.items() if key in mapping}
        own = {key: name for key, name in given.items() if key not in mapping}
        found = {}
        for wanted, accepted in {**self.required, **self.optional}.items():
            if matches := [source[key] for source in (mapped, own) for key in map(fold, accepted) if key in source]:
                found[wanted] = matches[0]
            elif wanted in self.required:
                fix = "rename one" if self.mapping is None else f"name it with --map COLUMN={wanted}"
                listed = ", ".join(map(quoted, names[:12])) or "nothing"
                raise ValueError(f"no column or key '{wanted}' among {listed}; {fix}")
        return found

    def fits(self, record: Mapping[str, Any]) -> bool:
        try:
            return bool(self.names_in(record))
        except ValueError:
            return False

    def pick(self, record: Any) -> dict:
        """The wanted fields of one row or JSON object."""
        return {wanted: record[name] for wanted, name in self.names_in(record).items()}

    def names_in(self, record: object) -> dict[str, str]:
        """`find` for a record's keys. Rows nearly always repeat the keys of earlier ones."""
        if not isinstance(record, dict):
            raise ValueError(f"expected an object with {' and '.join(map(repr, self.required))}")
        if (names := tuple(record)) not in self._found:
            if len(self._found) > 256:
                self._found.clear()
            self._found[names] = self.find(names)
        return self._found[names]


def table_records(path: Path, columns: Columns, lines: Iterable[str] | None = None) -> Iterator[Record]:
    """Streams the rows below the header, as dicts of text. The header is the row that names the required columns."""
    if extension(path) in SHEET_EXTENSIONS:
        return _records(_sheet_table(path, columns), columns, "give every column a name")
    rest = iter(read_lines(path) if lines is None else lines)
    head = list(islice(rest, HEADER_LINES))
    splits = [_widest_split(line) for line in head]
    start = _find_header(path, [(f"{path}, line {n}", cells) for n, (_, cells) in enumerate(splits, 1)], columns)
    separator = splits[start][0]
    rows = split_rows(path, chain(head[start:], rest), separator, start)
    return _records(rows, columns, f"put text with {separator!r} in double quotes")


def frame_records(frame: Any) -> Iterator[Record]:
    """The rows of a pandas `DataFrame`, with None for what is missing. A named index counts as columns."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    names = _distinct([str(name) for name in frame.columns])
    for number, row in enumerate(frame.astype(object).where(frame.notna(), None).to_numpy(), 1):
        cells = (cell.tolist() if hasattr(cell, "tolist") else cell for cell in row)
        yield f"{FRAME}, row {number}", dict(zip(names, map(_whole, cells), strict=True))


def sheet_rows(path: Path) -> dict[str, list[Record]]:
    """The trimmed cells of each row that has any, for each sheet of a workbook that has such rows."""
    from python_calamine import CalamineError, CalamineWorkbook

    if not path.exists():
        raise ValueError(f"{path}: no such file")
    sheets: dict[str, list[Record]] = {}
    try:
        with CalamineWorkbook.from_path(path) as book:
            for name in book.sheet_names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                for number, row in enumerate(sheet.to_python(skip_empty_area=False), 1):
                    if any(cells := [str(_whole(cell)).strip() for cell in row]):
                        sheets.setdefault(name, []).append((f"{path}, sheet {quoted(name)}, row {number}", cells))
    except (CalamineError, OSError) as error:
        raise ValueError(f"{path}: cannot be read as a workbook ({error})") from None
    return sheets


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


def _whole(cell: Any) -> Any:
    """Sheets, and frames with gaps, hold the number 7 as 7.0."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _sheet_table(path: Path, columns: Columns) -> Iterator[Record]:
    """The rows, from the header down, of the one sheet that has the columns."""
    tables, problems = {}, []
    for name, rows in sheet_rows(path).items():
        try:
            tables[name] = rows[_find_header(path, rows[:HEADER_LINES], columns) :]
        except NoHeader as problem:
            problems.append(problem)
    if len(tables) > 1:
        raise ValueError(f"{path}: the sheets {', '.join(map(quoted, tables))} all fit; save one in a file of its own")
    if not tables:
        raise problems[0] if problems else NoHeader(f"{path}: the file is empty")
    return iter(*tables.values())


def _records(rows: Iterator[Record], columns: Columns, advice: str) -> Iterator[Record]:
    place, header = next(rows)
    for name in columns.find(header).values():
        if sum(fold(other) == fold(name) for other in header) > 1:
            raise ValueError(f"{place}: two columns are named {quoted(name)}")
    width = max(index for index, name in enumerate(header, 1) if name)
    names = _distinct(header[:width])
    for place, cells in rows:
        if any(cells[width:]):
            raise ValueError(f"{place}: more cells than the header has; {advice}")
        if cells != header:  # joined exports repeat it
            cells += [""] * (width - len(cells))
            # A first column without a name numbers the rows.
            kept = (n for n in range(width) if header[n] or (n and cells[n]))
            yield place, {names[n]: cells[n] for n in kept}


def _distinct(header: list[str]) -> list[str]:
    """A name for every column, so that none is lost: any of them could mark a note."""
    names: dict[str, None] = {}
    for number, name in enumerate(header, 1):
        names[name if name and name not in names else f"{name or 'column'} {number}"] = None
    return list(names)


def _widest_split(line: str) -> tuple[str, list[str]]:
    splits = {mark: next(csv.reader([line[:20_000]], delimiter=mark, skipinitialspace=True)) for mark in SEPARATORS}
    separator = max(SEPARATORS, key=lambda mark: len(splits[mark]))
    return separator if len(splits[separator]) > 1 else ONE_COLUMN, splits[separator]


def _find_header(path: Path, head: list[Record], columns: Columns) -> int:
    widest, problem = 0, f"{path}: the file is empty"
    for number, (place, cells) in enumerate(head):
        names = [cell.strip() for cell in cells if cell.strip()]
        try:
            columns.find(names)
        except ValueError as error:
            if len(names) > widest:
                widest, problem = len(names), f"{place}: {error}"
            continue
        # Titles are narrower than the table. Below a row as wide, this is data that only looks like a header.
        if len(names) > widest or widest == 1 or len(cells) == 1:
            return number
    raise NoHeader(problem)
