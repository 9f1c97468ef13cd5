"""Finds the replies of a large bank that are worth matching in full: by their vectors, and by rare tokens in common.

The vectors' dot product is added to a TF-IDF cosine from an inverted index, since vectors alone miss a quarter of full
matching's hits. The vectors are scanned in 8 bits, and the best are ranked again exactly.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from arm_runtime.engine import Engine
from arm_runtime.text.layout import owners
from arm_runtime.text.tokens import ID_MASK, Tokens, spans

_WORD_WEIGHT, _AGE_DECAY = 9.0, 0.85  # of the TF-IDF cosine, in logits; of each older turn's tokens
_COMMON_SHARE = 0.02  # a token in more of the replies says little, and would take most of the time

_SPARE, _GROUP = 16, 64  # rows beyond the wanted ones that are ranked exactly; scores that `_best` passes over at once


class _Words:
    """For each token, the replies that hold it."""

    def __init__(self, tokens: Tokens) -> None:
        size, pairs = len(tokens.lengths), np.sort((tokens.codes & ID_MASK) << 32 | owners(tokens.lengths))
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        ids, self._rows = pairs >> 32, pairs.astype(np.int32)
        self._counts = np.bincount(ids, minlength=ids.max(initial=0) + 2)  # the last stands for all later ids
        self._offsets = self._counts.cumsum() - self._counts
        self._idf = np.log((size + 10) / (self._counts + 3)).astype(np.float32)
        norms = np.sqrt(np.bincount(self._rows, self._idf[ids] ** 2), dtype=np.float32)
        self._weights = self._idf[ids] / norms[self._rows]
        self._idf[self._counts > _COMMON_SHARE * size + 10] = 0

    def add_cosines(self, scores: np.ndarray, turns: Tokens) -> None:
        ids, latest = np.unique(np.minimum(turns.codes[::-1] & ID_MASK, len(self._counts) - 1), return_index=True)
        wanted = self._idf[ids] * _AGE_DECAY ** turns.lengths[::-1].cumsum().searchsorted(latest, "right")
        wanted = (wanted * (_WORD_WEIGHT / (np.linalg.norm(wanted) + 1e-9))).astype(np.float32)
        counts = self._counts[ids] * (wanted > 0)
        entries = spans(self._offsets[ids], counts)
        np.add.at(scores, self._rows[entries], self._weights[entries] * wanted.repeat(counts))


class SearchIndex:
    """Builds what a search needs when it is first searched, which a small bank never is."""

    def __init__(self, tokens: Tokens, vectors: np.ndarray) -> None:
        """`vectors` is (replies, width) in float16."""
        self.tokens, self.vectors, self.starts = tokens, vectors, tokens.starts()
        self._scanners: dict[type, Callable[[np.ndarray], np.ndarray]] = {}

    def __reduce__(self) -> tuple[type, tuple[Tokens, np.ndarray]]:
        return SearchIndex, (self.tokens, self.vectors)

    @cached_property
    def _words(self) -> _Words:
        return _Words(self.tokens)

    def search(
        self, engine: Engine, query: np.ndarray, turns: Tokens, count: int, allowed: np.ndarray | None = None
    ) -> np.ndarray:
        """The best `count` allowed rows for a context's vector and tokens, in the bank's order."""
        if (scan := self._scanners.get(type(engine))) is None:
            scan = self._scanners[type(engine)] = engine.scanner(self.vectors)
        cosines = np.zeros(len(self.vectors), np.float32)
        self._words.add_cosines(cosines, turns)
        scores, among = scan(query) + cosines, None if allowed is None else np.flatnonzero(allowed)
        rows = _best(scores, count + _SPARE) if among is None else among[_best(scores[among], count + _SPARE)]
        exact = self.vectors[rows].astype(np.float32) @ query + cosines[rows]
        return np.sort(rows[(-exact).argsort(kind="stable")[:count]])


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """The rows of the highest scores. The maxima of groups give a floor that few rows reach."""
    maxima = scores[: len(scores) // _GROUP * _GROUP].reshape(_GROUP, -1).max(0)
    rows = np.flatnonzero(scores >= (np.partition(maxima, -count)[-count] if count <= len(maxima) else -np.inf))
    return np.sort(rows[(-scores[rows]).argsort(kind="stable")[:count]])
