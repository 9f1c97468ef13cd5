"""What a bank's folder holds. Format 1 had no examples: there, `title` and `examples` are fields like any other."""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from arm_runtime.bank.lessons import Lesson, Lessons
from arm_runtime.bank.reply import Reply, texts_of
from arm_runtime.bank.search import SearchIndex
from arm_runtime.memory.features import Features, features_for, features_of
from arm_runtime.storage import finish_save, staged
from arm_runtime.text.glossary import Glossary
from arm_runtime.text.tokens import Tokens

BANK_VERSION, REPLIES_FILE, TENSORS_FILE = 2, "bank.json", "bank.safetensors"
BANK_FILES = REPLIES_FILE, TENSORS_FILE


@dataclass(frozen=True)
class Stored:
    replies: list[Reply]
    index: SearchIndex | None  # None where other weights made it
    fingerprint: str
    glossary: Glossary
    lessons: Lessons


def write_stored(folder: Path, bank: Stored) -> None:
    assert bank.index is not None
    lessons, sentences = bank.lessons, bank.lessons.features and bank.lessons.features.sentences
    tensors = {**bank.index.tokens._asdict(), "vectors": bank.index.vectors, "examples": lessons.table.vectors}
    record = {
        "format_version": BANK_VERSION,
        "weights": bank.fingerprint,
        "checksum": _checksum(bank.replies, tensors),
        "glossary": bank.glossary.entries,
        "replies": bank.replies,
        "encoder": {"kind": sentences.kind, "name": sentences.name} if sentences else None,
        "examples": lessons.items,
    }
    try:
        text = json.dumps(record, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{folder}: a reply has a field that can't be saved: {error}") from None
    with staged(folder, bank_files, private=() if lessons.table.titles.all() else BANK_FILES) as stage:
        save_file(tensors, stage / TENSORS_FILE)
        (stage / REPLIES_FILE).write_text(text, "utf-8")


def read_stored(folder: Path, fingerprint: str, features: Features | None) -> Stored:
    """For the weights with that `fingerprint`, and with the `features` of their memory if they have one."""
    finish_save(folder)
    try:
        record = json.loads((folder / REPLIES_FILE).read_bytes(), parse_constant=lambda _: None)
        if record["format_version"] > BANK_VERSION:
            raise ValueError(f"its format {record['format_version']} needs a newer arm_hf")
        replies, encoder, index, vectors = record["replies"], record.get("encoder"), None, None
        items = [Lesson(row, kind, tuple(map(tuple, turns))) for row, kind, turns in record.get("examples", ())]
        if record["weights"] == fingerprint or items:
            tensors = load_file(folder / TENSORS_FILE)
            if record["checksum"] != _checksum(replies, tensors) or len(tensors.get("examples", ())) != len(items):
                raise ValueError(f"{REPLIES_FILE} and {TENSORS_FILE} don't belong together; index the replies again")
            vectors = tensors.get("examples")
        if record["weights"] == fingerprint:
            index = SearchIndex(Tokens(tensors["codes"], tensors["lengths"]), tensors["vectors"])
        if any(item.row not in range(len(replies)) for item in items):
            raise ValueError("an example belongs to no reply")
        glossary, lessons = Glossary(record["glossary"]), Lessons()
        if items:
            if features is None:
                questions = [item.turns[-1][1] for item in items]
                features = features_of(encoder["kind"]) if encoder else features_for(questions, texts_of(replies))
            lessons = Lessons.of(items, features, vectors if features.name == (encoder or {}).get("name", "") else None)
    except (FileNotFoundError, NotADirectoryError, KeyError, SafetensorError, TypeError, ValueError) as error:
        raise ValueError(f"{folder}: not a whole reply bank: {error}") from None
    return Stored(replies, index, record["weights"], glossary, lessons)


def bank_files(folder: Path) -> set[str]:
    """The files in `folder` that the save of a bank wrote."""
    with suppress(OSError), (folder / REPLIES_FILE).open("rb") as file:
        if re.match(rb'{\s*"format_version": \d+,\s*"weights": ', file.read(100)):
            return set(BANK_FILES)
    return set()


def _checksum(replies: Sequence[Reply], tensors: Mapping[str, np.ndarray]) -> int:
    checksum = zlib.crc32("\0".join(texts_of(replies)).encode(errors="replace"))
    for name in ("codes", "lengths", "vectors", "examples"):
        checksum = zlib.crc32(tensors[name].ravel().data, checksum) if name in tensors else checksum
    return checksum
