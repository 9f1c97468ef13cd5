"""The engine of the preset `arm` on a CPU. `arm_hf.model.export` generates its graphs from the torch code."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from arm_runtime.engine import Described, Encoded, fingerprint
from arm_runtime.folded_table import FoldedTable
from arm_runtime.onnx_graph import Graph
from arm_runtime.parallel import parallel_map
from arm_runtime.text.layout import dilution, identities, owners
from arm_runtime.text.tokens import ID_MASK, Tokens

TABLE = "encoder.table.weight"
_TILE, _SCANNED_AT_ONCE = 64, 512  # replies; tiles


class _Graphs(dict[str, Graph]):
    """Opens each when it is first used."""

    def __init__(self, open_graph: Callable[[str], Graph]) -> None:
        self._open = open_graph

    def __missing__(self, name: str) -> Graph:
        return self.setdefault(name, self._open(name))


class OnnxEngine:
    block_tokens, keeps_matches = 1024, True  # a block's states stay in the processor's cache

    def __init__(self, config: Any, weights: Mapping[str, np.ndarray], threads: int) -> None:
        """`weights` must not change while this engine is in use."""
        self.threads, self._weights = threads, weights
        self._max_tokens, self._whole_words = config.max_tokens, config.match_words
        self._width, self._turns_graph = config.hidden_size, "scoped_turns" if config.scope_size else "turns"
        sizes = {"logits": config.match_size, "scoped_turns": config.scope_size}  # of the GRUs
        self._graphs = _Graphs(lambda name: Graph(name, weights, sizes.get(name, 0)))
        fold = self._graphs["fold"]
        self._table = FoldedTable(weights[TABLE], lambda rows: fold(rows)[0])

    def check(self, config: Any) -> None:
        """Raises unless the weights have the config's sizes, and every graph that will be needed finds its own."""
        sizes = {
            TABLE: (config.vocab_size, config.hidden_size),
            "matcher.idf_powers": (config.num_heads + 2,),
            "classifier.weight": (1, config.match_size),
        }
        if wrong := [name for name, shape in sizes.items() if self._weights[name].shape != shape]:
            raise ValueError(f"{wrong[0]} has another size")
        needed = ["encode", self._turns_graph, "replies", "match", "query", "logits"]
        for name in needed + ["gate", "describe"] * config.use_knowledge:
            self._graphs[name]

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self._max_tokens, self._weights)

    def _represent(self, tokens: Tokens, knowledge: Described | None) -> tuple[np.ndarray, ...]:
        """What the next stage reads of the texts."""
        owner, table = owners(tokens.lengths), self._table
        rows = table.rows(tokens.codes & ID_MASK)
        (states,) = self._graphs["encode"](tokens.codes, owner, rows, table.table, table.taps)
        if knowledge:
            (states[knowledge.positions],) = self._graphs["gate"](states[knowledge.positions], knowledge.descriptions)
        return *tokens, owner, dilution(tokens), states

    def describe(self, descriptions: Tokens) -> np.ndarray:
        return self._graphs["describe"](*self._represent(descriptions, None))[0]

    def turns(self, tokens: Tokens, knowledge: Described | None, roles: np.ndarray) -> Encoded:
        return Encoded(*tokens, *self._graphs[self._turns_graph](*self._represent(tokens, knowledge), roles))

    def replies(self, tokens: Tokens, knowledge: Described | None) -> Encoded:
        return Encoded(*tokens, *self._graphs["replies"](*self._represent(tokens, knowledge)))

    def match(self, turns: Encoded, roles: np.ndarray, replies: Encoded) -> np.ndarray:
        equal = identities(turns.codes, replies.kinds(self._whole_words), self._whole_words)
        return self._graphs["match"](*_side(turns, equal[0]), roles, *_side(replies, equal[1]))[0]

    def query(self, turn_vectors: np.ndarray, roles: np.ndarray) -> np.ndarray:
        return self._graphs["query"](turn_vectors, roles)[0]

    def keys(self, reply_vectors: np.ndarray) -> np.ndarray:
        return reply_vectors[:, : self._width]

    def logits(self, matches: np.ndarray, query: np.ndarray, reply_vectors: np.ndarray) -> np.ndarray:
        return self._graphs["logits"](matches, query, reply_vectors)[0]

    def matrix(self, turn: Encoded, roles: np.ndarray, reply: Encoded) -> np.ndarray:
        return self._graphs["matrix"](turn.states, reply.states)[0]

    def scanner(self, keys: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """In 8-bit integers, since reading the keys from memory is what takes the time."""
        graph, threads, size = Graph("scan", {}, 0), self.threads, len(keys)
        tiles = np.zeros((-(-size // _TILE), keys.shape[1], _TILE), np.int8)
        steps = np.zeros((len(tiles), 1, _TILE), np.float32)
        for first in range(0, len(tiles), _TILE):
            part = keys[first * _TILE : (first + _TILE) * _TILE].astype(np.float32)
            part = np.pad(part, ((0, -len(part) % _TILE), (0, 0))).reshape(-1, _TILE, keys.shape[1]).mT
            steps[first : first + _TILE] = step = np.abs(part).max(1, keepdims=True) / 127 + 1e-12
            tiles[first : first + _TILE] = np.rint(part / step)
        sums = tiles.sum(1, np.int32, keepdims=True).astype(np.float32)
        count = min(threads, -(-len(tiles) // _SCANNED_AT_ONCE))
        parts = list(zip(*(np.array_split(array, count) for array in (tiles, steps, sums)), strict=True))
        return lambda query: np.concatenate(parallel_map(lambda part: graph(query, *part)[0], parts, threads))[:size]


def _side(texts: Encoded, identity: np.ndarray) -> tuple[np.ndarray, ...]:
    return texts.lengths, texts.owner, *texts.chunks, identity, texts.states, texts.weights, texts.vectors
