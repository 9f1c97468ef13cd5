"""Blocks that several models share."""

import torch
from torch import Tensor, nn

from arm_hf.model.precision import round_rows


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


def of_role(values: Tensor, roles: Tensor, encoders: int) -> Tensor:
    """Each row's part for its role. (rows, encoders * width) -> (rows, width). A lone encoder serves both roles."""
    rows = torch.arange(values.shape[0], device=values.device) * encoders + roles % encoders
    return values.reshape(-1, values.shape[1] // encoders).index_select(0, rows)


def transfer(start: Tensor, encoders: int) -> TokenLinear:
    """A transfer matrix for each encoder. All start equal, so that the model begins as a matcher of like words."""
    layer = TokenLinear(start.shape[1], encoders * len(start), bias=False)
    layer.weight = nn.Parameter(start.repeat(encoders, 1))
    return layer


def by_head(states: Tensor, heads: int) -> Tensor:
    """(tokens, heads * head_size) -> (heads, tokens, head_size)"""
    return states.reshape(states.shape[0], heads, states.shape[1] // heads).transpose(0, 1)


def unit(values: Tensor) -> Tensor:
    """Scales the last axis to length 1."""
    return values / torch.linalg.vector_norm(values, dim=-1, keepdim=True).add(1e-8)


@torch.no_grad()
def start_as_average(gru: nn.GRU, memory: float = 0.0) -> nn.GRU:
    """Makes the state a running mean of the inputs, which keeps the share sigmoid(`memory`) at each step."""
    for name, parameter in gru.named_parameters():
        _, update, new = parameter.mul_(0.3 if name.startswith("weight") else 0).chunk(3)
        if name.startswith("weight_ih"):
            new += torch.eye(*new.shape)
        elif name.startswith("bias_ih"):
            update += memory
    return gru


@torch.no_grad()
def start_as_counter(cnn: MatrixCNN) -> MatrixCNN:
    """Makes every output rise with the number of similar pairs of words, each filter with a threshold of its own."""
    filters = cnn.convolution
    filters.weight.uniform_(-0.01, 0.01)[:, :, 1, 1] += 0.15
    filters.bias = nn.Parameter(torch.linspace(0, -1.5, filters.out_channels))
    cnn.linear.weight.mul_(0.5).add_(0.005)
    cnn.linear.bias.zero_()
    return cnn
