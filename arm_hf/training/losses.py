"""The training objective."""

import torch
from torch import Tensor
from torch.nn import functional

from arm_hf.model.network import RankingOutput

NO_REPLY = -100  # the label of a context for which only wrong replies are known; `cross_entropy` skips it
_SHORTLIST_WEIGHT, _ABSOLUTE_WEIGHT = 0.3, 0.3
_TEACHER_SHARE, _TEMPERATURE = 0.8, 1.5
_SHORTLIST_SCALE = 1.5
_EVEN_ODDS = 8.0  # the logit of a reply that is as likely right as wrong


def ranking_loss(output: RankingOutput, labels: Tensor, offsets: Tensor, teacher_logits: Tensor | None) -> Tensor:
    """A softmax over the batch's replies, for the full logits and for the shortlist's."""
    assert output.logits is not None

    def softmax_loss(logits: Tensor) -> Tensor:
        loss = functional.cross_entropy(logits + offsets, labels)
        if teacher_logits is None:
            return loss
        wanted = (teacher_logits / _TEMPERATURE).softmax(1)
        known = logits[:, : wanted.shape[1]]  # rewordings come last, and the teacher has not seen them
        imitation = functional.cross_entropy(known.masked_fill(wanted == 0, -1e4) / _TEMPERATURE, wanted)
        return (1 - _TEACHER_SHARE) * loss + _TEACHER_SHARE * _TEMPERATURE**2 * imitation

    # A softmax ignores a shift of all of a context's logits, but a threshold needs them on one scale.
    right = (labels[:, None] == torch.arange(offsets.shape[1], device=labels.device)).float()
    odds = output.logits + offsets - _EVEN_ODDS
    absolute = functional.binary_cross_entropy_with_logits(odds, right, reduction="sum") / len(labels)
    loss = softmax_loss(output.logits) + _ABSOLUTE_WEIGHT * absolute
    if output.shortlist_logits is None:
        return loss
    return loss + _SHORTLIST_WEIGHT * softmax_loss(output.shortlist_logits * _SHORTLIST_SCALE)
