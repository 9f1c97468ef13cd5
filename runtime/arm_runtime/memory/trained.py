"""The memory that training leaves in a model: its examples' vectors, and hashes that recognise their replies."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file

from arm_runtime.bank.reply import Reply, id_of, texts_of, title_of
from arm_runtime.memory.blend import Blend
from arm_runtime.memory.features import UNIT, WIDTH, Features
from arm_runtime.memory.regression import Table
from arm_runtime.memory.sentences import TOKENS_FILE, WEIGHTS_FILES, opened

MEMORY_FILE = "memory.safetensors"
MEMORY_FILES = MEMORY_FILE, TOKENS_FILE, *WEIGHTS_FILES.values()
UNKNOWN_REPLY = "\0"  # the text that stands for the reply of examples which only say "not as in the logs"
_PRACTICE = 5  # examples
_SERIAL_DIGITS = 4  # an id of no more digits may be only a row's number
_REWORDED, _REWORDED_IF_NEAREST, _SAME_LIST = 0.7, 0.35, 1 / 3


class Key(NamedTuple):
    """A reply's hashes; empty where it has no such field."""

    text: str
    id: str
    title: str


class Links(NamedTuple):
    labels: np.ndarray  # for each reply, its label in the memory, or -1
    practised: np.ndarray  # whether the model was trained on it in this wording, and often enough to be trusted

    @classmethod
    def none(cls, replies: int) -> Links:
        return cls(np.full(replies, -1), np.zeros(replies, bool))


def key_of(reply: Reply) -> Key:
    return Key(*map(_hash, (texts_of([reply])[0], id_of(reply), title_of(reply))))


@dataclass(frozen=True, eq=False)
class Memory:
    """A label is a reply's place in `keys`. Each label's first title row holds the vector of the reply's text."""

    features: Features
    table: Table
    keys: list[Key]
    blend: Blend = field(default_factory=Blend)

    def link(self, replies: Sequence[Reply], as_whole: bool) -> Links:
        """Finds replies by id, or else by text.

        Any list may be numbered from 1, so a small number counts only if the title or the meaning agrees too, or if
        that holds for enough of the others and the replies are taken `as_whole`.
        """
        by_text, by_id = self._labels
        texts = texts_of(replies)
        hashes = list(map(_hash, texts))
        labels = np.array([by_text.get(text, -1) for text in hashes], np.int64)
        numbered = {}
        for row, reply in enumerate(replies):
            if (name := id_of(reply)) is None or (label := by_id.get(_hash(name))) is None:
                continue
            trusted = not name.isdecimal() or len(name) > _SERIAL_DIGITS or self.keys[label].text == hashes[row]
            if trusted or (labels[row] < 0 and self._resembles(reply, texts[row], label)):
                labels[row] = label
            numbered[row] = label
        if as_whole and sum(labels[row] == label for row, label in numbered.items()) >= _SAME_LIST * len(numbered):
            taken = set(labels.tolist())
            for row, label in numbered.items():
                if labels[row] < 0 and label not in taken:
                    labels[row] = label
        same_text = np.array([by_text.get(text, -2) for text in hashes], np.int64) == labels
        return Links(labels, same_text & self.practised[labels] if self.keys else same_text)

    @cached_property
    def _labels(self) -> tuple[dict[str, int], dict[str, int]]:
        """By text and by id. Replies of one text share a label."""
        by_text = {key.text: label for label, key in reversed(list(enumerate(self.keys)))}
        return by_text, {key.id: by_text[key.text] for key in reversed(self.keys) if key.id}

    @cached_property
    def unknown(self) -> int | None:
        """The label of `UNKNOWN_REPLY`."""
        return self._labels[0].get(_hash(UNKNOWN_REPLY))

    @cached_property
    def practised(self) -> np.ndarray:
        """For each label, whether the model saw enough examples of it to be trusted."""
        return np.bincount(self.table.labels[~self.table.titles], minlength=len(self.keys)) >= _PRACTICE

    @cached_property
    def _wordings(self) -> np.ndarray:
        rows, wordings = np.flatnonzero(self.table.titles), np.zeros((len(self.keys), 2, WIDTH), np.float32)
        labels, firsts = np.unique(self.table.labels[rows], return_index=True)
        wordings[labels] = self.table.vectors[rows[firsts], :2] * UNIT**-2
        return wordings.reshape(len(wordings), -1)

    def _resembles(self, reply: Reply, text: str, label: int) -> bool:
        if (title := self.keys[label].title) and title == _hash(title_of(reply)):
            return True
        cosines = self._wordings @ self.features.title(text)[:2].ravel()
        return cosines[label] >= (_REWORDED_IF_NEAREST if cosines[label] == cosines.max() else _REWORDED)

    def save(self, folder: Path) -> None:
        sentences = self.features.sentences
        record = {"encoder": sentences and [sentences.kind, sentences.name], "keys": self.keys, "blend": self.blend}
        arrays = {name: getattr(self.table, name) for name in ("vectors", "labels", "titles")}
        save_file({**arrays, "record": np.frombuffer(json.dumps(record).encode(), np.uint8)}, folder / MEMORY_FILE)
        for name, content in sentences.files.items() if sentences else ():
            (folder / name).write_bytes(content)

    @classmethod
    def load(cls, file: Callable[[str], Path]) -> Memory | None:
        """`file` finds a file of the model's, or raises `FileNotFoundError`."""
        try:
            arrays = load_file(file(MEMORY_FILE))
        except FileNotFoundError:
            return None
        record, sentences = json.loads(arrays.pop("record").tobytes()), None
        if record["encoder"]:
            kind, name = record["encoder"]
            sentences = opened(kind, file(TOKENS_FILE).read_bytes(), file(WEIGHTS_FILES[kind]).read_bytes(), name)
        return cls(Features(sentences), Table(**arrays), [Key(*key) for key in record["keys"]], Blend(*record["blend"]))


def _hash(text: str | None) -> str:
    return "" if text is None else blake2b(text.encode(errors="replace"), digest_size=12).hexdigest()
