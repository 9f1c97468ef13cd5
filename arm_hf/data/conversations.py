"""Any source of conversations as one kind of dataset."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from datasets import Dataset, Features, List, Value
from datasets.exceptions import DatasetGenerationError

from arm_hf.data.dstc7 import example_row, read_answers
from arm_hf.data.helpdesk import helpdesk_columns, ticket_rows
from arm_hf.data.sources import dataset_records, resolve
from arm_runtime.readers.chats import chat_row
from arm_runtime.readers.files import Record, extension, json_records, located
from arm_runtime.readers.tables import TABLE_EXTENSIONS, fold, table_records
from arm_runtime.text import conversation

logger = logging.getLogger("arm_hf")

_TEXT = Value("string")
CHAT_FEATURES = Features(id=_TEXT, group=_TEXT, messages=List({"role": _TEXT, "content": _TEXT}))
DSTC7_FEATURES = Features(
    **CHAT_FEATURES,
    **{name: List(_TEXT) for name in ("candidates", "candidate_ids", "answers", "answer_ids")},
    labelled=Value("bool"),
)


def load_conversations(
    source: str | Path, answers_file: str | Path | None = None, mapping: Mapping[str, str] | None = None
) -> Dataset:
    """Reads a chat log, a help desk's CSV, a DSTC7 file or the Hub dataset `owner/name[:split]`.

    Rows have `id`, `group` (rows that share it belong in one split) and alternating `messages`. DSTC7 rows add
    `candidates`, `candidate_ids`, `answers`, `answer_ids` and `labelled`; their `messages` are the context alone.
    `mapping` renames roles and columns, as in `{"client": "user", "Case": "ticket"}`.
    """
    names = {fold(old): fold(new) for old, new in (mapping or {}).items()}
    origin = resolve(source)
    if isinstance(origin, Dataset):
        if origin.features == DSTC7_FEATURES and not answers_file:
            return origin
        if origin.features == CHAT_FEATURES:  # pushed from here, so its groups are threads
            origin = origin.rename_column("group", "thread")
        records = dataset_records(source, origin)
    elif extension(origin) in TABLE_EXTENSIONS:
        records = table_records(origin, helpdesk_columns(names))
    else:
        records = json_records(origin)
    first = next(records, None)
    if first is None:
        raise ValueError(f"{source}: holds no conversations")
    records = chain([first], records)
    fields = first[1] if isinstance(first[1], dict) else {}

    if "messages-so-far" in fields or "example-id" in fields:
        answers = read_answers(Path(answers_file)) if answers_file else None
        key = _fingerprint(origin, names, answers)
        return _build(source, records, partial(example_row, answers=answers, mapping=names), DSTC7_FEATURES, key)
    if answers_file:
        raise ValueError(f"{source}: not a DSTC7 file, so it takes no answers file")
    if _is_one_message(fields):
        if rows := ticket_rows(str(source), records, names):
            return Dataset.from_list(rows, features=CHAT_FEATURES)
        raise ValueError(f"{source}: holds no conversations")
    return _build(source, records, partial(chat_row, mapping=names), CHAT_FEATURES, _fingerprint(origin, names))


def _is_one_message(fields: Mapping[str, Any]) -> bool:
    """A conversation holds a list of messages; a row without one is a single message of a ticket."""
    has_list = any(isinstance(value, list) or fold(key) == "messages" for key, value in fields.items())
    return len(fields) >= 3 and not has_list


def _build(
    source: str | Path, records: Iterator[Record], to_row: Callable[[Any, int], dict], features: Features, key: str
) -> Dataset:
    """Streams the rows into the `datasets` cache, unless it already holds `key`."""

    def rows() -> Iterator[dict]:
        kept = 0
        for number, (place, record) in enumerate(records, 1):
            with located(place):
                row = to_row(record, number)
            if row["messages"] or "candidates" in row:  # a submission must list every DSTC7 example
                kept += 1
                yield row
        if not kept:
            raise ValueError(f"{source}: holds no messages from a user or an assistant")

    try:
        dataset = Dataset.from_generator(rows, features, fingerprint=key)
    except DatasetGenerationError as error:
        raise (error.__cause__ or error) from None
    logger.info("%s: kept %d conversations", source, len(dataset))
    return dataset


def _fingerprint(origin: Path | Dataset, *settings: object) -> str:
    """Covers all that decides the rows: the data's bytes, the settings and the readers' own code."""
    digest = hashlib.sha256(repr(settings).encode())
    files = [*sorted(Path(__file__).parent.glob("*.py")), Path(conversation.__file__)]
    if isinstance(origin, Dataset):
        digest.update(origin._fingerprint.encode())
    elif origin.is_file():
        files.append(origin)
    else:
        raise ValueError(f"{origin}: conversations must be in a regular file, not a pipe")
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]
