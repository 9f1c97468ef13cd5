"""Scores examples, and says how well that went."""

from collections.abc import Sequence
from itertools import chain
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
from arm_runtime.ranker import Ranker

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def model_logits(model: Ranker, examples: Sequence[Example]) -> list[np.ndarray]:
    return model.logits_batch([e.messages for e in examples], [e.candidates for e in examples])


def tfidf_scores(examples: Sequence[Example]) -> list[np.ndarray]:
    """The baseline: the cosine of each reply's character n-grams with those of the last ten turns."""
    lists = {id(example.candidates): example.candidates for example in examples}
    queries = [" ".join(message["content"] for message in example.messages[-10:]) for example in examples]
    rows = {text: row for row, text in enumerate(dict.fromkeys(chain(*lists.values(), queries)))}
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True)
    vectors = vectorizer.fit_transform([*rows, "padding"])
    return [
        vectors[[rows[text] for text in example.candidates]] @ vectors[rows[query]].toarray()[0]
        for example, query in zip(examples, queries, strict=True)
    ]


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
