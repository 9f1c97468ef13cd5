"""The deep attention matching network (Zhou et al., 2018).

Feed-forward biases are vectors. Similarities are scaled, as in the authors' released code.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from arm_hf.baselines.baseline import Baseline, BaselineConfig, attend, attend_within, dot_products
from arm_hf.model.layers import TokenLinear
from arm_hf.model.network import Knowledge
from arm_hf.model.packed import Packed
from arm_hf.model.precision import full_precision

_REPLIES = 8  # of like length, in one call of the first convolution


class DamConfig(BaselineConfig):
    """
    Args:
        num_layers: Blocks of self-attention.
    """

    model_type = "dam"

    max_turns: int = 9
    num_layers: int = 5
    logit_scale: float = 1.0


class AttentiveBlock(nn.Module):
    """What follows attention: a residual sum, and a residual perceptron, each normalised."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.hidden, self.output = TokenLinear(width, width), TokenLinear(width, width)
        with torch.no_grad():  # like words stay alike through the layers
            self.output.weight *= 0.3

    def forward(self, queries: Tensor, attended: Tensor) -> Tensor:
        states = self.first_norm(queries + attended).flatten(0, -2)
        return self.second_norm(states + self.output(self.hidden(states).relu())).view_as(attended)


class DamModel(Baseline):
    """Similarities at each level of self-attention, and after cross-attention, read by a three-dimensional CNN."""

    config_class = DamConfig
    config: DamConfig
    keeps_matches = False  # a pair's matrices take 120 kB

    def __init__(self, config: DamConfig) -> None:
        super().__init__(config)
        width, levels = config.hidden_size, config.num_layers + 1
        self.layers = nn.ModuleList(AttentiveBlock(width) for _ in range(config.num_layers))
        self.turn_blocks = nn.ModuleList(AttentiveBlock(width) for _ in range(levels))
        self.reply_blocks = nn.ModuleList(AttentiveBlock(width) for _ in range(levels))
        self.first, self.second = nn.Conv3d(2 * levels, 32, 3, padding=1), nn.Conv3d(32, 16, 3, padding=1)
        self.volume = config.max_turns, config.max_tokens, config.max_tokens
        self.classifier = nn.Linear(16 * math.prod(math.ceil(size / 9) for size in self.volume), 1)
        with torch.no_grad():  # the filters start on the word vectors' similarities, each with a gain of its own
            self.first.weight.uniform_(-0.001, 0.001)[:, 0, 1, 1, 1] += torch.linspace(0.6, 4, self.first.out_channels)
            self.first.get_parameter("bias").zero_()
            self.second.get_parameter("bias").zero_()
        self.post_init()

    def represent(self, texts: Packed, knowledge: Knowledge | None) -> Packed:
        levels = [super().represent(texts, knowledge).states]
        for layer in self.layers:
            levels.append(layer(levels[-1], attend_within(levels[-1], levels[-1], levels[-1], texts)))
        return replace(texts, states=torch.cat(levels, 1))

    def compare(self, turns: Packed, replies: Packed) -> Tensor:
        """The matching vector is a pair's similarity matrices, whole."""
        side, width = self.config.max_tokens, self.config.hidden_size
        matrices = []
        levels = turns.states.split(width, 1), replies.states.split(width, 1), self.turn_blocks, self.reply_blocks
        for u, r, turn_block, reply_block in zip(*levels, strict=True):
            crossed_u = turns.padded(turn_block(u, attend(u, r, r, replies)).transpose(0, 1), side)
            crossed_r = replies.padded(reply_block(r, attend(r, u, u, turns)).transpose(0, 1), side)
            with full_precision(u):
                crossed = torch.einsum("tirw,rjtw->trij", crossed_u, crossed_r)
            matrices += [dot_products(turns, u, replies, r, side), crossed]
        return torch.stack(matrices, 2).div_(math.sqrt(width)).flatten(2)

    def accumulate(self, matches: Tensor, windows: Tensor) -> Tensor:
        matrices = matches.unflatten(2, (-1, *self.volume[1:]))  # (turns, replies, channels, side, side)
        filled = matrices[:, :, 1] != 0
        heights, widths = filled[:, 0].any(2).sum(1), filled[0].any(1).sum(1)
        order = widths.argsort()
        outputs = [
            self._read(matrices[turns[:, None], replies, :, : heights[turns].max(), : widths[replies].max()])
            for turns in (window[window >= 0] for window in windows)
            for replies in order.split(_REPLIES)
        ]
        return torch.cat(outputs).view(len(windows), -1)[:, order.argsort()]

    def _read(self, matrices: Tensor) -> Tensor:
        """(turns, replies, channels, height, width) -> (replies, 1)

        Padding is most of the volume, and two places into it the filters give zero, so the rest is filled in unread.
        """
        volume = matrices.permute(1, 2, 0, 3, 4)
        volume = _padded(
            volume, [min(size + 2, full) for size, full in zip(volume.shape[2:], self.volume, strict=True)]
        )
        maps = functional.conv3d(volume.contiguous(memory_format=torch.channels_last_3d), self.first.weight, padding=1)
        maps = _padded(functional.max_pool3d(maps, 3, ceil_mode=True), [math.ceil(size / 3) for size in self.volume])
        maps = self.second(functional.elu(maps + self.first.get_parameter("bias")[:, None, None, None]))
        return self.classifier(functional.elu(functional.max_pool3d(maps, 3, ceil_mode=True)).flatten(1))


def _padded(volume: Tensor, sizes: list[int]) -> Tensor:
    depth, height, width = (size - own for size, own in zip(sizes, volume.shape[2:], strict=True))
    return functional.pad(volume, (0, width, 0, height, 0, depth))
