"""Scores examples, and says how well that went."""

import logging
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from arm_hf.evaluation.examples import Example
from arm_hf.evaluation.metrics import (
    CUTOFFS,
    average_precision,
    bootstrap_interval,
    expected_calibration_error,
    official_average_precision,
    rank_of,
    ranking_metrics,
    share_interval,
    with_none,
)
from arm_runtime.memory.features import features_for
from arm_runtime.ranker import Ranker

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
MAX_ENCODED = 20_000

logger = logging.getLogger("arm_hf")


def model_logits(model: Ranker, examples: Sequence[Example], top_k: int | None = 10) -> list[np.ndarray]:
    return model.logits_batch([e.messages for e in examples], [e.replies or e.candidates for e in examples], top_k)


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


def encoder_scores(model: Ranker, examples: Sequence[Example]) -> list[np.ndarray] | None:
    """The other baseline, for one shared list: an untrained sentence encoder's cosine of each reply with the last turn.

    None, with a warning, where it can't be had: the model's own figures don't depend on it.
    """
    replies, queries = examples[0].candidates, ["".join(m["content"] for m in e.messages[-1:]) for e in examples]
    try:
        if len(replies) > MAX_ENCODED:
            raise ValueError(f"it would take minutes on over {MAX_ENCODED:,} replies")
        own = model.memory.features.sentences if model.memory else None
        if (encoder := own or features_for(queries, replies).sentences) is None:
            raise ValueError("it is not cached")
    except (OSError, ValueError) as error:
        logger.warning("The untrained sentence encoder is left out of the comparison: %s", error)
        return None
    vectors = {text: encoder.encode(text.encode(errors="replace").decode()) for text in {*replies, *queries}}
    units = normalize([vectors[text] for text in replies])
    return [units @ vectors[query] for query in queries]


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


def summarise(
    scores: Sequence[np.ndarray], examples: Sequence[Example], baseline: bool = False, precision: float | None = None
) -> dict[str, Any]:
    """Ranking metrics with 95% intervals, what each threshold on the top score would do, and one for `precision`.

    Where some examples have no right reply, "none" is ranked as one more candidate, as in DSTC7's subtask 4.
    """
    ranks, top = ranks_of(scores, examples), np.array([row.max() for row in scores])
    correct, wrong = ranks == 1, top_without_right(scores, examples)
    if not np.isfinite(ranks).all():
        ranks = np.array([rank_of(with_none(s), e.right or [len(s)]) for s, e in zip(scores, examples, strict=True)])

    def at(threshold: float) -> dict[str, Any]:
        answers = correct[top >= threshold]
        return {
            "threshold": threshold,
            "coverage": len(answers) / len(top),
            "precision": float(answers.mean()) if len(answers) else None,
            "interval": share_interval(int(answers.sum()), len(answers)) if len(answers) else None,
            "answers_without_right_reply": float((wrong >= threshold).mean()),
        }

    measured = {
        "examples": len(examples),
        "candidates": int(np.median([len(row) for row in scores])),
        **ranking_metrics(ranks),
        "intervals": {
            **{f"r@{k}": share_interval(int((ranks <= k).sum()), len(ranks)) for k in CUTOFFS},
            "mrr": bootstrap_interval(1 / ranks),
        },
        "calibration_error": expected_calibration_error(top, correct),
        "thresholds": list(map(at, THRESHOLDS)),
    }
    if any(len(example.right) > 1 for example in examples):
        for name, of in (("map", average_precision), ("official_map", official_average_precision)):
            measured[name] = float(np.mean([of(s, e.right) for s, e in zip(scores, examples, strict=True) if e.right]))
    if baseline:
        add_baseline(measured, "tfidf", tfidf_scores(examples), examples)
    if precision is not None:
        lowest = lowest_threshold(top, correct, precision)
        measured["for_precision"] = {"wanted": precision, **({"threshold": None} if lowest is None else at(lowest))}
    return measured


def add_baseline(
    measured: dict[str, Any], name: str, scores: Sequence[np.ndarray], examples: Sequence[Example]
) -> None:
    first = ranks_of(scores, examples)[[bool(example.right) for example in examples]] == 1
    measured[f"{name}_r@1"] = float(first.mean())
    measured["intervals"][f"{name}_r@1"] = share_interval(int(first.sum()), len(first))


def lowest_threshold(top: np.ndarray, correct: np.ndarray, precision: float) -> float | None:
    """Of those that reach `precision`, one that answers most. It has three decimals, so it holds as it is printed."""
    order, steps = np.argsort(top), np.arange(1001) / 1000
    below = top[order].searchsorted(steps)
    answers, right = len(top) - below, np.append(correct[order][::-1].cumsum()[::-1], 0)[below]
    reaching = np.flatnonzero(right / np.maximum(answers, 1) >= precision)
    # Several steps can give the same answers. Nothing is known of the scores between them, so take the highest.
    return float(steps[below == below[reaching[0]]][-1]) if len(reaching) else None
