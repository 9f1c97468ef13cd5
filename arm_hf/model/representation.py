"""The first stage of `arm`: the token states of each text. Sizes are read from tensors; see `export.py`."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from arm_hf.model.backbone import Backbone
from arm_hf.model.configuration_arm import ArmConfig
from arm_hf.model.layers import TokenLinear, token_linear
from arm_hf.model.modeling_arm_paper import KnowledgeGate
from arm_hf.model.packed import Packed
from arm_hf.model.precision import full_precision
from arm_runtime.text.tokens import SHAPE_SHIFT, SHAPES


class PieceEncoder(nn.Module):
    """A table or a backbone, plus the word's shape, then a residual convolution of width 3."""

    def __init__(self, config: ArmConfig) -> None:
        super().__init__()
        self.backbone = Backbone(config) if config.encoder == "backbone" else None
        if self.backbone is None:
            self.table = nn.Embedding(config.vocab_size, config.hidden_size)
        self.shapes = nn.Embedding(SHAPES, config.hidden_size)
        self.dropout = nn.Dropout(config.dropout)
        self.taps = TokenLinear(config.hidden_size, 3 * config.convolution_size)
        self.output = TokenLinear(config.convolution_size, config.hidden_size)
        with torch.no_grad():
            self.shapes.weight *= 0.05
            self.output.weight *= 0.3

    def forward(self, texts: Packed) -> Tensor:
        ids = texts.ids()
        states = self.table(ids) if self.backbone is None else self.backbone(ids, texts)
        states = self.dropout(states + self.shapes.weight.index_select(0, _shapes(texts.codes)))
        left, centre, right = self.taps(states).chunk(3, 1)
        joined = (texts.owner[1:] == texts.owner[:-1]).to(states.dtype)[:, None]
        hidden = centre.clone()
        hidden[1:].addcmul_(left[:-1], joined)
        hidden[:-1].addcmul_(right[1:], joined)
        return self.output(hidden.relu_()).add_(states)

    def fold(self, table: Tensor) -> Tensor:
        """The taps' products with rows of the table, which turn most of the arithmetic into look-ups."""
        return nn.functional.linear(table, self.taps.weight)

    def look_up(self, codes: Tensor, owner: Tensor, rows: Tensor, table: Tensor, folded: Tensor) -> Tensor:
        """`forward` from each token's row in `table` and in `fold(table)`, whose row 0 is zeros.

        The convolution is then a sum of four rows: one for each tap's token, and one for the three shapes.
        """
        shapes, joined, width = _shapes(codes), (owner[1:] == owner[:-1]).long(), self.output.weight.shape[1]

        def neighbours(values: Tensor) -> tuple[Tensor, Tensor]:
            """The value before and after each token; 0 at the edges of a text."""
            return nn.functional.pad(values[:-1] * joined, (1, 0)), nn.functional.pad(values[1:] * joined, (0, 1))

        first, second, third = nn.functional.pad(self.taps(self.shapes.weight), (0, 0, 1, 0)).chunk(3, 1)
        triples = (first[:, None, None] + second[None, :, None] + third[None, None]).reshape(-1, width)
        (before, after), (left, right) = neighbours(shapes + 1), neighbours(rows)
        hidden = triples.index_select(0, (before * (SHAPES + 1) + shapes + 1) * (SHAPES + 1) + after)
        for tap, read in enumerate((left, rows, right)):
            hidden = hidden + folded.reshape(-1, width).index_select(0, read * 3 + tap)
        states = table.index_select(0, rows) + (self.shapes.weight + self.output.bias).index_select(0, shapes)
        return torch.addmm(states, hidden.relu_(), self.output.weight.t())


def _shapes(codes: Tensor) -> Tensor:
    return codes.div(1 << SHAPE_SHIFT, rounding_mode="trunc").fmod(SHAPES)


class SplitGate(KnowledgeGate):
    """The paper's gate. W [h; k; h - k] = (W1 + W3) h + (W2 - W3) k, so a description's share is computed once."""

    def _thirds(self) -> tuple[Tensor, ...]:
        return torch.cat([self.gate.weight, self.fusion.weight]).chunk(3, 1)

    def described(self, embeddings: Tensor) -> Tensor:
        _, second, third = self._thirds()
        return token_linear(embeddings, second - third, torch.cat([self.gate.bias, self.fusion.bias]))

    def products(self, own: Tensor, descriptions: Tensor) -> list[Tensor]:
        first, _, third = self._thirds()
        return list((token_linear(own, first + third) + descriptions).chunk(2, 1))


class Scope(nn.Module):
    """A gated running mean over a turn's tokens, so that a word knows of a "not" or a sign-off some way before it."""

    def __init__(self, config: ArmConfig) -> None:
        super().__init__()
        self.read = nn.Linear(config.hidden_size, 2 * config.scope_size)
        self.write = nn.Linear(config.scope_size, config.hidden_size, bias=False)
        with torch.no_grad():  # memories from a few tokens to a few hundred
            self.read.bias[: config.scope_size] = torch.linspace(1, 5, config.scope_size)
            self.write.weight *= 0.3

    def forward(self, turns: Packed) -> Packed:
        with full_precision(turns.states):
            gates, values = self.read(turns.states).chunk(2, 1)
            return replace(turns, states=turns.states + self.write(turns.running_mean(gates, values.tanh())))
