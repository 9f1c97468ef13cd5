"""From the regression's outputs and the model's logits to the chance that a reply is the right one."""

from typing import NamedTuple

import numpy as np

_FLOOR = 0.1  # outputs count by their ratios, but not below about this
_UNFAMILIAR, _EDGE = 0.21, 0.035
# Where replies lack examples, a conversation may be theirs though it resembles another's. These hold at a doubt of 1.
_UNTAUGHT_FAMILIARITY, _UNTAUGHT_RIVAL = 0.22, 0.45


class Evidence(NamedTuple):
    """What the examples say of one conversation. As arrays, of several."""

    outputs: np.ndarray  # for each reply
    best: float
    second: float
    familiarity: float
    is_chat: bool
    best_is_practised: bool


class Blend(NamedTuple):
    """The defaults serve wording that the model was not trained on. Training fits one for the rest."""

    model_weight: float = 0.05  # of the model's calibrated log-odds, beside 1 for the examples
    scale: float = 3.25
    rival: float = -2.3
    chat: float = -1.1
    bias: float = 1.0

    def chances(self, outputs: np.ndarray, odds: np.ndarray, evidence: Evidence, doubt: float = 0) -> np.ndarray:
        """`odds` are the model's log-odds, and `doubt` grows with the share of replies that have no example."""
        rival = np.where(2 * outputs > evidence.best + evidence.second, evidence.second, evidence.best)
        rival = strength(np.maximum(rival, _UNTAUGHT_RIVAL * doubt))
        offset = self.rival * rival + self.chat * evidence.is_chat + self.bias
        familiar = sigmoid((evidence.familiarity - _UNFAMILIAR - _UNTAUGHT_FAMILIARITY * doubt) / _EDGE)
        return familiar * sigmoid(self.scale * (strength(outputs) + self.model_weight * odds) + offset)


def strength(outputs: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(outputs, 0) + _FLOOR)


def sigmoid(odds: np.ndarray | float) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -odds))
