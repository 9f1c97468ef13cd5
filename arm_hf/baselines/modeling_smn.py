"""The sequential matching network (Wu et al., 2017), in its variant "last".

The matching vector goes through a tanh, and the accumulator is 50 wide.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from arm_hf.baselines.baseline import Baseline, BaselineConfig, dot_products
from arm_hf.model.layers import MatrixCNN, TokenLinear, last_states, start_as_average, start_as_counter
from arm_hf.model.network import Knowledge
from arm_hf.model.packed import Packed


class SmnConfig(BaselineConfig):
    """
    Args:
        match_size: The width of a matching vector, and of the accumulator.
        dropout: On the CNN's output. SMN's paper has none.
    """

    model_type = "smn"

    match_size: int = 50
    dropout: float = 0.0


class SmnModel(Baseline):
    """A CNN reads each turn's word and segment similarities with the reply, and a GRU reads the turns."""

    config_class = SmnConfig
    config: SmnConfig

    def __init__(self, config: SmnConfig) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.encoder = start_as_average(nn.GRU(width, width))
        self.bilinear = TokenLinear(width, width, bias=False)
        self.cnn = start_as_counter(MatrixCNN(2, config.max_tokens, config.match_size, config.dropout))
        self.accumulator = start_as_average(nn.GRU(config.match_size, config.match_size))
        self.classifier = nn.Linear(config.match_size, 2)
        with torch.no_grad():
            nn.init.eye_(self.bilinear.weight)
            self.classifier.weight.mul_(0.3)[1] += 1 / config.match_size
        self.post_init()

    def represent(self, texts: Packed, knowledge: Knowledge | None) -> Packed:
        words = super().represent(texts, knowledge).states
        return replace(texts, states=torch.cat([words, texts.recur(self.encoder, words)], 1))

    def prepare_turns(self, turns: Packed, roles: Tensor) -> Packed:
        words, segments = turns.states.chunk(2, 1)
        return replace(turns, states=torch.cat([words, self.bilinear(segments)], 1))

    def compare(self, turns: Packed, replies: Packed) -> Tensor:
        channels = zip(turns.states.chunk(2, 1), replies.states.chunk(2, 1), strict=True)
        return self.cnn(
            torch.stack([dot_products(turns, a, replies, b, self.config.max_tokens) for a, b in channels], 2)
        )

    def accumulate(self, matches: Tensor, windows: Tensor) -> Tensor:
        return self.classifier(last_states(self.accumulator, matches, windows)).diff()[..., 0]

    def matching_matrix(self, turn: Packed, roles: Tensor, reply: Packed) -> Tensor:
        """The word similarities."""
        return turn.states.chunk(2, 1)[0] @ reply.states.chunk(2, 1)[0].T
