"""The engine of any network on any device."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from arm_hf.model.network import Contexts, Knowledge, Network
from arm_hf.model.packed import Packed
from arm_hf.model.precision import true_float32
from arm_runtime.engine import Described, Encoded, fingerprint
from arm_runtime.text.tokens import Tokens

_TILE = 128

if hasattr(os, "register_at_fork"):  # a forked process lacks OpenMP's threads, and torch would wait for them for ever
    os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))


class TorchEngine:
    block_tokens, threads = 4096, 1  # torch has threads of its own

    def __init__(self, network: Network) -> None:
        self.network, self.keeps_matches, self._device = network, network.keeps_matches, network.device
        with self._running():
            self._represent = network.frozen_represent()

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Float32, no dropout and no gradients, whatever the caller has switched on."""
        if training := self.network.training:
            nn.Module.train(self.network, False)
        try:
            with torch.inference_mode(), torch.autocast(self._device.type, enabled=False), true_float32(self._device):
                yield
        finally:
            if training:
                nn.Module.train(self.network, True)

    @cached_property
    def fingerprint(self) -> str:
        weights = {name: _array(weight) for name, weight in self.network.named_parameters()}
        return fingerprint(self.network.config.max_tokens, weights)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self._device)

    def _represented(self, tokens: Tokens, knowledge: Described | None) -> Packed:
        described = Knowledge(*map(self._tensor, knowledge)) if knowledge else None
        return self._represent(Packed.of(*map(self._tensor, tokens)), described)

    def _packed(self, texts: Encoded) -> Packed:
        return Packed(*map(self._tensor, (texts.codes, texts.lengths, texts.owner, *texts.arrays[2:])))

    def describe(self, descriptions: Tokens) -> np.ndarray:
        with self._running():
            return _array(self.network.describe(Packed.of(*map(self._tensor, descriptions))))

    def turns(self, tokens: Tokens, knowledge: Described | None, roles: np.ndarray) -> Encoded:
        with self._running():
            return _encoded(self.network.prepare_turns(self._represented(tokens, knowledge), self._tensor(roles)))

    def replies(self, tokens: Tokens, knowledge: Described | None) -> Encoded:
        with self._running():
            return _encoded(self.network.prepare_replies(self._represented(tokens, knowledge)))

    def match(self, turns: Encoded, roles: np.ndarray, replies: Encoded) -> np.ndarray:
        with self._running():
            return _array(self.network.match(self._packed(turns), self._tensor(roles), self._packed(replies)))

    def query(self, turn_vectors: np.ndarray, roles: np.ndarray) -> np.ndarray:
        with self._running():
            query = self.network.queries(Contexts(*map(self._tensor, (roles, turn_vectors, _window(roles)))))
        return np.empty((1, 0), np.float32) if query is None else _array(query)

    def keys(self, reply_vectors: np.ndarray) -> np.ndarray:
        return _array(self.network.keys(torch.as_tensor(reply_vectors)))

    def logits(self, matches: np.ndarray, query: np.ndarray, reply_vectors: np.ndarray) -> np.ndarray:
        with self._running():
            return _array(self.network.logits(*map(self._tensor, (matches, _window(matches), query, reply_vectors))))[0]

    def matrix(self, turn: Encoded, roles: np.ndarray, reply: Encoded) -> np.ndarray:
        with self._running():
            return _array(self.network.matching_matrix(self._packed(turn), self._tensor(roles), self._packed(reply)))

    def scanner(self, keys: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A weighted sum of each tile's rows: the quickest float16 product that torch has on any x86 processor."""
        filled = nn.functional.pad(torch.as_tensor(keys), (0, 0, 0, -len(keys) % _TILE))
        tiles = filled.view(-1, _TILE, keys.shape[1]).mT.reshape(-1, _TILE)
        rows = torch.arange(len(tiles), dtype=torch.int32).view(-1, keys.shape[1])

        def scan(query: np.ndarray) -> np.ndarray:
            weights = torch.as_tensor(query).half().expand_as(rows).contiguous()
            products = nn.functional.embedding_bag(rows, tiles, mode="sum", per_sample_weights=weights)
            return products.view(-1)[: len(keys)].float().numpy()

        return scan


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


def _encoded(texts: Packed) -> Encoded:
    return Encoded(*map(_array, (texts.codes, texts.lengths, texts.states, texts.weights, texts.vectors)))


def _window(turns: np.ndarray) -> np.ndarray:
    return np.arange(len(turns))[None]
