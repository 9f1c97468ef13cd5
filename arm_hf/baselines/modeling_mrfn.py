"""The multi-representation fusion network (Tao et al., 2019), with late fusion.

The six branches' logits are summed under one loss. Letters are UTF-8 bytes; an unknown word is spelled by its hash, so
it resembles only itself.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from arm_hf.baselines.baseline import Baseline, BaselineConfig, attend, attend_within
from arm_hf.model.layers import TokenLinear, last_states, start_as_average
from arm_hf.model.network import Knowledge
from arm_hf.model.packed import Packed
from arm_hf.model.precision import full_precision
from arm_runtime.text.tokens import ID_MASK, WORD_SHIFT

_LETTERS, _LETTER_SIZE, _LETTER_SPAN = 16, 64, 5
_SPANS = [slice(1, 2), slice(1, 3), slice(0, 3), slice(0, 4)]  # of the word before, the word, and the two after
_NORM_GAIN = 0.2  # normalised states start about as long as word vectors


class MrfnConfig(BaselineConfig):
    """
    Args:
        num_heads: In self-attention and cross-attention.
        spelling_size: The width of a word's representation by its letters.
    """

    model_type = "mrfn"

    num_heads: int = 8
    spelling_size: int = 100


def _norm(width: int) -> nn.LayerNorm:
    norm = nn.LayerNorm(width)
    nn.init.constant_(norm.weight, _NORM_GAIN)
    return norm


class Attention(nn.Module):
    """LayerNorm(E + attention), whose queries, keys and values are ReLU(Linear(E))."""

    def __init__(self, config: MrfnConfig) -> None:
        super().__init__()
        self.heads = config.num_heads
        self.projection = TokenLinear(config.hidden_size, 3 * config.hidden_size)
        self.norm = _norm(config.hidden_size)
        with torch.no_grad():  # the values are all positive, and would make every word look alike
            self.projection.weight *= 0.5
            self.projection.bias.zero_()

    def _project(self, words: Tensor) -> tuple[Tensor, ...]:
        return self.projection(words).relu().chunk(3, 1)

    def within(self, words: Tensor, texts: Packed) -> Tensor:
        queries, keys, values = self._project(words)
        return self.norm(words + attend_within(queries, keys, values, texts, self.heads))

    def across(self, words: Tensor, other_words: Tensor, others: Packed) -> Tensor:
        """(others, tokens, width)"""
        _, keys, values = self._project(other_words)
        return self.norm(words + attend(self._project(words)[0], keys, values, others, self.heads))


class WideGRU(nn.GRU):
    """A GRU over packed steps of shape (tokens, any, width). Torch's copies the whole input's gradient at each step."""

    def forward(self, steps: Any, hx: Any = None) -> Any:
        parts = [part.flatten(0, 1) for part in steps.data.split(steps.batch_sizes.tolist())]
        weights = [getattr(self, f"{name}_l0") for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
        states = [torch.zeros_like(parts[0])]
        for part in parts:
            states.append(torch.gru_cell(part, states[-1][: len(part)], *weights))
        return PackedSequence(torch.cat(states[1:]).view_as(steps.data), steps.batch_sizes), None


class Branch(nn.Module):
    """Matches one representation: each word of the reply with the turn, a GRU over the words, a GRU over the turns."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.bilinear, self.fusion = TokenLinear(width, width, bias=False), TokenLinear(2 * width, width)
        self.reader = start_as_average(WideGRU(width, width), memory=2)
        self.accumulator = start_as_average(nn.GRU(width, width))
        self.classifier = nn.Linear(width, 2)
        with torch.no_grad():  # the output starts to rise with each word's similarity to the turn
            nn.init.eye_(self.bilinear.weight)
            self.fusion.weight.mul_(0.3)[:, :width] += 0.1
            self.fusion.bias.copy_(torch.linspace(0, -0.6, width))
            self.classifier.weight.mul_(0.3)[1] += 2 / width

    def queries(self, states: Tensor) -> Tensor:
        """Made longer, since attention divides by the root of the width and this model does not."""
        return self.bilinear(states.flatten(0, -2)).view_as(states) * math.sqrt(states.shape[-1])

    def forward(self, aligned: Tensor, states: Tensor, replies: Packed) -> Tensor:
        """What each reply token found in each turn, (turns, tokens, width) -> (turns, replies, width)"""
        joined = torch.cat([aligned * states, aligned - states], 2)
        fused = self.fusion(joined.flatten(0, 1)).relu().view_as(aligned).transpose(0, 1)
        with full_precision(fused):
            return replies.last(replies.recur(self.reader, fused)).transpose(0, 1)


class MrfnModel(Baseline):
    """Six branches: words, a GRU, convolutions, self-attention, spelling and cross-attention."""

    config_class = MrfnConfig
    config: MrfnConfig

    def __init__(self, config: MrfnConfig) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.letters = nn.Embedding(256, _LETTER_SIZE, padding_idx=0)
        self.spelling = TokenLinear(_LETTER_SPAN * _LETTER_SIZE, config.spelling_size)
        self.sequential = start_as_average(nn.GRU(width, width))
        self.local = nn.ModuleList(TokenLinear((span.stop - span.start) * width, width // 4) for span in _SPANS)
        self.local_norm = _norm(width)
        self.self_attention, self.cross_attention = Attention(config), Attention(config)
        self.widths = [width] * 4 + [config.spelling_size, width]
        self.branches: Any = nn.ModuleList(map(Branch, self.widths))
        with torch.no_grad():
            self.letters.weight *= 0.15
        self.post_init()

    def _spelled(self, texts: Packed) -> Tensor:
        """A word outside the vocabulary is spelled by its hash, which is all that a token keeps of it."""
        codes, numbers = texts.codes.unique(return_inverse=True)
        words, unknown = self.tokenizer.convert_ids_to_tokens((codes & ID_MASK).tolist()), self.tokenizer.unk_token
        spellings = [
            digest.to_bytes(8, "little") if word == unknown else word.encode()
            for word, digest in zip(words, (codes >> WORD_SHIFT).tolist(), strict=True)
        ]
        letters = codes.new_tensor(np.array(spellings, f"S{_LETTERS}").view(np.uint8)).view(-1, _LETTERS)
        windows = self.letters(letters).unfold(1, _LETTER_SPAN, 1)
        return self.spelling(windows.flatten(2).flatten(0, 1)).unflatten(0, windows.shape[:2]).amax(1).relu()[numbers]

    def represent(self, texts: Packed, knowledge: Knowledge | None) -> Packed:
        words = super().represent(texts, knowledge).states
        framed = nn.functional.pad(texts.padded(words, int(texts.lengths.max())), (0, 0, 1, 2))
        around = framed[texts.owner[:, None], texts.places()[:, None] + torch.arange(4, device=words.device)]
        local = [filters(around[:, span].flatten(1)) for filters, span in zip(self.local, _SPANS, strict=True)]
        states = [
            words,
            texts.recur(self.sequential, words),
            self.local_norm(torch.cat(local, 1).relu()),
            self.self_attention.within(words, texts),
            self._spelled(texts),
        ]
        return replace(texts, states=torch.cat(states, 1))

    def compare(self, turns: Packed, replies: Packed) -> Tensor:
        us, rs = (texts.states.split(self.widths[:-1], 1) for texts in (turns, replies))
        matches = [
            branch(attend(branch.queries(r), u, u, turns), r, replies)
            for branch, u, r in zip(self.branches[:-1], us, rs, strict=True)
        ]
        return torch.cat([*matches, self._cross_match(turns, us[0], replies, rs[0])], 2)

    def _cross_match(self, turns: Packed, turn_words: Tensor, replies: Packed, reply_words: Tensor) -> Tensor:
        """Here a token's state depends on the text that it is paired with."""
        branch, height, width = self.branches[-1], int(turns.lengths.max()), int(replies.lengths.max())
        u = self.cross_attention.across(turn_words, reply_words, replies)  # (replies, turn tokens, width)
        r = self.cross_attention.across(reply_words, turn_words, turns)  # (turns, reply tokens, width)
        keys = turns.padded(u.transpose(0, 1), height).transpose(1, 2)  # (turns, replies, tokens, width)
        queries = replies.padded(branch.queries(r).transpose(0, 1), width).permute(2, 0, 1, 3)
        with full_precision(keys):
            aligned = nn.functional.scaled_dot_product_attention(queries, keys, keys, turns.mask(height)[:, None, None])
        return branch(aligned[:, replies.owner, replies.places()], r, replies)

    def accumulate(self, matches: Tensor, windows: Tensor) -> Tensor:
        classes = [
            branch.classifier(last_states(branch.accumulator, part, windows))
            for branch, part in zip(self.branches, matches.split(self.widths, 2), strict=True)
        ]
        return torch.stack(classes).sum(0).diff()[..., 0]
