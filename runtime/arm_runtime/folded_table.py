"""The rows of the token table that have been used, each with its products with the convolution's taps."""

import threading
from collections.abc import Callable

import numpy as np

_AT_ONCE = 1024


class FoldedTable:
    """Fills up as tokens are met: all rows would take 75 MB and 70 ms, and a desk uses a fraction. Row 0 is zeros."""

    def __init__(self, stored: np.ndarray, fold: Callable[[np.ndarray], np.ndarray]) -> None:
        self._stored, self._fold, self._lock = stored, fold, threading.Lock()
        self._rows, self._used = np.zeros(len(stored), np.int64), 1
        self.table = np.zeros((len(stored) + 1, stored.shape[1]), np.float32)  # untouched memory costs nothing
        self.taps = np.zeros((len(self.table), fold(self.table[:1]).size), np.float32)

    def rows(self, ids: np.ndarray) -> np.ndarray:
        if (rows := self._rows[ids]).all():
            return rows
        with self._lock:
            new = list(set(ids[self._rows[ids] == 0].tolist()))
            for start in range(0, len(new), _AT_ONCE):
                some, first = new[start : start + _AT_ONCE], self._used
                last = first + len(some)
                self.table[first:last] = self._stored[some]
                self.taps[first:last] = self._fold(self.table[first:last])
                self._used, self._rows[some] = last, range(first, last)  # only now may other threads read them
        return self._rows[ids]
