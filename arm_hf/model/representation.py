"""ARM's first stage: the token states of each text, and the knowledge layer."""

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel

from arm_hf.model.configuration_arm import ArmConfig
from arm_hf.model.layers import TokenLinear, start_as_average, token_linear
from arm_hf.model.network import Knowledge
from arm_hf.model.packed import Packed
from arm_runtime.text.tokens import ID_MASK, SHAPE_SHIFT, SHAPES

_BACKBONE_TOKENS = 2048  # in one call of the backbone
_GROUP_LENGTHS = np.array([10, 16, 24, 34, 48, 72, 136, 200, 300])  # texts between two of these share a call


class KnowledgeGate(nn.Module):
    """h' = b h + (1 - b) tanh(Ws [h; k; h - k]) with b = sigmoid(Wg [h; k; h - k]), at keywords only."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.fusion = nn.Linear(3 * width, width), nn.Linear(3 * width, width)
        with torch.no_grad():  # a keyword starts as a blend of itself and its description
            self.fusion.weight.mul_(0.1)[:, width : 2 * width] += torch.eye(width)

    def _thirds(self) -> tuple[Tensor, ...]:
        """W [h; k; h - k] = (W1 + W3) h + (W2 - W3) k, so a description's share is computed once."""
        return torch.cat([self.gate.weight, self.fusion.weight]).chunk(3, 1)

    def state_weight(self) -> Tensor:
        first, _, third = self._thirds()
        return first + third

    def described(self, embeddings: Tensor) -> Tensor:
        _, second, third = self._thirds()
        return token_linear(embeddings, second - third, torch.cat([self.gate.bias, self.fusion.bias]))

    def forward(self, states: Tensor, knowledge: Knowledge, state_weight: Tensor | None = None) -> Tensor:
        own, weight = (
            states.index_select(0, knowledge.positions),
            self.state_weight() if state_weight is None else state_weight,
        )
        gate, fusion = token_linear(own, weight).add_(knowledge.descriptions).chunk(2, 1)
        fused = torch.lerp(fusion.tanh(), own, gate.sigmoid())
        write = states.index_copy if states.requires_grad else states.index_copy_
        return write(0, knowledge.positions, fused)


class GruEncoder(nn.Module):
    """The paper's word vectors and GRU."""

    def __init__(self, config: ArmConfig) -> None:
        super().__init__()
        self.table = nn.Embedding(config.vocab_size, config.hidden_size)
        self.gru = start_as_average(nn.GRU(config.hidden_size, config.hidden_size), memory=-1)

    def forward(self, texts: Packed) -> Tensor:
        return texts.recur(self.gru, self.table(texts.codes & ID_MASK)).float()


class Backbone(nn.Module):
    """A Hugging Face encoder that reads each text alone, in batches of like length."""

    def __init__(self, config: ArmConfig) -> None:
        super().__init__()
        # Plain attention trains several times faster on a CPU than the fused kernel, on texts this short.
        self.model = AutoModel.from_config(config.backbone_config, attn_implementation="eager", dtype=torch.float32)
        self.norm = nn.LayerNorm(config.hidden_size)
        self.prefix, self.suffix = config.prefix_ids or [], config.suffix_ids or []

    def forward(self, ids: Tensor, texts: Packed) -> Tensor:
        device, before = ids.device, len(self.prefix)
        lengths = texts.lengths.cpu().numpy() + before + len(self.suffix)
        groups, longest = _GROUP_LENGTHS.searchsorted(lengths), np.zeros(len(_GROUP_LENGTHS) + 1, np.int64)
        np.maximum.at(longest, groups, lengths)
        widths = longest[groups]
        order = widths.argsort(kind="stable")
        starts = np.empty_like(widths)
        starts[order] = widths[order].cumsum() - widths[order]
        real = torch.as_tensor(starts + before, device=device)[texts.owner] + texts.places()
        flat, mask = ids.new_zeros(widths.sum()), ids.new_zeros(widths.sum())
        flat[real], mask[real] = ids, 1
        for first, special in ((starts, self.prefix), (starts + lengths - len(self.suffix), self.suffix)):
            for offset, token in enumerate(special):
                flat[first + offset], mask[first + offset] = token, 1
        shapes = [
            (min(step, count - done), width)
            for width, count in zip(*map(np.ndarray.tolist, np.unique(widths, return_counts=True)), strict=True)
            for step in [max(1, _BACKBONE_TOKENS // width)]
            for done in range(0, count, step)
        ]
        sizes = [rows * width for rows, width in shapes]
        embedded = self.model.get_input_embeddings()(flat)  # one look-up, so one gradient the size of the table
        states = [
            self.model(inputs_embeds=part.unflatten(0, shape), attention_mask=seen.view(shape))[0].flatten(0, 1)
            for part, seen, shape in zip(embedded.split(sizes), mask.split(sizes), shapes, strict=True)
        ]
        return self.norm(torch.cat(states).index_select(0, real).float())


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

    def folded_taps(self) -> tuple[Tensor, Tensor]:
        """The taps' products with every row of both tables, which turn most of the arithmetic into look-ups."""
        return self.table.weight @ self.taps.weight.T, self.taps(self.shapes.weight)

    def forward(self, texts: Packed, folded: tuple[Tensor, Tensor] | None = None) -> Tensor:
        ids, shapes = texts.codes & ID_MASK, texts.codes >> SHAPE_SHIFT & SHAPES - 1
        states = self.table.weight.index_select(0, ids) if self.backbone is None else self.backbone(ids, texts)
        states += self.shapes.weight.index_select(0, shapes)
        if folded is None:
            states = self.dropout(states)
            taps = self.taps(states)
        else:
            taps = folded[0].index_select(0, ids).add_(folded[1].index_select(0, shapes))
        left, centre, right = taps.chunk(3, 1)
        joined = (texts.owner[1:] == texts.owner[:-1]).to(states.dtype)[:, None]
        hidden = centre.clone()
        hidden[1:].addcmul_(left[:-1], joined)
        hidden[:-1].addcmul_(right[1:], joined)
        return self.output(hidden.relu_()).add_(states)
