"""Scores examples, and says how well that went."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

from arm_hf.evaluation.examples import Example
from arm_hf.evaluation.metrics import (
    average_precision,
    expected_calibration_error,
    official_average_precision,
    rank_of,
    ranking_metrics,
    with_none,
)
from arm_hf.model.ranker import Ranker

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def model_logits(model: Ranker, examples: Sequence[Example]) -> list[np.ndarray]:
    return model.logits_batch([e.messages for e in examples], [e.candidates for e in examples])


def tfidf_scores(examples: Sequence[Example], recency: float = 0.7) -> list[np.ndarray]:
    """The baseline: cosines of character n-grams, where each older turn counts `recency` times the next."""
    lists = {id(example.candidates): example.candidates for example in examples}
    texts = [text for candidates in lists.values() for text in candidates]
    rows = {
        text: row
        for row, text in enumerate(dict.fromkeys([*texts, *(m["content"] for e in examples for m in e.messages)]))
    }
    vectors = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True).fit_transform(
        [*rows, "padding"]
    )
    scores = []
    for example in examples:
        turns = vectors[[rows[message["content"]] for message in example.messages[::-1][:10]]]
        query = turns.T @ recency ** np.arange(turns.shape[0])
        scores.append(vectors[[rows[text] for text in example.candidates]] @ (query / (np.linalg.norm(query) + 1e-9)))
    return scores


def ranks_of(scores: Sequence[np.ndarray], examples: Sequence[Example]) -> np.ndarray:
    return np.array([rank_of(row, example.right) for row, example in zip(scores, examples, strict=True)])


def top_without_right(scores: Sequence[np.ndarray], examples: Sequence[Example]) -> np.ndarray:
    """Each example's best score among its wrong candidates."""
    return np.array([np.delete(row, e.right).max(initial=row.min()) for row, e in zip(scores, examples, strict=True)])


def abstention_auc(scores: Sequence[np.ndarray], examples: Sequence[Example]) -> float:
    """With the right reply removed from every other example: how well the top score tells the two halves apart."""
    kept = np.arange(len(examples)) % 2 == 0
    return float(
        roc_auc_score(kept, np.where(kept, [row.max() for row in scores], top_without_right(scores, examples)))
    )


def summarise(scores: Sequence[np.ndarray], examples: Sequence[Example], baseline: bool = False) -> dict[str, Any]:
    """Ranking metrics, and what each threshold on the top score would do.

    Where some examples have no right reply, "none" is ranked as one more candidate, as in DSTC7's subtask 4.
    """
    ranks, top = ranks_of(scores, examples), np.array([row.max() for row in scores])
    answerable, correct, wrong = np.isfinite(ranks), ranks == 1, top_without_right(scores, examples)
    if not answerable.all():
        ranks = np.array([rank_of(with_none(s), e.right or [len(s)]) for s, e in zip(scores, examples, strict=True)])
    more: dict[str, float] = {}
    if any(len(example.right) > 1 for example in examples):
        for name, precision in (("map", average_precision), ("official_map", official_average_precision)):
            more[name] = float(
                np.mean([precision(s, e.right) for s, e in zip(scores, examples, strict=True) if e.right])
            )
    if baseline:
        more["tfidf_r@1"] = float((ranks_of(tfidf_scores(examples), examples)[answerable] == 1).mean())
    return {
        "examples": len(examples),
        "candidates": int(np.median([len(row) for row in scores])),
        **ranking_metrics(ranks),
        **more,
        "calibration_error": expected_calibration_error(top, correct),
        "thresholds": [
            {
                "threshold": threshold,
                "coverage": float((top >= threshold).mean()),
                "precision": float(correct[top >= threshold].mean()) if (top >= threshold).any() else None,
                "answers_without_right_reply": float((wrong >= threshold).mean()),
            }
            for threshold in THRESHOLDS
        ],
    }
