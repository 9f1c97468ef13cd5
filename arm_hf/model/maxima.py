"""Each token's best match in each text of the other side, without holding the whole matrix for the backward pass."""

from typing import Any

import torch
from torch import Tensor

from arm_hf.model.packed import Packed
from arm_hf.model.precision import round_rows

_BLOCK = 1 << 21  # similarities computed at once: they stay in the processor's cache
_SMALL_BLOCK = 1 << 20  # similarities that are quick to transpose
_PLACE_BITS = (1 << 10) - 1


def _maxima(a: Tensor, b: Tensor, texts: Packed, mark: bool) -> Tensor:
    """(heads, texts of a, tokens of b). With `mark`, a maximum's lowest bits say which token of the text gave it."""
    places = (texts.places() & _PLACE_BITS).int()[:, None] if mark else None
    step, parts = max(1, _BLOCK // (a.shape[1] * b.shape[1])), []
    for head in range(0, len(a), step):
        values = torch.bmm(a[head : head + step], b[head : head + step].mT)[:, : len(texts.codes)].float()
        if places is not None:
            values.view(torch.int32).bitwise_and_(~_PLACE_BITS).bitwise_or_(places)
        parts.append(texts.maxima(values))
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _both_maxima(a: Tensor, b: Tensor, texts_a: Packed, texts_b: Packed, mark: bool) -> tuple[Tensor, Tensor]:
    # Maxima are quick only across rows. Unless the matrix is small, multiplying twice costs less than transposing.
    if not mark and len(a) * a.shape[1] * b.shape[1] <= _SMALL_BLOCK:
        values = torch.bmm(a, b.mT)[:, : len(texts_a.codes), : len(texts_b.codes)].float()
        return texts_a.maxima(values), texts_b.maxima(values.mT)
    in_a, in_b = _maxima(a, b, texts_a, mark), _maxima(b, a, texts_b, mark)
    return in_a[..., : len(texts_b.codes)], in_b[..., : len(texts_a.codes)]


class _BestMatches(torch.autograd.Function):
    """Keeps only the winners' positions for the backward pass, and never the whole matrix."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, texts_a: Packed, texts_b: Packed) -> tuple[Tensor, Tensor]:
        maxima = _both_maxima(a, b, texts_a, texts_b, mark=True)
        winners = [
            (best.view(torch.int32) & _PLACE_BITS) + (texts.lengths.cumsum(0) - texts.lengths)[:, None]
            for best, texts in zip(maxima, (texts_a, texts_b), strict=True)
        ]
        ctx.save_for_backward(a, b, *winners)
        return maxima

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        a, b, winners_a, winners_b = ctx.saved_tensors
        in_a, in_b = (gradient.to(a.dtype) for gradient in gradients)
        for_a, for_b = torch.empty_like(a), torch.empty_like(b)
        for head in range(len(a)):
            matrix = a.new_zeros(a.shape[1], b.shape[1])
            matrix.scatter_(0, winners_a[head], in_a[head]).scatter_add_(1, winners_b[head].T, in_b[head].T)
            for_a[head], for_b[head] = matrix @ b[head], matrix.T @ a[head]
        return for_a, for_b, None, None


def best_matches(a: Tensor, b: Tensor, texts_a: Packed, texts_b: Packed) -> tuple[Tensor, Tensor]:
    """For every token, its highest dot product within each text of the other side.

    `a` and `b` are (heads, tokens, width). Returns (heads, texts of a, tokens of b) and (heads, texts of b, tokens
    of a). In training, a text has at most 1,024 tokens.
    """
    if torch.jit.is_tracing():  # the engine keeps the matrix small
        values = a @ b.transpose(1, 2)
        return texts_a.maxima(values), texts_b.maxima(values.transpose(1, 2))
    if not (a.requires_grad or b.requires_grad):
        return _both_maxima(round_rows(a), round_rows(b), texts_a, texts_b, mark=False)
    if torch.is_autocast_enabled(a.device.type):
        dtype = torch.get_autocast_dtype(a.device.type)
        a, b = round_rows(a.to(dtype)), round_rows(b.to(dtype))
    return _BestMatches.apply(a, b, texts_a, texts_b)
