"""Lines and JSON records from files, gzipped or not, with errors that name the place."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, TextIO

JSON_EXTENSIONS = (".json", ".jsonl", ".ndjson")
MAX_RECORD = 32_000_000  # characters in one line, cell or JSON object

Record = tuple[str, Any]  # where it stands, such as "chats.jsonl, line 3", and its value


@contextmanager
def located(place: str | Path) -> Iterator[None]:
    """Puts `place` in front of a `ValueError`'s message."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def quoted(value: object, limit: int = 40) -> str:
    """A user's value, short and on one line, for a message."""
    text = str(value)
    return repr(text if len(text) <= limit else text[:limit] + "...")


def extension(path: Path) -> str:
    """The suffix in lower case, looking past `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Opens UTF-8 text. Failures, also while reading, become a one-line `ValueError`."""
    try:
        with path.open("rb") as raw:
            stream: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            with io.TextIOWrapper(stream, encoding="utf-8-sig") as file:
                yield file
    except FileNotFoundError:
        raise ValueError(f"{path}: no such file") from None
    except UnicodeDecodeError as error:
        before = error.object[: error.start].rpartition(b"\n")[2][-30:].decode(errors="ignore")
        where = f" after {quoted(before)}" if before else ""
        raise ValueError(f"{path}: not UTF-8 text{where}; save it as UTF-8 (in Excel, 'CSV UTF-8')") from None
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise ValueError(f"{path}: the gzip data is cut off or damaged") from None
    except OSError as error:
        raise ValueError(f"{path}: cannot be read: {error.strerror}") from None


def read_lines(path: Path) -> Iterator[str]:
    """Every line, with its line break."""
    with open_text(path) as file:
        yield from _checked(path, _lines(file))


def read_json(path: Path) -> Any:
    """The value of a small JSON file."""
    with open_text(path) as file:
        text = file.read(MAX_RECORD + 1)
    if len(text) > MAX_RECORD:
        raise ValueError(f"{path}: longer than the limit of {MAX_RECORD:,} characters")
    with _parsing(path):
        return json.loads(text)


def json_records(path: Path) -> Iterator[Record]:
    """Streams the lines of JSON Lines, the items of an array, or a lone object, whatever the file's name says."""
    with open_text(path) as file:
        head = file.read(MAX_RECORD)
        whole, text = len(head) < MAX_RECORD, head.strip()
        if not text:
            raise ValueError(f"{path}: the file is empty")
        with _parsing(path):
            try:
                first, end = json.JSONDecoder().raw_decode(head, head.index(text[0]))
            except json.JSONDecodeError as error:
                if whole or (text[0] != "[" and error.pos < MAX_RECORD // 2):
                    raise
                first, end = None, None
        if end is None:
            if text[0] != "[":
                raise ValueError(f"{path}: the first JSON object is broken, or over {MAX_RECORD:,} characters long")
            yield from _stream_array(path, file.buffer)
        elif not whole or head[end:].strip():
            lines = chain(io.StringIO(head + file.readline(MAX_RECORD)), _lines(file))
            for number, line in enumerate(_checked(path, lines), 1):
                if not line.isspace():
                    with _parsing(path, number):
                        value = json.loads(line.lstrip("\ufeff").rstrip())  # joined files keep their marks
                    yield f"{path}, line {number}", value
        elif isinstance(first, list):
            yield from ((f"{path}, record {number}", value) for number, value in enumerate(first, 1))
        else:
            yield f"{path}, record 1", first


def unwrapped(records: Iterator[Record], is_item: Callable[[dict], bool]) -> Iterator[Record]:
    """Takes the items out of an API's pages, such as `{"macros": [...], "count": 2}`. Other records pass."""
    for place, record in records:
        lists = _lists_of(record, is_item) if isinstance(record, dict) and not is_item(record) else []
        if len(lists) == 1:
            yield from ((f"{place}, item {number}", item) for number, item in enumerate(lists[0], 1))
        else:
            yield place, record


def _lists_of(page: dict, is_item: Callable[[dict], bool]) -> list[list]:
    values = [inner for value in page.values() for inner in (value.values() if isinstance(value, dict) else [value])]
    return [
        items
        for items in values
        if isinstance(items, list) and items and isinstance(items[0], dict) and is_item(items[0])
    ]


def _stream_array(path: Path, stream: IO[bytes]) -> Iterator[Record]:
    import ijson  # only a very large array needs it

    stream.seek(0)
    if stream.read(3) != codecs.BOM_UTF8:
        stream.seek(0)
    number = 0
    try:
        for number, value in enumerate(ijson.items(stream, "item", use_float=True), 1):
            yield f"{path}, record {number}", value
    except ijson.JSONError as error:
        cause = str(error).splitlines()[0][:80]
        raise ValueError(f"{path}, record {number + 1}: not valid JSON ({cause})") from None


@contextmanager
def _parsing(path: Path, line: int | None = None) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise ValueError(f"{path}, line {line or error.lineno}: not valid JSON ({cause})") from None
    except ValueError:
        raise ValueError(f"{path}, line {line or 1}: the JSON holds a number with too many digits") from None
    except RecursionError:
        raise ValueError(f"{path}, line {line or 1}: the JSON is nested too deeply") from None


def _lines(file: TextIO) -> Iterator[str]:
    return iter(lambda: file.readline(MAX_RECORD + 1), "")


def _checked(path: Path, lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_RECORD:
            raise ValueError(f"{path}, line {number}: longer than the limit of {MAX_RECORD:,} characters")
        if "\0" in line:
            raise ValueError(f"{path}, line {number}: holds a NUL character; save the file as UTF-8 text")
        yield line
