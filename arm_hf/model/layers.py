"""Blocks that several models share."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from .packed import round_rows


def full_precision(values: Tensor) -> AbstractContextManager[Any]:
    """Switches autocast off. Costs nothing where it is off already."""
    device = values.device.type
    return torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext()


def token_linear(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A linear map of packed tokens, with a float32 result under autocast too."""
    mapped = nn.functional.linear(round_rows(values), weight, bias)
    return mapped if mapped.dtype == torch.float32 else mapped[: len(values)].float()


class TokenLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return token_linear(input, self.weight, self.bias)


class MatrixCNN(nn.Module):
    """SMN's reader of matching matrices: 8 filters of 3x3, max-pooling of 3x3, and a tanh layer."""

    def __init__(self, channels: int, side: int, width: int, dropout: float) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(channels, 8, 3)
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(8 * ((side - 2) // 3) ** 2, width)

    def forward(self, matrices: Tensor) -> Tensor:
        """(..., channels, side, side) -> (..., width)"""
        pooled = [
            nn.functional.max_pool2d(self.convolution(part.to(memory_format=torch.channels_last)), 3).relu()
            for part in matrices.flatten(0, -4).split(64)  # the filters' output stays in the processor's cache
        ]
        vectors = self.linear(self.dropout(torch.cat(pooled).flatten(1))).tanh()
        return vectors.unflatten(0, matrices.shape[:-3])


def last_states(rnn: nn.GRU, matches: Tensor, windows: Tensor) -> Tensor:
    """Runs `rnn` over each window's turns. (turns, replies, width) -> (contexts, replies, hidden)"""
    if len(windows) == 1:
        return rnn(matches.index_select(0, windows[windows >= 0]))[1]
    order = nn.utils.rnn.pack_padded_sequence(
        windows, (windows >= 0).sum(1).cpu(), batch_first=True, enforce_sorted=False
    )
    replies = matches.shape[1]
    steps = nn.utils.rnn.PackedSequence(matches.index_select(0, order.data).flatten(0, 1), order.batch_sizes * replies)
    assert order.unsorted_indices is not None
    return rnn(steps)[1].view(len(windows), replies, -1).index_select(0, order.unsorted_indices)


def unit(values: Tensor) -> Tensor:
    """Scales the last axis to length 1."""
    return values / torch.linalg.vector_norm(values, dim=-1, keepdim=True).add(1e-8)
