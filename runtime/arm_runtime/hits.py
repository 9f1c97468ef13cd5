"""From scores to the hits that a caller asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from arm_runtime.bank.catalogue import Where, check_filters
from arm_runtime.bank.reply import Reply, detached
from arm_runtime.bank.variety import MOST_COMPARED, varied

Hit = dict[str, Any]
_PLAIN = frozenset([str, int, float, bool, type(None)])


@dataclass(slots=True)
class Choice:
    """The options of `rank`."""

    top_k: int | None = None
    where: Where | None = None
    prefix: str | None = None
    min_score: float | None = None
    diverse: bool = False

    def __post_init__(self) -> None:
        top_k, least = self.top_k, self.min_score
        if top_k is not None and (not isinstance(top_k, int | Integral) or top_k < 0):
            raise ValueError(f"top_k must be a whole number, 0 or more, not {top_k!r}")
        if least is not None and not (isinstance(least, Real) and 0 <= float(least) <= 1):
            raise ValueError(f"min_score must be a number from 0 to 1, not {least!r}")
        check_filters(self.where, self.prefix)

    def hits(
        self,
        replies: Sequence[Reply],
        rows: np.ndarray | None,
        logits: np.ndarray,
        to_scores: Callable[[np.ndarray], np.ndarray],
    ) -> list[Hit]:
        """`logits` are those of `rows`, or of all replies."""
        order = (-logits).argsort(kind="stable")
        if self.min_score:
            order = order[to_scores(logits[order]) >= self.min_score]
        if self.diverse:
            first = (order if rows is None else rows[order])[:MOST_COMPARED].tolist()
            places = varied((r if isinstance(r := replies[row], str) else r["text"] for row in first), self.top_k)
            order[: len(places)] = order[places]
        order = order[: self.top_k]
        positions = (order if rows is None else rows[order]).tolist()
        return [
            {"corpus_id": position, "score": score, "text": reply}
            if isinstance(reply := replies[position], str)
            else _with_fields(reply, position, score)
            for position, score in zip(positions, to_scores(logits[order]).tolist(), strict=True)
        ]


def _with_fields(reply: Any, position: int, score: float) -> Hit:
    hit = {"corpus_id": position, "score": score, **reply}
    hit["corpus_id"], hit["score"] = position, score
    hit.pop("examples", None)
    for name, value in hit.items():
        if type(value) not in _PLAIN:
            hit[name] = detached(value)
    return hit
