"""The dual encoder (Lowe et al., 2015).

It has one shared LSTM of 300 units, without peepholes, and reads the last 160 words of the last ten turns, with no mark
between turns.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from arm_hf.baselines.baseline import BaselineConfig, JoinedBaseline
from arm_hf.model.packed import Packed
from arm_hf.model.precision import full_precision

_TEXTS = 16  # of like length, in one call of the LSTM


class DualEncoderConfig(BaselineConfig):
    """
    Args:
        state_size: The width of the LSTM.
    """

    model_type = "dual-encoder"

    max_tokens: int = 160
    state_size: int = 300


class DualEncoderModel(JoinedBaseline):
    """c' M r, where one LSTM reads the context into c and the reply into r."""

    config_class = DualEncoderConfig
    config: DualEncoderConfig

    def __init__(self, config: DualEncoderConfig) -> None:
        super().__init__(config)
        self.lstm = nn.LSTM(config.hidden_size, config.state_size, batch_first=True)
        self.bilinear = nn.Parameter(torch.eye(config.state_size))
        input_weights, state_weights, input_bias, state_bias = self.lstm.parameters()
        with torch.no_grad():  # the state starts as a fading sum of the word vectors
            nn.init.orthogonal_(input_weights.chunk(4)[2])
            state_weights.mul_(0.3)
            input_bias.zero_().chunk(4)[1].fill_(2)  # the forget gate's
            state_bias.zero_()
        self.post_init()

    def _read(self, texts: Packed) -> Packed:
        # On padded input torch has a fused LSTM, whose backward pass is many times faster than the packed one.
        words, order = texts.padded(texts.states, int(texts.lengths.max())), texts.lengths.argsort()
        with full_precision(words):
            states = [
                self.lstm(part[:, : int(lengths.max())])[0][range(len(part)), lengths - 1]
                for part, lengths in zip(words[order].split(_TEXTS), texts.lengths[order].split(_TEXTS), strict=True)
            ]
        return replace(Packed.of(texts.codes, texts.lengths), vectors=torch.cat(states)[order.argsort()])

    def prepare_turns(self, turns: Packed, roles: Tensor) -> Packed:
        return self._read(turns)

    def prepare_replies(self, replies: Packed) -> Packed:
        return self._read(replies)

    def match(self, turns: Packed, roles: Tensor, replies: Packed) -> Tensor:
        with full_precision(roles):
            return (turns.vectors @ self.bilinear @ replies.vectors.T)[:, :, None]
