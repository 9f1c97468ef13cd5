"""A least-recently-used cache, bounded in bytes and safe across threads."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

_BOOKKEEPING_BYTES = 1_500  # the key, and the Python objects around a few tensors


class Cache:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes, self.bytes = max_bytes, 0
        self._items: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if (item := self._items.get(key)) is None:
                return None
            self._items.move_to_end(key)
            return item[0]

    def put(self, key: Hashable, value: Any, size: int) -> None:
        """Keep `value`, which must own its memory: a view would keep alive more than `size` bytes."""
        size += _BOOKKEEPING_BYTES
        if size > self.max_bytes:
            return
        with self._lock:
            self.bytes += size - self._items.pop(key, (None, 0))[1]
            self._items[key] = (value, size)
            while self.bytes > self.max_bytes:
                self.bytes -= self._items.popitem(last=False)[1][1]
