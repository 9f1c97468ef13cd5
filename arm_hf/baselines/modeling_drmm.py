"""The deep relevance matching model (Guo et al., 2016).

The context's last 160 words are the query, and the reply's first 50 the document. The last bin counts identical words,
unknown ones too. IDF is smoothed, and highest for unknown words.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from arm_hf.baselines.baseline import BaselineConfig, JoinedBaseline, first_tokens
from arm_hf.model.layers import unit
from arm_hf.model.network import Knowledge
from arm_hf.model.packed import Packed
from arm_hf.model.precision import full_precision
from arm_runtime.text.tokens import ID_MASK, WORD_SHIFT

_BINS = 30
_GRID = 2048


class DrmmConfig(BaselineConfig):
    """
    Args:
        reply_tokens: How many of a reply's first words are read.
    """

    model_type = "drmm"

    max_tokens: int = 160
    reply_tokens: int = 50
    logit_scale: float = 20.0


class DrmmModel(JoinedBaseline):
    """Each word of the context gets a histogram of its cosines with the reply, a score from it, and a weight by IDF."""

    config_class = DrmmConfig
    config: DrmmConfig
    log_idf: Tensor

    def __init__(self, config: DrmmConfig) -> None:
        super().__init__(config)
        hidden, output = nn.Linear(_BINS, 5), nn.Linear(5, 1)
        self.perceptron = nn.Sequential(hidden, nn.Tanh(), output, nn.Tanh())
        self.gate = nn.Parameter(torch.tensor(0.3))
        self.register_buffer("log_idf", torch.zeros(config.vocab_size))
        with torch.no_grad():  # starts by counting identical words
            hidden.weight.mul_(0.1)[:, -1] = 1
            output.weight.abs_()
            hidden.bias.zero_()
            output.bias.zero_()
        self.post_init()

    def represent(self, texts: Packed, knowledge: Knowledge | None) -> Packed:
        # On this grid a dot product is exact in float32, so the shape of a batch can't move a cosine to another bin.
        vectors = unit(super().represent(texts, knowledge).states.detach())
        return replace(texts, states=(vectors * _GRID).round() / _GRID)

    def prepare_turns(self, turns: Packed, roles: Tensor) -> Packed:
        powers = (self.gate * self.log_idf[turns.codes & ID_MASK, None].exp()).exp()
        return replace(turns, weights=powers / turns.sum(powers)[turns.owner])

    def prepare_replies(self, replies: Packed) -> Packed:
        return first_tokens(replies, self.config.reply_tokens)

    def compare(self, turns: Packed, replies: Packed) -> Tensor:
        with full_precision(turns.states):
            bins = (turns.states @ replies.states.T).add_(1).mul_((_BINS - 1) / 2).clamp_(0, _BINS - 2).long()
            bins.masked_fill_((turns.codes >> WORD_SHIFT)[:, None] == replies.codes >> WORD_SHIFT, _BINS - 1)
            counts = turns.states.new_ones(len(bins), len(replies.lengths) * _BINS)
            counts.scatter_add_(1, bins.add_(replies.owner * _BINS), counts.new_ones(()).expand_as(bins))
            scores = self.perceptron(counts.log10_().unflatten(1, (-1, _BINS)))[:, :, 0]  # (turn tokens, replies)
        return turns.sum(scores * turns.weights)[:, :, None]
