"""Measurements as Markdown."""

from collections.abc import Iterable, Sequence
from typing import Any

_NAMES = {
    "examples": "Examples",
    "candidates": "Candidates",
    **{f"r@{k}": f"R@{k}" for k in (1, 5, 10, 50)},
    "mrr": "MRR",
    "map": "MAP",
    "official_map": "MAP (DSTC7's variant)",
    "calibration_error": "Calibration error",
    "tfidf_r@1": "R@1 of TF-IDF",
}
_THRESHOLD_NAMES = ["Threshold", "Coverage", "Precision", "Answers when the right reply is absent"]


def table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def as_markdown(measured: dict[str, Any]) -> str:
    """What `summarise` returns, as two tables."""
    keys = [key for key in _NAMES if key in measured]
    metrics = table([_NAMES[key] for key in keys], [[measured[key] for key in keys]])
    return f"{metrics}\n\n{table(_THRESHOLD_NAMES, (row.values() for row in measured['thresholds']))}"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
