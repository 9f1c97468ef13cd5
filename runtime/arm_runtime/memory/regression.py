"""Kernel ridge regression from a conversation to "this reply was sent", solved on its nearest examples.

Nothing is fitted ahead, so an example counts from the moment that it is added and leaves no trace when it is removed.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from arm_runtime.memory.features import UNIT, WIDTH

MAX_EXAMPLES = 200_000
_FETCHED, _NEIGHBOURS = 320, 128
_MEANING_SHARPNESS, _SPELLING_SHARPNESS, _SPELLING_SHARE = 3.0, 1.3, 0.35
_CONTEXT, _CONTEXT_AND_TURN = 1.0, 2.0  # beside 1 for the last turn alone
_SAME_CHAT = 0.9  # so that a correction holds when its chat comes again
_RIDGE, _CHAT_RIDGE, _TITLE_RIDGE = 0.1, 0.3, 2.0
_CHAT_FAMILIARITY, _TITLE_FAMILIARITY = 0.5, 1.7  # bring these kernels to the range of that between two questions
# The kernel, by the number of signs in which two vectors differ.
_ALIKE = np.exp(_MEANING_SHARPNESS * (np.cos(np.linspace(0, np.pi, WIDTH + 1), dtype=np.float32) - 1))


def check_count(examples: int) -> None:
    if examples > MAX_EXAMPLES:
        raise ValueError(f"{examples:,} examples and titles are above the limit of {MAX_EXAMPLES:,}; keep the newest")


class Table:
    """Examples' vectors, each with the number of its reply. Never changes: `plus` and `select` make new tables."""

    _room: np.ndarray  # `vectors` with spare rows, which only the first `plus` may fill

    def __init__(self, vectors: np.ndarray, labels: np.ndarray, titles: np.ndarray) -> None:
        """`titles` marks the rows that describe their reply, and that no customer wrote."""
        self.vectors, self.labels, self.titles = vectors, labels, titles
        self._signs, self._chats = _signs(vectors), vectors[:, 3].any(1)

    @classmethod
    def empty(cls) -> Table:
        return cls(np.empty((0, 4, WIDTH), np.int8), np.empty(0, np.int64), np.empty(0, bool))

    def __len__(self) -> int:
        return len(self.labels)

    def __reduce__(self) -> tuple:
        return Table, (self.vectors, self.labels, self.titles)

    def plus(self, new: Table) -> Table:
        if not len(new) or not len(self):
            return new if len(new) else self
        size, room = len(self) + len(new), vars(self).pop("_room", None)
        if room is None or len(room) < size:
            room = np.empty((size + size // 4, 4, WIDTH), np.int8)
            room[: len(self)] = self.vectors
        room[len(self) : size] = new.vectors
        joined = Table.empty()
        joined.vectors, joined._room = room[:size], room
        for name in ("labels", "titles", "_signs", "_chats"):
            setattr(joined, name, np.concatenate([getattr(self, name), getattr(new, name)], -1))
        return joined

    def select(self, rows: np.ndarray, labels: np.ndarray | None = None) -> Table:
        return Table(self.vectors[rows], self.labels[rows] if labels is None else labels, self.titles[rows])

    @cached_property
    def bare(self) -> np.ndarray:
        """Marks the titles of replies that have no example."""
        return ~np.isin(self.labels, self.labels[~self.titles], kind="table")

    def near(self, query: np.ndarray) -> np.ndarray:
        """Rows that are likely to hold the nearest examples, found by the signs of their vectors."""
        if len(self) <= _FETCHED:
            return np.arange(len(self))
        signs, first = _signs(query[None]), 0 if query[0].any() else 1

        def alike(part: int) -> np.ndarray:
            return _ALIKE.take(np.bitwise_count(self._signs[part] ^ signs[part]).sum(0, np.uint16))

        near = alike(first)
        if query[3].any():
            near += alike(first + 2) * self._chats * (_CONTEXT + _CONTEXT_AND_TURN * near)
        return np.argpartition(near, -_FETCHED)[-_FETCHED:]


class Neighbours(NamedTuple):
    """The regression's output for a reply is the sum of its examples' weights."""

    rows: list[np.ndarray]  # of each table
    weights: list[np.ndarray]
    familiarity: float  # how like the nearest example the conversation is: under 0.2 for another subject
    is_chat: bool  # whether both have earlier turns


def regress(query: np.ndarray, tables: Sequence[Table]) -> Neighbours:
    rows = [table.near(query) for table in tables]
    vectors, titles, bare = (
        np.concatenate([getattr(table, name)[found] for table, found in zip(tables, rows, strict=True)])
        for name in ("vectors", "titles", "bare")
    )
    chats, is_chat, has_meaning = vectors[:, 3].any(1), query[3].any(), query[0].any()
    parts = 4 if chats.any() else 2
    vectors = vectors[:, :parts].astype(np.float32).transpose(1, 0, 2)  # (parts, examples, WIDTH)
    near = _kernel((vectors @ query[:parts, :, None].astype(np.float32))[..., 0], chats & is_chat, has_meaning)

    kept = np.argsort(-near, kind="stable")[:_NEIGHBOURS]
    vectors, titles, chats, near = vectors[:, kept], titles[kept], chats[kept], near[kept]
    gram = _kernel(np.array([part @ part.T for part in vectors]), chats[:, None] & chats, has_meaning)
    ridge = np.where(titles, _TITLE_RIDGE, np.where(chats, _CHAT_RIDGE, _RIDGE))
    solved = np.linalg.solve(gram + np.diag(ridge), near) * np.where(titles, 1 + _TITLE_RIDGE, 1)

    ends = np.cumsum([len(found) for found in rows])
    weights = np.zeros(ends[-1])
    weights[kept] = solved
    familiarity = near * np.where(bare[kept], _TITLE_FAMILIARITY, np.where(chats & is_chat, _CHAT_FAMILIARITY, 1))
    return Neighbours(rows, np.split(weights, ends[:-1]), float(familiarity.max()), bool(is_chat and chats[0]))


def _kernel(products: np.ndarray, both_chats: np.ndarray, has_meaning: bool) -> np.ndarray:
    """`products` holds those of each part along its first axis."""
    distances = 1 - products * np.float32(UNIT**-2)
    alike = np.exp(-_SPELLING_SHARPNESS * distances[1::2])
    if has_meaning:
        alike = _SPELLING_SHARE * alike + (1 - _SPELLING_SHARE) * np.exp(-_MEANING_SHARPNESS * distances[::2])
    if len(alike) == 1:
        return alike[0]
    both = alike[0] * alike[1]
    return alike[0] + both_chats * (
        _CONTEXT * alike[1] + _CONTEXT_AND_TURN * both + (both > 0.95) * np.float32(_SAME_CHAT)
    )


def _signs(vectors: np.ndarray) -> np.ndarray:
    """(4, WIDTH / 64, examples) in uint64."""
    packed = np.empty((len(vectors), 4, WIDTH // 8), np.uint8)
    for start in range(0, len(vectors), 4096):
        packed[start : start + 4096] = np.packbits(vectors[start : start + 4096] > 0, axis=-1)
    return np.ascontiguousarray(packed.view(np.uint64).transpose(1, 2, 0))
