"""BERT in numpy, for a sentence encoder that is published as plain weights."""

import numpy as np
from safetensors.numpy import load, save

_HEADS, _TABLE = 12, "embeddings.word_embeddings.weight"


def halved(weights: bytes) -> bytes:
    """A safetensors file in float16."""
    return save({name: array.astype(np.float16) for name, array in load(weights).items() if array.dtype.kind == "f"})


class Bert:
    def __init__(self, weights: bytes) -> None:
        self._weights = {name: a if name == _TABLE else a.astype(np.float32) for name, a in load(weights).items()}
        self._layers = sum(name.endswith("query.weight") for name in self._weights)

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        """(tokens,) to (tokens, width)"""
        weights = self._weights
        states = weights[_TABLE][ids] + weights["embeddings.position_embeddings.weight"][: len(ids)]
        states = self._norm("embeddings", states + weights["embeddings.token_type_embeddings.weight"][0])
        for layer in (f"encoder.layer.{number}" for number in range(self._layers)):
            states = self._output(f"{layer}.attention.output", self._attend(f"{layer}.attention.self", states), states)
            inner = self._linear(f"{layer}.intermediate.dense", states)
            inner *= 0.5 + 0.5 * np.tanh(inner * (0.797885 + 0.035677 * inner * inner))  # GELU
            states = self._output(f"{layer}.output", inner, states)
        return states

    def _attend(self, name: str, states: np.ndarray) -> np.ndarray:
        query, key, value = (
            self._linear(f"{name}.{part}", states).reshape(len(states), _HEADS, -1).transpose(1, 0, 2)
            for part in ("query", "key", "value")
        )
        logits = query @ key.mT * query.shape[2] ** -0.5  # (heads, tokens, tokens)
        shares = np.exp(logits - logits.max(2, keepdims=True))
        return (shares @ value / shares.sum(2, keepdims=True)).transpose(1, 0, 2).reshape(len(states), -1)

    def _output(self, name: str, inner: np.ndarray, states: np.ndarray) -> np.ndarray:
        return self._norm(name, self._linear(f"{name}.dense", inner) + states)

    def _linear(self, name: str, states: np.ndarray) -> np.ndarray:
        return (self._weights[f"{name}.weight"] @ states.T).T + self._weights[f"{name}.bias"]

    def _norm(self, name: str, states: np.ndarray) -> np.ndarray:
        states = (states - states.mean(1, keepdims=True)) / np.sqrt(states.var(1, keepdims=True) + 1e-12)
        return states * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]
