"""Measurements as Markdown."""

import re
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
    "encoder_r@1": "R@1 of an untrained encoder",
}
_THRESHOLD_NAMES = ["Threshold", "Coverage", "Precision", "Answers when the right reply is absent"]
MAX_REPLIES, MAX_PAIRS, _TEXT_WIDTH = 200, 20, 60


def table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths, strict=False)) + " |" for row in cells)


def as_markdown(measured: dict[str, Any]) -> str:
    """What `summarise` returns, and `diagnose` if that is merged into it."""
    keys, intervals = [key for key in _NAMES if key in measured], measured.get("intervals", {})
    rows = [[measured[key] for key in keys], [_brackets(intervals.get(key)) for key in keys]]
    thresholds = (
        [row["threshold"], row["coverage"], _share(row, "precision"), row["answers_without_right_reply"]]
        for row in measured["thresholds"]
    )
    parts = [table([_NAMES[key] for key in keys], rows[: 1 + bool(intervals)]), table(_THRESHOLD_NAMES, thresholds)]
    if intervals:
        parts.append("Brackets hold 95% intervals.")
    if "for_precision" in measured:
        parts.append(_advice(measured["for_precision"]))
    if replies := measured.get("replies"):
        rows = [[_reply(row), row["sent"], _share(row, "accuracy"), row["suggested_wrongly"]] for row in replies]
        parts += _first(MAX_REPLIES, "Replies", ["Reply", "Sent", "Accuracy", "Suggested wrongly"], rows)
    if pairs := measured.get("confusions"):
        rows = [[_reply(row["sent"]), _reply(row["suggested"]), row["count"], row["share"]] for row in pairs]
        parts += _first(MAX_PAIRS, "Confused pairs", ["Sent", "Suggested", "Times", "Share of the sent"], rows)
    return "\n\n".join(parts)


def with_interval(value: float, interval: Sequence[float] | None, sign: str = "") -> str:
    return f"{value:{sign}.3f} {_brackets(interval, sign)}".strip()


def plain(text: str) -> str:
    """A user's text as one line that neither Markdown nor a terminal acts on."""
    return re.sub(r"[\\|<\[*`]", r"\\\g<0>", " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split()))


def _brackets(interval: Sequence[float] | None, sign: str = "") -> str:
    return f"[{interval[0]:{sign}.3f}, {interval[1]:{sign}.3f}]" if interval else ""


def _share(row: dict[str, Any], key: str) -> str:
    return "" if row[key] is None else with_interval(row[key], row.get("interval"))


def _advice(found: dict[str, Any]) -> str:
    if found["threshold"] is None:
        return f"No threshold reaches a precision of {found['wanted']:g} on these examples."
    return (
        f"For a precision of {found['wanted']:g}, answer from a score of {found['threshold']:.3f} (min_score): "
        f"coverage {found['coverage']:.3f}, precision {_share(found, 'precision')}."
    )


def _reply(reply: dict[str, Any]) -> str:
    text = reply["text"] if reply["id"] is None else f"{reply['id']}: {reply['text']}"
    return plain(text if len(text) <= _TEXT_WIDTH else text[: _TEXT_WIDTH - 1] + "…")


def _first(count: int, title: str, header: list[str], rows: list[list[Any]]) -> list[str]:
    more = f" ({count} of {len(rows):,}; --json has all)" if len(rows) > count else ""
    return [f"{title}, with the most errors first{more}:", table(header, rows[:count])]


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
