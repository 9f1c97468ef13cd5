"""Finds the replies of a large bank that are worth matching in full: by their vectors, and by rare tokens in common."""

import numpy as np
import torch
from torch import Tensor, nn

from arm_runtime.text.tokens import ID_MASK, Tokens, spans

_TILE = 128
_WORD_WEIGHT, _AGE_DECAY = 9.0, 0.85  # of the TF-IDF cosine, in logits; of each older turn's tokens
_COMMON_SHARE = 0.02  # a token in more of the replies says little, and would take most of the time


class SearchIndex:
    def __init__(self, tokens: Tokens, vectors: Tensor) -> None:
        """`vectors` is (replies, width) in float16."""
        self.size, self.starts = len(vectors), tokens.starts()
        filled = nn.functional.pad(vectors, (0, 0, 0, -self.size % _TILE))
        self._tiles = filled.view(len(filled) // _TILE, _TILE, vectors.shape[1]).mT.contiguous()
        self._tile_rows = torch.arange(self._tiles.shape[:2].numel(), dtype=torch.int32).view(self._tiles.shape[:2])

        pairs = np.sort((tokens.codes & ID_MASK) << 32 | np.arange(self.size).repeat(tokens.lengths))
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        ids, self._rows = pairs >> 32, pairs.astype(np.int32)  # for each token, the replies that hold it
        self._counts = np.bincount(ids, minlength=ids.max(initial=0) + 2)  # the last stands for all later ids
        self._offsets = self._counts.cumsum() - self._counts
        self._idf = np.log((self.size + 10) / (self._counts + 3)).astype(np.float32)
        norms = np.sqrt(np.bincount(self._rows, self._idf[ids] ** 2), dtype=np.float32)
        self._weights = self._idf[ids] / norms[self._rows]
        self._idf[self._counts > _COMMON_SHARE * self.size + 10] = 0

    def vectors(self) -> Tensor:
        return self._tiles.mT.flatten(0, 1)[: self.size].clone(memory_format=torch.contiguous_format)

    def search(self, query: Tensor, turns: Tokens, count: int) -> np.ndarray:
        """The best `count` rows for a context's vector and tokens, in the bank's order."""
        # A weighted sum of each tile's rows: the quickest float16 product that torch has on any x86 processor.
        weights = query.to("cpu", torch.float16).expand(len(self._tiles), -1).contiguous()
        products = nn.functional.embedding_bag(
            self._tile_rows, self._tiles.view(-1, _TILE), mode="sum", per_sample_weights=weights
        )
        scores = products.view(-1)[: self.size].float().numpy()

        ids, latest = np.unique(np.minimum(turns.codes[::-1] & ID_MASK, len(self._counts) - 1), return_index=True)
        wanted = self._idf[ids] * _AGE_DECAY ** turns.lengths[::-1].cumsum().searchsorted(latest, "right")
        wanted = (wanted * (_WORD_WEIGHT / (np.linalg.norm(wanted) + 1e-9))).astype(np.float32)
        counts = self._counts[ids] * (wanted > 0)
        entries = spans(self._offsets[ids], counts)
        np.add.at(scores, self._rows[entries], self._weights[entries] * wanted.repeat(counts))
        return np.sort(torch.from_numpy(scores).topk(count, sorted=False).indices.numpy())
