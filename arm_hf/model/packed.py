"""Tensors for texts laid end to end, and the reductions over each text's tokens."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from arm_hf.model.precision import full_precision
from arm_runtime.text.layout import dilution, identities, kinds
from arm_runtime.text.tokens import ID_MASK, Tokens

_DOUBLINGS = 10  # a running mean reaches back 2 ** 10 tokens


@dataclass
class Packed:
    """Encoded texts. Each stage of a model fills in or replaces the fields that the next one reads."""

    codes: Tensor  # (tokens,), see tokens.py
    lengths: Tensor  # (texts,)
    owner: Tensor  # (tokens,), the text that each token belongs to
    states: Tensor  # (tokens, width)
    weights: Tensor  # (tokens, any)
    vectors: Tensor  # (texts, any)

    @classmethod
    def of(cls, codes: Tensor, lengths: Tensor, states: Tensor | None = None) -> Packed:
        none = torch.empty(len(codes), 0, device=codes.device)
        owner = torch.repeat_interleave(lengths, output_size=len(codes))
        return cls(codes, lengths, owner, none if states is None else states, none, none[: len(lengths)])

    def split(self, counts: list[int]) -> list[Packed]:
        """Consecutive groups of `counts` texts."""
        lengths = self.lengths.split(counts)
        sizes = [int(group.sum()) for group in lengths]
        owners = [torch.repeat_interleave(group) for group in lengths]
        fields = self.codes.split(sizes), lengths, owners, self.states.split(sizes), self.weights.split(sizes)
        return [Packed(*part) for part in zip(*fields, self.vectors.split(counts), strict=True)]

    def ids(self) -> Tensor:
        return self.codes.fmod(ID_MASK + 1)

    def tokens(self) -> Tokens:
        return Tokens(self.codes.cpu().numpy(), self.lengths.cpu().numpy())

    def dilution(self) -> Tensor:
        """(tokens,) What a token's weights are divided by."""
        return torch.as_tensor(dilution(self.tokens()), device=self.codes.device)

    def identities(self, replies: Packed, whole_words: bool) -> list[Tensor]:
        """A number for each of these tokens and of the replies', which equal tokens share."""
        numbers = identities(self.tokens().codes, kinds(replies.tokens().codes, whole_words), whole_words)
        return [torch.as_tensor(side, device=self.codes.device) for side in numbers]

    def places(self) -> Tensor:
        """Each token's position in its text."""
        starts = self.lengths.cumsum(0) - self.lengths
        return torch.arange(self.codes.shape[0], device=self.codes.device) - starts[self.owner]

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

    def weighted_sum(self, values: Tensor, weights: Tensor) -> Tensor:
        """(tokens, width) and (tokens,) -> (texts, width)"""
        starts, rows = self.lengths.cumsum(0) - self.lengths, torch.arange(len(weights), device=weights.device)
        return nn.functional.embedding_bag(rows, values, starts, mode="sum", per_sample_weights=weights.contiguous())

    def sum_last(self, values: Tensor) -> Tensor:
        """(channels, any, tokens) -> (channels, any, texts)"""
        sums = values.new_zeros(*values.shape[:2], len(self.lengths))
        return sums.scatter_add_(2, self.owner.expand_as(values), values)

    def maxima(self, values: Tensor) -> Tensor:
        """(heads, tokens, any) -> (heads, texts, any)"""
        heads, count, width = len(values), len(self.lengths), values.shape[2]
        # Flat rows and an expanded index take the vectorised path of `scatter_reduce`.
        rows = (self.owner + torch.arange(0, heads * count, count, device=values.device)[:, None]).view(-1, 1)
        maxima = values.new_full((heads * count, width), -torch.inf)
        maxima.scatter_reduce_(0, rows.expand(-1, width), values.flatten(0, 1), "amax")
        return maxima.view(heads, count, width)

    def running_mean(self, gates: Tensor, values: Tensor) -> Tensor:
        """(tokens, width). Starts from 0 in each text, and at each token keeps the share sigmoid(`gates`)."""

        def earlier(values: Tensor, step: int) -> Tensor:
            return nn.functional.pad(values, (0, 0, step, 0))[:-step]

        held, kept = (-gates).sigmoid() * values, gates.sigmoid() * (self.places() > 0)[:, None]
        for step in (2**n for n in range(_DOUBLINGS)):  # held[t] += kept[t] * held[t - 1], by doubling
            held, kept = held + kept * earlier(held, step), kept * earlier(kept, step)
        return held

    def last(self, values: Tensor) -> Tensor:
        """(tokens, width) -> (texts, width), each text's last token."""
        return values[self.lengths.cumsum(0) - 1]

    def recur(self, rnn: nn.RNNBase, values: Tensor) -> Tensor:
        """Runs `rnn` over each text, with no step on padding. (tokens, width) -> (tokens, hidden)"""
        numbers = self.padded(torch.arange(len(values), device=values.device), int(self.lengths.max()))
        order = nn.utils.rnn.pack_padded_sequence(numbers, self.lengths.cpu(), batch_first=True, enforce_sorted=False)
        steps = nn.utils.rnn.PackedSequence(values.index_select(0, order.data), order.batch_sizes)
        if values.is_cuda:  # autocast would give cuDNN float16, also where bfloat16 was asked for
            with full_precision(values):
                states = rnn(steps.float())[0].data
        else:
            states = rnn(steps)[0].data
        return states.index_select(0, order.data.argsort())
