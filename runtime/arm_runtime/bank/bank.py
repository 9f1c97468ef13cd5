"""Reply banks: replies that were tokenised and encoded once."""

import json
import logging
import os
import re
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from arm_runtime.bank.search import SearchIndex
from arm_runtime.storage import finish_save, staged
from arm_runtime.text.glossary import Glossary
from arm_runtime.text.tokens import Tokens

Reply = str | Mapping[str, Any]
BANK_VERSION, REPLIES_FILE, TENSORS_FILE = 1, "bank.json", "bank.safetensors"
BANK_FILES = REPLIES_FILE, TENSORS_FILE

logger = logging.getLogger("arm_hf")


class Encoder(Protocol):
    """What a bank needs of its model."""

    glossary: Glossary

    def fingerprint(self) -> str: ...
    def tokenize(self, texts: Sequence[str]) -> Tokens: ...
    def bank_vectors(self, tokens: Tokens, glossary: Glossary) -> np.ndarray: ...


def texts_of(replies: Sequence[Reply]) -> list[str]:
    texts = [
        reply if isinstance(reply, str) or not isinstance(reply, Mapping) else reply.get("text") for reply in replies
    ]
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(f"reply {number} must be a string or a dict with a string as its 'text'")
    return texts  # type: ignore[return-value]


def as_replies(replies: Iterable[Reply]) -> list[Reply]:
    if isinstance(replies, str | bytes | Mapping) or not isinstance(replies, Iterable):
        raise ValueError(f"the replies must be a list or a bank, not {type(replies).__name__}")
    return list(replies)


@dataclass(frozen=True, eq=False)
class Contents:
    """A bank at one moment. A change makes new contents, so readers need no lock and caches can't go stale."""

    replies: list[Reply]
    tokens: Tokens
    index: SearchIndex
    fingerprint: str
    glossary: Glossary
    key: object = field(default_factory=object)  # names these contents in a cache without keeping them alive


class ReplyBank(Sequence[Reply]):
    """Made by `model.index` or `model.load_bank`. Safe to rank against while another thread changes it."""

    def __init__(self, model: Encoder, replies: Iterable[Reply]) -> None:
        self._model, self._lock = model, threading.RLock()
        self._contents = self._encode(replies)

    def __len__(self) -> int:
        return len(self._contents.replies)

    def __getitem__(self, position: Any) -> Any:
        found = self._contents.replies[position]
        return list(map(_copy, found)) if isinstance(position, slice) else _copy(found)

    def __iter__(self) -> Iterator[Reply]:
        return map(_copy, self._contents.replies)

    def _encode(self, replies: Iterable[Reply]) -> Contents:
        model, glossary, kept = self._model, self._model.glossary, list(map(_copy, as_replies(replies)))
        tokens = model.tokenize(texts_of(kept))
        return Contents(
            kept, tokens, SearchIndex(tokens, model.bank_vectors(tokens, glossary)), model.fingerprint(), glossary
        )

    def contents(self, model: Encoder) -> Contents:
        """The bank for `model` as it is now: replies that a change of glossary touches are encoded again."""
        contents, glossary = self._contents, model.glossary
        if contents.fingerprint != model.fingerprint():
            raise ValueError("this bank was encoded by other weights; rebuild it with model.index(bank)")
        if contents.glossary is glossary:
            return contents
        with self._lock:
            contents = self._contents
            index = contents.index
            if len(rows := glossary.changed_texts(contents.tokens, contents.glossary.entries)):
                vectors = index.vectors.copy()
                vectors[rows] = model.bank_vectors(contents.tokens.select(rows), glossary)
                index = SearchIndex(contents.tokens, vectors)
            self._contents = replace(contents, index=index, glossary=glossary, key=object())
            return self._contents

    def add(self, replies: Iterable[Reply]) -> None:
        """Appends replies; those already there keep their `corpus_id`."""
        with self._lock:
            old, new = self.contents(self._model), self._encode(replies)
            tokens = Tokens.join([old.tokens, new.tokens])
            index = SearchIndex(tokens, np.concatenate([old.index.vectors, new.index.vectors]))
            self._contents = Contents(old.replies + new.replies, tokens, index, old.fingerprint, old.glossary)

    def remove(self, corpus_ids: Iterable[int] = (), *, ids: Iterable[Any] = ()) -> None:
        """Removes replies by position, or by the `id` that you gave them. Later replies move up."""
        if isinstance(ids, str):
            raise ValueError("ids must be a list")
        with self._lock:
            old, gone, wanted = self._contents, set(corpus_ids), set(ids)
            named = {row: r["id"] for row, r in enumerate(old.replies) if not isinstance(r, str) and "id" in r}
            absent = [row for row in gone if row not in range(len(old.replies))] + list(wanted - set(named.values()))
            if absent:
                raise ValueError(f"the bank has no reply {absent[0]!r}; give positions, or your own ids as ids=[...]")
            gone.update(row for row, name in named.items() if name in wanted)
            rows = np.delete(np.arange(len(old.replies)), list(gone))
            replies, tokens = [old.replies[row] for row in rows], old.tokens.select(rows)
            index = SearchIndex(tokens, old.index.vectors[rows])
            self._contents = Contents(replies, tokens, index, old.fingerprint, old.glossary)

    def save(self, folder: str | os.PathLike) -> None:
        contents = self._contents
        tensors = {**contents.tokens._asdict(), "vectors": contents.index.vectors}
        record = {
            "format_version": BANK_VERSION,
            "weights": contents.fingerprint,
            "checksum": _checksum(contents.replies, tensors),
            "glossary": contents.glossary.entries,
            "replies": contents.replies,
        }
        try:
            text = json.dumps(record)
        except TypeError as error:
            raise ValueError(f"{folder}: a reply has a field that can't be saved: {error}") from None
        with staged(Path(folder), bank_files) as stage:
            save_file(tensors, stage / TENSORS_FILE)
            (stage / REPLIES_FILE).write_text(text, "utf-8")

    @classmethod
    def load(cls, model: Encoder, folder: Path) -> "ReplyBank":
        finish_save(folder)
        try:
            record = json.loads((folder / REPLIES_FILE).read_bytes())
            if record["format_version"] > BANK_VERSION:
                raise ValueError(f"its format {record['format_version']} needs a newer arm_hf")
            if record["weights"] != model.fingerprint():
                logger.warning(f"{folder} was encoded by other weights; encoding it again. Save it to keep the result.")
                return cls(model, record["replies"])
            tensors = load_file(folder / TENSORS_FILE)
            if record["checksum"] != _checksum(record["replies"], tensors):
                raise ValueError(f"{REPLIES_FILE} and {TENSORS_FILE} don't belong together; index the replies again")
            glossary = Glossary(record["glossary"])
        except (FileNotFoundError, NotADirectoryError, KeyError, SafetensorError, TypeError, ValueError) as error:
            raise ValueError(f"{folder}: not a whole reply bank: {error}") from None
        bank = cls(model, [])
        tokens = Tokens(tensors["codes"], tensors["lengths"])
        bank._contents = Contents(
            record["replies"], tokens, SearchIndex(tokens, tensors["vectors"]), record["weights"], glossary
        )
        return bank


def bank_files(folder: Path) -> set[str]:
    """The files in `folder` that the save of a bank wrote."""
    with suppress(OSError), (folder / REPLIES_FILE).open("rb") as file:
        if re.match(rb'{\s*"format_version": \d+,\s*"weights": ', file.read(100)):
            return set(BANK_FILES)
    return set()


def _copy(reply: Reply) -> Reply:
    return reply if isinstance(reply, str) or not isinstance(reply, Mapping) else dict(reply)


def _checksum(replies: Sequence[Reply], tensors: Mapping[str, np.ndarray]) -> int:
    checksum = zlib.crc32("\0".join(texts_of(replies)).encode(errors="replace"))
    for name in ("codes", "lengths", "vectors"):
        checksum = zlib.crc32(tensors[name].data, checksum)
    return checksum
