"""What ranking asks of a network: its stages, on arrays. torch and onnxruntime each provide them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple, Protocol

import numpy as np

from arm_runtime.text.layout import Chunks, chunks, kinds, owners
from arm_runtime.text.tokens import Tokens, spans


class Described(NamedTuple):
    """One row for each token that is part of a keyword."""

    positions: np.ndarray
    descriptions: np.ndarray  # (rows, width), from `Engine.describe`


@dataclass(eq=False)
class Encoded:
    """Turns or replies that are ready to be matched, laid end to end."""

    codes: np.ndarray  # (tokens,)
    lengths: np.ndarray  # (texts,)
    states: np.ndarray  # (tokens, any)
    weights: np.ndarray  # (tokens, any)
    vectors: np.ndarray  # (texts, any)
    _kinds: tuple[np.ndarray, np.ndarray] | None = field(default=None, init=False)

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.codes, self.lengths, self.states, self.weights, self.vectors

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    @cached_property
    def owner(self) -> np.ndarray:
        return owners(self.lengths)

    @cached_property
    def chunks(self) -> Chunks:
        return chunks(self.lengths)

    def kinds(self, whole_words: bool) -> tuple[np.ndarray, np.ndarray]:
        if self._kinds is None:
            self._kinds = kinds(self.codes, whole_words)
        return self._kinds

    @classmethod
    def join(cls, parts: Sequence[Encoded]) -> Encoded:
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*[p.arrays for p in parts], strict=True)))

    def select(self, rows: np.ndarray) -> Encoded:
        lengths = self.lengths[rows]
        tokens = spans((self.lengths.cumsum() - self.lengths)[rows], lengths)
        return Encoded(self.codes[tokens], lengths, self.states[tokens], self.weights[tokens], self.vectors[rows])

    def singles(self) -> list[Encoded]:
        """Each text alone, in memory of its own."""
        if len(self.lengths) == 1:
            return [self]
        ends = self.lengths.cumsum().tolist()
        return [
            Encoded(
                self.codes[start:end].copy(),
                self.lengths[row : row + 1].copy(),
                self.states[start:end].copy(),
                self.weights[start:end].copy(),
                self.vectors[row : row + 1].copy(),
            )
            for row, (start, end) in enumerate(zip([0, *ends], ends, strict=False))
        ]


class Engine(Protocol):
    """One state of a network's weights. Everything is float32, and a text's encoding never depends on another text."""

    block_tokens: int  # how many tokens it encodes best at once
    threads: int  # how many blocks are worth running side by side
    keeps_matches: bool  # whether matching vectors are small enough to hold many

    @property
    def fingerprint(self) -> str: ...

    def describe(self, descriptions: Tokens) -> np.ndarray:
        """(descriptions, width)"""

    def turns(self, tokens: Tokens, knowledge: Described | None, roles: np.ndarray) -> Encoded: ...

    def replies(self, tokens: Tokens, knowledge: Described | None) -> Encoded: ...

    def match(self, turns: Encoded, roles: np.ndarray, replies: Encoded) -> np.ndarray:
        """(turns, replies, width): the matching vector of every pair."""

    def query(self, turn_vectors: np.ndarray, roles: np.ndarray) -> np.ndarray:
        """(1, width) for one conversation, oldest turn first. The width is 0 if the model has no context vector."""

    def keys(self, reply_vectors: np.ndarray) -> np.ndarray:
        """(replies, width): the part of the vectors that a query meets, and that a bank stores."""

    def logits(self, matches: np.ndarray, query: np.ndarray, reply_vectors: np.ndarray) -> np.ndarray:
        """(replies,) from the matching vectors of one conversation's turns."""

    def matrix(self, turn: Encoded, roles: np.ndarray, reply: Encoded) -> np.ndarray:
        """(turn tokens, reply tokens) for one pair."""

    def scanner(self, keys: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A quick, approximate product of a large bank's float16 `keys` with a (width,) query."""


def fingerprint(max_tokens: int, weights: Mapping[str, np.ndarray]) -> str:
    """Names the weights in stored banks, so it must never change."""
    digest = sha256(str(max_tokens).encode())
    for name in sorted(weights):
        for part in np.array_split(weights[name].reshape(-1), 16):
            digest.update(np.ascontiguousarray(part, np.float32).data)
    return digest.hexdigest()[:32]
