"""Any source of conversations as one kind of dataset."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import datasets
from datasets import Dataset, Features, List, Value
from datasets.exceptions import DatasetGenerationError

from arm_hf.data.dstc7 import Answers, example_row, read_answers
from arm_hf.data.helpdesk import Shapes, chat_rows, ticket_rows
from arm_hf.data.sources import dataset_records, resolve
from arm_runtime import readers
from arm_runtime.readers.files import Record, extension, json_records, located, open_text, unwrapped
from arm_runtime.readers.tables import FRAME, TABLE_EXTENSIONS, folded, frame_records, table_records
from arm_runtime.text import conversation

_TEXT = Value("string")
CHAT_FEATURES = Features(id=_TEXT, group=_TEXT, messages=List({"role": _TEXT, "content": _TEXT}))
DSTC7_FEATURES = Features(
    **CHAT_FEATURES,
    **{name: List(_TEXT) for name in ("candidates", "candidate_ids", "answers", "answer_ids")},
    labelled=Value("bool"),
)
_LOG_FEATURES = Features(**CHAT_FEATURES, macro_ids=List(_TEXT))


def load_conversations(
    source: Any, answers_file: str | Path | None = None, mapping: Mapping[str, str] | None = None
) -> Dataset:
    """Reads a chat log, a help desk's export, a DSTC7 file, a pandas `DataFrame` or the Hub's `owner/name[:split]`.

    Rows have `id`, `group` (rows that share it belong in one split) and alternating `messages`, and `macro_ids` if the
    log names the macros that were used. DSTC7 rows add `candidates`, `candidate_ids`, `answers`, `answer_ids` and
    `labelled`; their `messages` are the context alone.
    `mapping` renames roles and columns, as in `{"client": "user", "Case": "ticket"}`.
    """
    names = folded(mapping)
    shapes = Shapes(names)
    origin = resolve(source) if isinstance(source, str | Path) else None
    if origin is None:
        source, records = FRAME, frame_records(source)
    elif isinstance(origin, Dataset):
        if origin.features in (DSTC7_FEATURES, _LOG_FEATURES) and not answers_file:
            return origin
        if origin.features == CHAT_FEATURES:  # pushed from here, so its groups are threads
            origin = origin.rename_column("group", "thread")
        records = dataset_records(source, origin)
    elif _is_table(origin):
        records = table_records(origin, shapes.flat)
    else:
        records = unwrapped(json_records(origin), lambda record: _is_dstc7(record) or shapes.is_item(record))
    first = next(records, None)
    if first is None:
        raise ValueError(f"{source}: holds no conversations")
    records = chain([first], records)

    if _is_dstc7(first[1]):
        answers = read_answers(Path(answers_file)) if answers_file else None
        return _build(partial(_examples, records, answers, names), DSTC7_FEATURES, origin, names, answers)
    if answers_file:
        raise ValueError(f"{source}: not a DSTC7 file, so it takes no answers file")
    if shapes.is_message(first[1]):
        rows = ticket_rows(str(source), records, names)
        batches = iter(lambda: list(islice(rows, 10_000)), [])
        dataset = datasets.concatenate_datasets([Dataset.from_list(batch, _LOG_FEATURES) for batch in batches])
    else:
        dataset = _build(partial(chat_rows, str(source), records, names), _LOG_FEATURES, origin, names)
    has_macros = any(len(chunk.flatten()) for chunk in dataset.data["macro_ids"].chunks)
    return dataset if has_macros else dataset.remove_columns("macro_ids")


def _is_table(path: Path) -> bool:
    if extension(path) in (".txt", ".tab") and path.is_file():
        with open_text(path) as file:
            return not file.read(4096).lstrip().startswith(("[", "{"))
    return extension(path) in TABLE_EXTENSIONS


def _is_dstc7(record: Any) -> bool:
    return isinstance(record, dict) and ("messages-so-far" in record or "example-id" in record)


def _examples(records: Iterator[Record], answers: Answers | None, mapping: Mapping[str, str]) -> Iterator[dict]:
    for number, (place, record) in enumerate(records, 1):
        with located(place):
            row = example_row(record, number, answers, mapping)
        yield row


def _build(
    rows: Callable[[], Iterator[dict]], features: Features, origin: Path | Dataset | None, *settings: object
) -> Dataset:
    """Streams the rows into a folder of the `datasets` cache that only this user can read, unless they are there."""
    if origin is None:
        return Dataset.from_list(list(rows()), features=features)
    key = _fingerprint(origin, *settings)
    folder = Path(datasets.config.HF_DATASETS_CACHE, f"arm_hf-{os.getuid()}" if os.name == "posix" else "arm_hf")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    try:
        dataset = Dataset.from_generator(rows, features, cache_dir=str(folder), fingerprint=key)
    except DatasetGenerationError as error:
        raise (error.__cause__ or error) from None
    for file in dataset.cache_files:
        Path(file["filename"]).chmod(0o600)
    return dataset


def _fingerprint(origin: Path | Dataset, *settings: object) -> str:
    """Covers all that decides the rows: the data's bytes, the settings and the readers' own code."""
    digest = hashlib.sha256(repr(settings).encode())
    files = [path for module in (__file__, readers.__file__) for path in sorted(Path(module).parent.glob("*.py"))]
    files.append(Path(conversation.__file__))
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
