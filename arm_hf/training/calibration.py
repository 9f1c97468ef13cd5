"""Fits the scores on validation data, so that the top one is the chance that the top reply is right."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from arm_hf.evaluation.examples import Example
from arm_hf.evaluation.measure import ranks_of
from arm_runtime.memory.blend import Blend, Evidence, strength
from arm_runtime.memory.recall import Recall
from arm_runtime.memory.trained import Memory
from arm_runtime.ranker import Ranker
from arm_runtime.text.conversation import to_turns

# Before any data: the weights of the examples and of the logit in a softmax, and how far they may be from that.
_USUAL_WEIGHTS, _WEIGHTS_SPREAD = np.array([1.6, 0.5]), np.array([1.0, 0.3])
_MODEL_DISCOUNT = 0.8  # the likeliest blend is not the most accurate: the model helps most with the lower ranks


def calibrate(model: Ranker, logits: Sequence[np.ndarray], examples: Sequence[Example]) -> None:
    """Fits score = sigmoid(a * logit + b)."""
    top, correct = np.array([row.max() for row in logits], np.float64), ranks_of(logits, examples) == 1
    # Platt's softened targets keep the fit finite when a small validation set is all right or all wrong.
    targets = np.where(correct, (correct.sum() + 1) / (correct.sum() + 2), 1 / ((~correct).sum() + 2))
    centred = top - top.mean()

    def loss(line: np.ndarray) -> float:
        values = line[0] * centred + line[1]
        return float((np.logaddexp(0, values) - targets * values).sum() + (line[0] - 1) ** 2)

    scale, bias = minimize(loss, [1.0, 0.0], bounds=[(0.05, 2.0), (None, None)]).x
    model.config.score_scale, model.config.score_bias = float(scale), float(bias - scale * top.mean())
    model.config.calibration_candidates = int(np.median([len(row) for row in logits]))


def blended(model: Ranker, memory: Memory, logits: Sequence[np.ndarray], examples: Sequence[Example]) -> Memory:
    """`memory`, with the blend that suits the calibrated `model`. The examples share one list of candidates."""
    recall = Recall.of_list(memory, examples[0].candidates)
    pairs = [(row, example) for row, example in zip(logits, examples, strict=True) if example.right]
    found = [recall.evidence(to_turns(example.messages)) for _, example in pairs] if recall else []
    if not found:
        return memory
    # The likeliest replies of each example, since a list may be long.
    columns = [_rivals(row, evidence.outputs, e.right[0]) for (row, e), evidence in zip(pairs, found, strict=True)]
    outputs = np.array([evidence.outputs[some] for evidence, some in zip(found, columns, strict=True)])
    raw = np.array([np.maximum(row, row.max() - 30)[some] for (row, _), some in zip(pairs, columns, strict=True)])
    both = np.stack([strength(outputs), raw], -1)

    def ranking_loss(weights: np.ndarray) -> float:
        values, unusual = both @ weights, (weights - _USUAL_WEIGHTS) / _WEIGHTS_SPREAD
        return float((logsumexp(values, 1) - values[:, 0]).sum() + unusual @ unusual / 2)

    of_examples, of_model = minimize(ranking_loss, _USUAL_WEIGHTS, bounds=[(0.1, None), (0.02, None)]).x
    weight, usual = float(_MODEL_DISCOUNT * of_model / of_examples / model.config.score_scale), np.array(Blend()[1:])
    others = (np.array(part)[:, None] for part in zip(*(one[1:] for one in found), strict=True))
    evidence = Evidence._make([outputs, *others])
    odds, line = model.odds(raw), usual

    def loss(line: np.ndarray, top: np.ndarray) -> float:
        top_outputs, top_odds = (np.take_along_axis(part, top, 1) for part in (outputs, odds))
        chances = Blend(weight, *line).chances(top_outputs, top_odds, evidence)
        # The less the model counts, the better the defaults hold, and a few examples should not undo them.
        unusual = (line - usual) / (0.1 + 1.5 * weight)
        return float(unusual @ unusual / 2 - np.log(np.where(top == 0, chances, 1 - chances) + 1e-4).sum())

    for _ in range(3):  # which reply is on top depends a little on the line
        top = Blend(weight, *line).chances(outputs, odds, evidence).argmax(1, keepdims=True)
        line = minimize(loss, line, (top,), bounds=[(0.1, None), (None, 0), (None, None), (None, None)]).x
    return replace(memory, blend=Blend(weight, *line.tolist()))


def _rivals(logits: np.ndarray, outputs: np.ndarray, right: int) -> np.ndarray:
    """The right reply, and then the likeliest others."""
    order = np.argsort(-(strength(outputs) * 10 + logits), kind="stable")
    return np.concatenate([[right], order[order != right][:100]])
