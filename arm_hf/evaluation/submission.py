"""Rankings in the form that DSTC7's scorer reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from datasets import Dataset

from arm_hf.evaluation.metrics import with_none
from arm_runtime.bank.bank import ReplyBank
from arm_runtime.bank.reply import Reply
from arm_runtime.hits import Hit
from arm_runtime.ranker import Ranker

ENTRIES, NONE = 100, "NONE"
_EXAMPLES = 256  # ranked at once


def submission(
    model: Ranker, examples: Dataset, pool: ReplyBank | None = None, rank_none: bool = False
) -> list[dict[str, Any]]:
    """Ranks each example's own candidates, or the `pool`, whose replies have an `id`. Answers are never read."""
    if "candidate_ids" not in examples.column_names:
        raise ValueError("not a DSTC7 file")
    entries = []
    for batch in examples.iter(_EXAMPLES):
        replies = pool or list(map(_candidates, batch["id"], batch["candidate_ids"], batch["candidates"], strict=False))
        for name, hits in zip(batch["id"], model.rank_batch(batch["messages"], replies, ENTRIES), strict=True):
            entries.append({"example-id": name, "candidate-ranking": _ranking(hits, rank_none)})
    return entries


def _candidates(example: str, ids: Sequence[str], texts: Sequence[str]) -> list[Reply]:
    found: list[Reply] = [{"id": key, "text": t} for key, t in zip(ids, texts, strict=True) if key.upper() != NONE]
    if not found:
        raise ValueError(f"example {example} has no candidates; for subtask 2, give the pool with --replies_file")
    return found


def _ranking(hits: list[Hit], rank_none: bool) -> list[dict[str, Any]]:
    ids, scores = [str(hit["id"]) for hit in hits], np.array([hit["score"] for hit in hits])
    if rank_none:
        ids, scores = [*ids, NONE], with_none(scores)
    order = (-scores).argsort(kind="stable")[:ENTRIES]
    confidences = (scores[order] / scores[order].sum()).tolist()
    return [{"candidate-id": ids[row], "confidence": share} for row, share in zip(order, confidences, strict=True)]
