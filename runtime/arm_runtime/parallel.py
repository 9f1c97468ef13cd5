"""Runs blocks of work side by side. The engines release the interpreter's lock while they compute."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

_MOST_THREADS = 8  # more would only wait for the interpreter


def usable_threads() -> int:
    """`OMP_NUM_THREADS`, as for torch and numpy, or else the cores that this process may use."""
    if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, int(wanted))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads don't survive a fork."""
    return ThreadPoolExecutor(_MOST_THREADS - 1, "arm")


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """The caller works too, and never waits for a helper that has not begun."""
    if threads < 2 or len(items) < 2:
        return list(map(function, items))
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))

    def work() -> None:
        try:
            for number in waiting:
                results[number] = function(items[number])
        finally:
            list(waiting)  # an error or an interrupt stops the others too

    helpers = [_pool(os.getpid()).submit(work) for _ in range(min(threads, len(items), _MOST_THREADS) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results
