"""DMN with pseudo-relevance feedback (Yang et al., 2018).

It searches the glossary, not AskUbuntu, and appends to a reply the ten commonest words of the ten best entries, up to
50 words in all. Without a glossary it is DMN.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from arm_hf.baselines.baseline import first_tokens
from arm_hf.baselines.modeling_dmn import DmnConfig, DmnModel
from arm_hf.model.network import Knowledge
from arm_hf.model.packed import Packed
from arm_runtime.text.glossary import Glossary
from arm_runtime.text.tokens import WORD_SHIFT, Tokens, split_words

_ENTRIES, _WORDS = 10, 10


class DmnPrfConfig(DmnConfig):
    model_type = "dmn-prf"

    use_knowledge: bool = True


class Feedback:
    """A BM25 index of a glossary's entries, without their stop words and punctuation."""

    def __init__(self, glossary: Glossary, tokenize: Callable[[Sequence[str]], Tokens]) -> None:
        import bm25s  # no other model needs it

        stop = set(bm25s.stopwords.STOPWORDS_EN_PLUS)
        entries = (map(str.strip, split_words(" ".join(entry).lower())) for entry in glossary.entries.items())
        tokens = tokenize([" ".join(w for w in words if w[0].isalnum() and w not in stop) for words in entries])
        self.glossary, self.index = glossary, bm25s.BM25()
        self.index.index(_terms(tokens), show_progress=False)
        self.codes, numbers = np.unique(tokens.codes, return_inverse=True)
        self.entries = Tokens(numbers, tokens.lengths)

    def __call__(self, replies: Tokens) -> tuple[np.ndarray, np.ndarray]:
        """The commonest words of each reply's best entries: the reply that each belongs to, and its code."""
        count = min(_ENTRIES, len(self.entries.lengths))
        best, scores = self.index.retrieve(_terms(replies), k=count, show_progress=False)
        found = self.entries.select(best[scores > 0])
        owners = np.nonzero(scores > 0)[0].repeat(found.lengths)
        pairs, counts = np.unique(owners * len(self.codes) + found.codes, return_counts=True)
        owners, words = np.divmod(pairs, len(self.codes))
        words = words[np.lexsort((-counts, owners))]
        kept = np.arange(len(owners)) - owners.searchsorted(owners) < _WORDS
        return owners[kept], self.codes[words[kept]]


def _terms(tokens: Tokens) -> list[list[str]]:
    """Words by their hashes, so that those outside the vocabulary are found too."""
    return [terms.tolist() for terms in np.split((tokens.codes >> WORD_SHIFT).astype(str), tokens.starts()[1:])]


class DmnPrfModel(DmnModel):
    """Appends to each reply the ten commonest words of the ten entries that it retrieves."""

    config_class = DmnPrfConfig
    config: DmnPrfConfig

    def __init__(self, config: DmnPrfConfig) -> None:
        super().__init__(config)
        self._feedback: Feedback | None = None

    def describe(self, descriptions: Packed) -> Tensor:
        return descriptions.vectors  # empty: keywords play no part

    def represent(self, texts: Packed, knowledge: Knowledge | None) -> Packed:
        return texts  # encoding waits until it is known which texts are replies

    def prepare_turns(self, turns: Packed, roles: Tensor) -> Packed:
        return super().represent(turns, None)

    def prepare_replies(self, replies: Packed) -> Packed:
        return super().represent(self._expanded(replies) if self.glossary.entries else replies, None)

    def _expanded(self, replies: Packed) -> Packed:
        feedback = self._feedback
        if feedback is None or feedback.glossary is not self.glossary:
            feedback = self._feedback = Feedback(self.glossary, self.tokenize)
        added = feedback(Tokens(replies.codes.cpu().numpy(), replies.lengths.cpu().numpy()))
        owners, codes = (
            torch.cat([own, own.new_tensor(more)])
            for own, more in zip((replies.owner, replies.codes), added, strict=True)
        )
        return first_tokens(Packed.of(codes[owners.argsort(stable=True)], owners.bincount()), self.config.max_tokens)
