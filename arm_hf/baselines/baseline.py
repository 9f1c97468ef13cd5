"""What the paper's baselines share.

All depart from their papers in these ways, and each module names its own further departures.

- They train as `arm-paper` does: AdamW and our loss, in place of their own optimisers and their hinge or binary losses.
  A fixed scale and offset turn the output into a logit.
- They start from `arm-paper`'s 200-wide word2vec vectors, learned from the training file. A word that fewer than ten
  conversations use is unknown, and so is any number of four or more digits.
- The weights start so that the model compares like words from its first step.
- A turn or reply over the limit keeps its beginning and its end. Matrices are padded on the right, with zeros.
- Recurrent layers skip padding. They are torch's, whose GRU applies its reset gate after the recurrent matrix.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from arm_hf.model.configuration_ranker import RankerConfig
from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.model.network import Knowledge
from arm_hf.model.packed import Packed
from arm_hf.model.precision import full_precision
from arm_runtime.text.conversation import USER, Turn
from arm_runtime.text.tokens import ID_MASK, Tokens, split_words

_TEXTS = 32  # turns, and replies, compared at once
_PAIRS = 4096  # of a context and a reply, accumulated at once
_CHARACTERS_PER_WORD = 64


class BaselineConfig(RankerConfig):
    """
    Args:
        hidden_size: The width of a word vector.
        logit_scale: Multiplies the network's output, so that a softmax over the batch can become sharp.
        logit_offset: Is then added, so that training need not spend its first steps on raising every logit.
    """

    hidden_size: int = 200
    max_tokens: int = 50
    use_knowledge: bool = False
    logit_scale: float = 4.0
    logit_offset: float = 5.0

    def __post_init__(self, **kwargs: Any) -> None:
        if self.use_knowledge and not type(self).use_knowledge:
            raise ValueError(f"{self.model_type} can't read a glossary, so use_knowledge must be false")
        super().__post_init__(**kwargs)


class Baseline(RankerModel):
    """A model over word vectors that treats both roles alike."""

    config: BaselineConfig

    def __init__(self, config: BaselineConfig) -> None:
        super().__init__(config)
        self.table = nn.Embedding(config.vocab_size, config.hidden_size)

    def get_input_embeddings(self) -> nn.Module:
        return self.table

    def represent(self, texts: Packed, knowledge: Knowledge | None) -> Packed:
        return replace(texts, states=self.table(texts.codes & ID_MASK))

    def compare(self, turns: Packed, replies: Packed) -> Tensor:
        """`match` for a few turns and replies."""
        raise NotImplementedError

    def match(self, turns: Packed, roles: Tensor, replies: Packed) -> Tensor:
        rows, columns = (texts.split([len(part) for part in texts.lengths.split(_TEXTS)]) for texts in (turns, replies))
        return torch.cat([torch.cat([self.compare(row, column) for column in columns], 1) for row in rows])

    def logits(self, matches: Tensor, windows: Tensor, queries: Tensor | None, reply_vectors: Tensor) -> Tensor:
        outputs = [self.accumulate(matches, part) for part in windows.split(max(1, _PAIRS // matches.shape[1]))]
        return torch.cat(outputs) * self.config.logit_scale + self.config.logit_offset


class JoinedBaseline(Baseline):
    """Reads the conversation's last `max_tokens` words as one text. `match` gives each pair's output."""

    def window(self, turns: Sequence[Turn]) -> Sequence[Turn]:
        count, text = self.config.max_tokens, " ".join(text for _, text in super().window(turns))
        return [(USER, " ".join(map(str.strip, split_words(text[-count * _CHARACTERS_PER_WORD :])[-count:])))]

    def tokenize(self, texts: Sequence[str], max_tokens: int | None = None) -> Tokens:
        return super().tokenize(texts)  # training's limit is meant for one turn, not for a whole conversation

    def accumulate(self, matches: Tensor, windows: Tensor) -> Tensor:
        return matches[windows[:, 0], :, 0]


def first_tokens(texts: Packed, count: int) -> Packed:
    kept = texts.places() < count
    return Packed.of(texts.codes[kept], texts.lengths.clamp(max=count), texts.states[kept])


def dot_products(turns: Packed, a: Tensor, replies: Packed, b: Tensor, side: int) -> Tensor:
    """(turns, replies, side, side) from the turns' token states `a` and the replies' `b`, with zeros at padding."""
    with full_precision(a):  # the shape is new in every batch, and a CPU compiles a bfloat16 kernel for each
        products = a @ b.T
    places = turns.owner[:, None], replies.owner, turns.places()[:, None], replies.places()
    return products.new_zeros(len(turns.lengths), len(replies.lengths), side, side).index_put_(places, products)


def attend(queries: Tensor, keys: Tensor, values: Tensor, texts: Packed, heads: int = 1) -> Tensor:
    """Scaled dot-product attention to the tokens of `texts`, whose keys and values are (tokens, width).

    `queries` is (texts, any, width), or (any, width) to ask the same of every text. Returns (texts, any, width).
    """
    side = int(texts.lengths.max())
    parts = queries.expand(len(texts.lengths), -1, -1), texts.padded(keys, side), texts.padded(values, side)
    q, k, v = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
    with full_precision(queries):
        attended = nn.functional.scaled_dot_product_attention(q, k, v, texts.mask(side)[:, None, None])
    return attended.transpose(1, 2).flatten(2)


def attend_within(queries: Tensor, keys: Tensor, values: Tensor, texts: Packed, heads: int = 1) -> Tensor:
    """Each token attends to its own text. All are (tokens, width)."""
    side = int(texts.lengths.max())
    return attend(texts.padded(queries, side), keys, values, texts, heads)[texts.owner, texts.places()]
