"""Fits score = sigmoid(a * logit + b), so that the top score is the chance that the top reply is right."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from arm_hf.evaluation.examples import Example
from arm_hf.evaluation.measure import ranks_of
from arm_hf.model.modeling_ranker import RankerModel


def calibrate(model: RankerModel, logits: Sequence[np.ndarray], examples: Sequence[Example]) -> None:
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
