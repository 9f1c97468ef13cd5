"""Tensors for texts laid end to end, and the reductions over each text's tokens."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from arm_runtime.text.tokens import spans

_BLOCK = 1 << 21  # similarities computed at once: they stay in the processor's cache
_SMALL_BLOCK = 1 << 20  # similarities that are quick to transpose
_PLACE_BITS = (1 << 10) - 1


class Packed(NamedTuple):
    """Encoded texts. Each stage of a model fills in or replaces the fields that the next one reads."""

    codes: Tensor  # (tokens,), see tokens.py
    lengths: Tensor  # (texts,)
    owner: Tensor  # (tokens,), the text that each token belongs to
    states: Tensor  # (tokens, width)
    weights: Tensor  # (tokens, any)
    vectors: Tensor  # (texts, any)

    @classmethod
    def of(cls, codes: Tensor, lengths: Tensor, states: Tensor | None = None) -> "Packed":
        none = torch.empty(len(codes), 0, device=codes.device)
        owner = torch.repeat_interleave(lengths, output_size=len(codes))
        return cls(codes, lengths, owner, none if states is None else states, none, none[: len(lengths)])

    @classmethod
    def join(cls, parts: Sequence["Packed"]) -> "Packed":
        if len(parts) == 1:
            return parts[0]
        codes, lengths, _, states, weights, vectors = (torch.cat(field) for field in zip(*parts, strict=True))
        return cls(codes, lengths, torch.repeat_interleave(lengths), states, weights, vectors)

    def split(self, counts: list[int]) -> list["Packed"]:
        """Consecutive groups of `counts` texts."""
        lengths = self.lengths.split(counts)
        sizes = [int(group.sum()) for group in lengths]
        owners = [torch.repeat_interleave(group) for group in lengths]
        fields = self.codes.split(sizes), lengths, owners, self.states.split(sizes), self.weights.split(sizes)
        return [Packed(*part) for part in zip(*fields, self.vectors.split(counts), strict=True)]

    def singles(self) -> list["Packed"]:
        """Each text alone, in memory of its own."""
        if len(self.lengths) == 1:
            return [self]
        return [Packed(*map(torch.clone, text)) for text in self.split([1] * len(self.lengths))]

    def select(self, rows: np.ndarray) -> "Packed":
        sizes = self.lengths.cpu().numpy()
        tokens = torch.as_tensor(spans((sizes.cumsum() - sizes)[rows], sizes[rows]), device=self.codes.device)
        texts = torch.as_tensor(rows, device=self.codes.device)
        lengths = self.lengths[texts]
        states, weights = self.states.index_select(0, tokens), self.weights.index_select(0, tokens)
        return Packed(
            self.codes[tokens], lengths, torch.repeat_interleave(lengths), states, weights, self.vectors[texts]
        )

    @property
    def nbytes(self) -> int:
        return sum(field.nbytes for field in self)

    def places(self) -> Tensor:
        """Each token's position in its text."""
        starts = self.lengths.cumsum(0) - self.lengths
        return torch.arange(len(self.codes), device=self.codes.device) - starts[self.owner]

    def padded(self, values: Tensor, width: int) -> Tensor:
        """(tokens, ...) -> (texts, width, ...), with zeros on the right."""
        empty = values.new_zeros(len(self.lengths), width, *values.shape[1:])
        return empty.index_put((self.owner, self.places()), values)

    def mask(self, width: int) -> Tensor:
        """(texts, width), true at real tokens."""
        return torch.arange(width, device=self.lengths.device) < self.lengths[:, None]

    def sum(self, values: Tensor) -> Tensor:
        """(tokens, width) -> (texts, width)"""
        empty = values.new_zeros(len(self.lengths), values.shape[1])
        return empty.scatter_add_(0, self.owner[:, None].expand_as(values), values)

    def last(self, values: Tensor) -> Tensor:
        """(tokens, width) -> (texts, width), each text's last token."""
        return values[self.lengths.cumsum(0) - 1]

    def recur(self, rnn: nn.RNNBase, values: Tensor) -> Tensor:
        """Runs `rnn` over each text, with no step on padding. (tokens, width) -> (tokens, hidden)"""
        numbers = self.padded(torch.arange(len(values), device=values.device), int(self.lengths.max()))
        order = nn.utils.rnn.pack_padded_sequence(numbers, self.lengths.cpu(), batch_first=True, enforce_sorted=False)
        states = rnn(nn.utils.rnn.PackedSequence(values.index_select(0, order.data), order.batch_sizes))[0].data
        return states.index_select(0, order.data.argsort())


def text_maxima(values: Tensor, texts: Packed) -> Tensor:
    """(heads, tokens, any) -> (heads, texts, any)"""
    heads, count, width = len(values), len(texts.lengths), values.shape[2]
    # Flat rows and an expanded index take the vectorised path of `scatter_reduce`.
    rows = (texts.owner + torch.arange(0, heads * count, count, device=values.device)[:, None]).view(-1, 1)
    maxima = values.new_full((heads * count, width), -torch.inf)
    maxima.scatter_reduce_(0, rows.expand(-1, width), values.flatten(0, 1), "amax")
    return maxima.view(heads, count, width)


def _maxima(a: Tensor, b: Tensor, texts: Packed, mark: bool) -> Tensor:
    """(heads, texts of a, tokens of b). With `mark`, a maximum's lowest bits say which token of the text gave it."""
    places = (texts.places() & _PLACE_BITS).int()[:, None] if mark else None
    step, parts = max(1, _BLOCK // (a.shape[1] * b.shape[1])), []
    for head in range(0, len(a), step):
        values = torch.bmm(a[head : head + step], b[head : head + step].mT)[:, : len(texts.codes)].float()
        if places is not None:
            values.view(torch.int32).bitwise_and_(~_PLACE_BITS).bitwise_or_(places)
        parts.append(text_maxima(values, texts))
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _both_maxima(a: Tensor, b: Tensor, texts_a: Packed, texts_b: Packed, mark: bool) -> tuple[Tensor, Tensor]:
    # Maxima are quick only across rows. Unless the matrix is small, multiplying twice costs less than transposing.
    if not mark and len(a) * a.shape[1] * b.shape[1] <= _SMALL_BLOCK:
        values = torch.bmm(a, b.mT)[:, : len(texts_a.codes), : len(texts_b.codes)].float()
        return text_maxima(values, texts_a), text_maxima(values.mT, texts_b)
    in_a, in_b = _maxima(a, b, texts_a, mark), _maxima(b, a, texts_b, mark)
    return in_a[..., : len(texts_b.codes)], in_b[..., : len(texts_a.codes)]


def round_rows(values: Tensor) -> Tensor:
    """Adds zero rows under bfloat16 autocast on a CPU, which compiles a kernel for every new shape."""
    if not torch.is_autocast_enabled("cpu"):
        return values
    return nn.functional.pad(values, (0, 0, 0, -values.shape[-2] % 128))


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
    if not (a.requires_grad or b.requires_grad):
        return _both_maxima(round_rows(a), round_rows(b), texts_a, texts_b, mark=False)
    if torch.is_autocast_enabled(a.device.type):
        dtype = torch.get_autocast_dtype(a.device.type)
        a, b = round_rows(a.to(dtype)), round_rows(b.to(dtype))
    return _BestMatches.apply(a, b, texts_a, texts_b)
