"""Batches for the trial, as indices that are worked out on the host so that a GPU need not wait for it.

A batch has groups. Every context meets every reply of its group, and all matching matrices of a group are tiles of one
image, each only as large as its two texts need.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from arm_runtime.text.tokens import spans

# "vectors": (words, width). "ids", and "mentions" with the number of a keyword's description or -1: (texts, side).
# "lengths": (texts,). "SPLIT_windows": (examples, turns), each 2 * text + role, oldest first, then -1.
# "train_replies", "train_threads", "train_rows": (examples,).
# "SPLIT_candidates", "SPLIT_right": (examples, candidates).
Corpus = dict[str, np.ndarray]

STRIDE = 3  # tokens along each side of a cell that the CNN pools
REPLIES, GROUPS = 16, 16  # of a group, and of a batch, in training
_MEASURED_TURNS = 192  # in a batch of dev or test
_MASKED = -1e4


class Batch(NamedTuple):
    ids: Tensor  # (side, texts)
    lengths: Tensor  # (texts,)
    mentions: Tensor  # (2, keyword tokens): text * side + place, and the description's text
    replies: Tensor  # (groups, replies), texts
    rows: Tensor  # (3, groups, height): text * side + place, whether that is a real token, and the role
    columns: Tensor  # (2, groups, width): the reply's number in its group * side + place, and whether it is real
    row_cells: Tensor  # (groups, height / STRIDE), see `_Side`
    column_cells: Tensor  # (groups, width / STRIDE)
    windows: Tensor  # (contexts, longest), turn numbers
    turns: int


class _Side(NamedTuple):
    """Texts laid along one side of each group's image. A spare cell after each keeps the filters from the next."""

    owner: np.ndarray  # (groups, tokens)
    place: np.ndarray
    real: np.ndarray
    cells: np.ndarray  # (groups, cells): owner * cells of a full text + the cell's place, or -1 for a spare one

    @classmethod
    def of(cls, lengths: np.ndarray, groups: np.ndarray, side: int) -> _Side:
        most = (side - 2) // STRIDE
        counts = np.minimum(-(-lengths // STRIDE), most) + 1
        sizes = np.bincount(groups, counts).astype(int)
        used = np.arange(sizes.max()) < sizes[:, None]
        owner, cell = np.zeros(used.shape, int), np.full(used.shape, most + 1)
        owner[used], cell[used] = np.arange(len(lengths)).repeat(counts), spans(np.zeros_like(counts), counts)
        cells = np.where(cell < counts[owner] - 1, owner * most + cell, -1)
        text, place = owner.repeat(STRIDE, 1), (cell[..., None] * STRIDE + np.arange(STRIDE)).reshape(len(cell), -1)
        return cls(text, np.minimum(place, side - 1), place < lengths[text], cells)


def lay_out(corpus: Corpus, windows: np.ndarray, replies: np.ndarray, knowledge: bool, device: str) -> Batch:
    """`windows` is (groups, contexts, turns), and `replies` (groups, replies), as in the corpus."""
    lengths, side = corpus["lengths"], corpus["ids"].shape[1]
    groups, kinds = np.arange(len(replies)), 2 * len(lengths)
    keys, numbers = np.unique((windows + groups[:, None, None] * kinds)[windows >= 0], return_inverse=True)
    turn_groups, turns, roles = keys // kinds, keys % kinds // 2, keys % 2
    shared = np.full(windows.shape, -1)
    shared[windows >= 0] = numbers

    read = np.union1d(turns, replies)
    entries = corpus["mentions"][read if knowledge else read[:0]]
    owners, places = (entries >= 0).nonzero()
    texts = np.union1d(read, entries[owners, places])
    number = texts.searchsorted
    rows = _Side.of(lengths[turns], turn_groups, side)
    columns = _Side.of(lengths[replies].ravel(), groups.repeat(replies.shape[1]), side)
    arrays = (
        corpus["ids"][texts].T,
        lengths[texts],
        np.stack([number(read)[owners] * side + places, number(entries[owners, places])]),
        number(replies),
        np.stack([number(turns)[rows.owner] * side + rows.place, rows.real, roles[rows.owner]]),
        np.stack([columns.owner % replies.shape[1] * side + columns.place, columns.real]),
        rows.cells,
        columns.cells,
        shared.reshape(-1, windows.shape[2]),
    )
    tensors = [torch.from_numpy(np.ascontiguousarray(a, np.int64)).to(device, non_blocking=True) for a in arrays]
    return Batch._make([*tensors, len(turns)])


def _heights(corpus: Corpus, windows: np.ndarray) -> np.ndarray:
    """About how tall each group's image is. Groups of like height share a batch, so that little is padded."""
    turns = np.sort(windows.reshape(len(windows), -1))
    return ((corpus["lengths"][turns // 2] + STRIDE + 1) * (np.diff(turns, prepend=-1) > 0)).sum(1)


def training_batches(
    corpus: Corpus, random: np.random.Generator, knowledge: bool, device: str
) -> Iterator[tuple[Batch, Tensor]]:
    """Epoch after epoch. The offsets, (contexts, replies), rule out equal replies and those of the same thread."""
    rows, windows = corpus["train_rows"], corpus["train_windows"]
    if len(rows) < REPLIES:
        raise ValueError(f"the trial needs at least {REPLIES} training examples, and got {len(rows)}")
    while True:
        order = random.permutation(rows[-1] + 1)[rows].argsort(kind="stable")
        groups = order[: len(order) // REPLIES * REPLIES].reshape(-1, REPLIES)
        parts = np.array_split(groups[_heights(corpus, windows[groups]).argsort()], steps_per_epoch(corpus))
        for part in random.permutation(len(parts)):
            replies, threads = corpus["train_replies"][parts[part]], corpus["train_threads"][parts[part]]
            doubtful = (replies[:, None] == replies[..., None]) | (threads[:, None] == threads[..., None])
            offsets = torch.from_numpy(_MASKED * (doubtful & ~np.eye(REPLIES, dtype=bool))).float().flatten(0, 1)
            batch = lay_out(corpus, windows[parts[part]], replies, knowledge, device)
            yield batch, offsets.to(device, non_blocking=True)


def steps_per_epoch(corpus: Corpus) -> int:
    return max(1, len(corpus["train_rows"]) // (REPLIES * GROUPS))


def measured_batches(corpus: Corpus, split: str, knowledge: bool, device: str) -> list[tuple[np.ndarray, Batch]]:
    """Each example is a group, with its candidates. Returns the examples' numbers with each batch."""
    windows, candidates = corpus[f"{split}_windows"][:, None], corpus[f"{split}_candidates"]
    order = _heights(corpus, windows).argsort()
    # An example's candidates take as much memory as two turns' matches with them.
    filled = ((windows[order] >= 0).sum((1, 2)) + 2).cumsum() // _MEASURED_TURNS
    parts = np.split(order, np.flatnonzero(np.diff(filled)) + 1)
    return [(part, lay_out(corpus, windows[part], candidates[part], knowledge, device)) for part in parts]
