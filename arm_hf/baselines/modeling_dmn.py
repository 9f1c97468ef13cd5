"""The deep matching network (Yang et al., 2018), with one set of weights for all turns."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from arm_hf.baselines.baseline import Baseline, BaselineConfig, dot_products
from arm_hf.model.layers import MatrixCNN, start_as_average, start_as_counter
from arm_hf.model.network import Knowledge
from arm_hf.model.packed import Packed


class DmnConfig(BaselineConfig):
    """
    Args:
        match_size: The width of a matching vector.
        dropout: On the inputs of both GRUs and of the classifier.
    """

    model_type = "dmn"

    match_size: int = 50
    dropout: float = 0.3
    logit_scale: float = 1.0


class DmnModel(Baseline):
    """SMN with GRUs in both directions, no bilinear matrix, and a classifier over the states of all turns."""

    config_class = DmnConfig
    config: DmnConfig

    def __init__(self, config: DmnConfig) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.dropout = nn.Dropout(config.dropout)
        self.encoder = start_as_average(nn.GRU(width, width, bidirectional=True))
        self.cnn = start_as_counter(MatrixCNN(2, config.max_tokens, config.match_size, dropout=0))
        self.accumulator = start_as_average(nn.GRU(config.match_size, width, bidirectional=True))
        self.classifier = nn.Linear(config.max_turns * 2 * width, 1)
        with torch.no_grad():
            self.classifier.weight += 1 / config.match_size
        self.post_init()

    def represent(self, texts: Packed, knowledge: Knowledge | None) -> Packed:
        words = super().represent(texts, knowledge).states
        return replace(texts, states=torch.cat([words, texts.recur(self.encoder, self.dropout(words))], 1))

    def compare(self, turns: Packed, replies: Packed) -> Tensor:
        channels = zip(
            *(texts.states.tensor_split([self.config.hidden_size], 1) for texts in (turns, replies)), strict=True
        )
        return self.cnn(
            torch.stack([dot_products(turns, a, replies, b, self.config.max_tokens) for a, b in channels], 2)
        )

    def accumulate(self, matches: Tensor, windows: Tensor) -> Tensor:
        replies = matches.shape[1]
        steps = nn.utils.rnn.pack_padded_sequence(
            self.dropout(matches)[windows.T].flatten(1, 2),  # (longest, contexts * replies, width)
            (windows >= 0).sum(1).repeat_interleave(replies).cpu(),
            enforce_sorted=False,
        )
        states = self.accumulator(steps)[0]
        states, _ = nn.utils.rnn.pad_packed_sequence(
            states._replace(data=self.dropout(states.data)), batch_first=True, total_length=self.config.max_turns
        )
        return self.classifier(states.flatten(1)).view(-1, replies)
