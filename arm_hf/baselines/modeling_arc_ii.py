"""ARC-II (Hu et al., 2014), as MatchZoo builds it.

It reads the context's last 160 words, newest first, and the reply's first 50. The first 2-D convolution pads each text
and not their sum, so it runs once a text. Filters start from the word vectors' principal components.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from arm_hf.baselines.baseline import BaselineConfig, JoinedBaseline, first_tokens
from arm_hf.model.packed import Packed
from arm_hf.model.precision import full_precision

_PAIRS = 16  # their feature maps stay in the processor's cache


class ArcIIConfig(BaselineConfig):
    """
    Args:
        reply_tokens: How many of a reply's first words are read.
        text_filters: In the convolution over each text. Those over a pair have twice as many.
    """

    model_type = "arc-ii"

    max_tokens: int = 160
    reply_tokens: int = 50
    text_filters: int = 32
    logit_scale: float = 1.0


class ArcIIModel(JoinedBaseline):
    """Two rounds of convolution and pooling over Z[i, j] = a[i] + b[j].

    The convolution of such a sum is a sum of two one-dimensional ones, and so is its maximum over a window. The first
    round therefore runs once for each text, not for each pair.
    """

    config_class = ArcIIConfig
    config: ArcIIConfig

    def __init__(self, config: ArcIIConfig) -> None:
        super().__init__(config)
        narrow, wide = config.text_filters, 2 * config.text_filters
        self.context_filters = nn.Conv1d(config.hidden_size, narrow, 3, padding=1)
        self.reply_filters = nn.Conv1d(config.hidden_size, narrow, 3, padding=1)
        self.first = nn.Conv2d(narrow, wide, 3, padding=1)
        self.second = nn.Conv2d(wide, wide, 3, padding=1)
        self.classifier = nn.Linear(wide * (config.max_tokens // 9) * (config.reply_tokens // 9), 1)
        self.post_init()

    @torch.no_grad()
    def start_as_matcher(self) -> None:
        """Sets the filters from the word vectors. From a random start, no gradient leads to comparing the texts.

        With x and y a principal component in each text, the first round gives |x + y| - |x - y|, which is positive
        where they agree. The second takes its maximum and its minimum, so that length alone adds nothing.
        """
        count, words = self.config.text_filters // 2, self.table.weight
        components = torch.linalg.eigh(words.T @ words)[1][:, -count:].T
        self.context_filters.weight.mul_(0.02)[:count, :, 1] += 2 * components
        self.reply_filters.weight.mul_(0.02)[count:, :, 1] += 2 * components
        sums = torch.kron(torch.tensor([[1.0, 1], [-1, -1], [1, -1], [-1, 1]]), torch.eye(count))
        self.first.weight.mul_(0.1)[:, :, 1, 1] += sums
        self.first.get_parameter("bias").fill_(-1)
        signs = torch.tensor([1.0, -1]).repeat_interleave(2 * count)
        self.second.weight.mul_(0.1)[:, :, 1, 1] += signs.outer(signs) / 8
        self.classifier.weight.view(len(signs), -1).copy_(signs[:, None] * 0.005)

    def _first_round(self, texts: Packed, words: Tensor, filters: nn.Conv1d, other_axis: int) -> Packed:
        with full_precision(words):
            maps = functional.conv1d(filters(words.mT), self.first.weight.sum(other_axis), padding=1)
        pooled = functional.max_pool1d(maps, 3).mT + self.first.get_parameter("bias") / 2  # (texts, windows, filters)
        return replace(Packed.of(texts.codes, texts.lengths), vectors=pooled.flatten(1))

    def prepare_turns(self, turns: Packed, roles: Tensor) -> Packed:
        # Newest word first: the classifier's weights belong to positions, and pooling drops the last few.
        backwards = Packed.of(turns.codes.flip(0), turns.lengths.flip(0))
        words = backwards.padded(turns.states.flip(0), self.config.max_tokens).flip(0)
        return self._first_round(turns, words, self.context_filters, 3)

    def prepare_replies(self, replies: Packed) -> Packed:
        replies = first_tokens(replies, self.config.reply_tokens)
        return self._first_round(
            replies, replies.padded(replies.states, self.config.reply_tokens), self.reply_filters, 2
        )

    def compare(self, turns: Packed, replies: Packed) -> Tensor:
        a, b = (texts.vectors.unflatten(1, (-1, self.second.in_channels)) for texts in (turns, replies))
        rows, columns = (part.flatten(0, 1).split(_PAIRS) for part in _all_pairs(a, b))
        pooled = [
            functional.max_pool2d(self.second((row[:, :, None] + column[:, None]).relu_().movedim(3, 1)), 3)
            for row, column in zip(rows, columns, strict=True)
        ]
        with full_precision(a):
            return self.classifier(torch.cat(pooled).float().relu().flatten(1)).view(len(a), len(b), 1)


def _all_pairs(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return a[:, None].expand(-1, len(b), -1, -1), b.expand(len(a), -1, -1, -1)
