"""The one scoring path: runs an engine's stages in blocks of bounded size, and reuses what it has computed before."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from arm_runtime.bank.bank import Contents
from arm_runtime.cache import Cache
from arm_runtime.engine import Described, Encoded, Engine
from arm_runtime.parallel import parallel_map
from arm_runtime.text.conversation import Turn
from arm_runtime.text.glossary import Glossary
from arm_runtime.text.tokens import Tokens

CACHE_BYTES, _BANK_CACHE_BYTES = 32 << 20, 128 << 20  # for turns; for the encodings of small banks
_KEPT_TOKENS = 50_000  # replies of more tokens are encoded anew each time, and not kept
_MATCHED_TOKENS = 4096  # of replies that are encoded already, in one block
_TOKEN_PAIRS = 1 << 19  # matched at once
_SHORTEST = 12  # a shorter text counts as this many tokens, which bounds the texts of a block
_BATCH_CHARACTERS, _BATCH_REPLY_CHARACTERS = 4_000, 400_000

Window = Sequence[Turn]


def blocks(sizes: Sequence[int] | np.ndarray, limit: int) -> Iterator[slice]:
    """Consecutive ranges whose sizes add up to at most `limit`, or that hold a single item."""
    ends, start = np.cumsum(sizes), 0
    while start < len(ends):
        stop = max(start + 1, int(ends.searchsorted(limit + (ends[start - 1] if start else 0), "right")))
        yield slice(start, stop)
        start = stop


class _Contexts(NamedTuple):
    """Conversations that share the encoding of their turns."""

    turns: Encoded
    roles: np.ndarray
    rows: list[list[int]]  # each conversation's turns
    queries: list[np.ndarray]


class Scorer:
    """Holds all that depends on one engine and one glossary. A change of either makes a new one."""

    def __init__(self, engine: Engine, tokenize: Callable[[Sequence[str]], Tokens], glossary: Glossary) -> None:
        """`glossary` is empty for a model without a knowledge layer."""
        self.engine, self.tokenize, self.glossary = engine, tokenize, glossary
        self.cache, self._banks = Cache(CACHE_BYTES), Cache(_BANK_CACHE_BYTES)
        self._descriptions: dict[int, np.ndarray] = {}

    def against(self, windows: Sequence[Window], replies: Tokens) -> Iterator[np.ndarray]:
        """Each window's logits for every reply."""
        batches = self._batches(windows)
        parts = self._encode(replies) if len(batches) > 1 and len(replies.codes) <= _KEPT_TOKENS else self._cut(replies)
        for batch in batches:
            yield from self._logits(self._contexts(batch), parts)

    def against_bank(self, windows: Sequence[Window], bank: Contents) -> Iterator[np.ndarray]:
        """As `against`, but keeps a small bank's encoding, and each turn's matches with it."""
        if len(bank.tokens.codes) > _KEPT_TOKENS or not self.engine.keeps_matches:
            yield from self.against(windows, bank.tokens)
            return
        if (kept := self._banks.get(bank.key)) is None:
            encoded = self._encode(bank.tokens)
            parts = [Encoded.join(encoded[some]) for some in blocks([len(e.codes) for e in encoded], _MATCHED_TOKENS)]
            kept = parts, _cat([part.vectors for part in parts], 0)
            self._banks.put(bank.key, kept, sum(part.nbytes for part in parts) + kept[1].nbytes)
        for batch in self._batches(windows):
            found = self._bank_matches(batch, bank.key, kept[0])
            for window in batch:
                matches, vectors = map(np.array, zip(*[found[turn] for turn in window], strict=True))
                yield self.engine.logits(matches, self.engine.query(vectors, roles_of(window)), kept[1])

    def against_shortlist(
        self, window: Window, bank: Contents, count: int, allowed: np.ndarray | None, wanted: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `count` rows that the bank's index finds among the `allowed`, with those `wanted`, and their logits."""
        contexts = self._contexts([window])
        (query,), (rows,) = contexts.queries, contexts.rows
        said = Tokens(contexts.turns.codes, contexts.turns.lengths).select(np.array(rows))
        found = bank.index.search(self.engine, query[0], said, count, allowed)
        found = found if wanted is None else np.union1d(found, wanted)
        return found, self._logits(contexts, self._cut(bank.tokens.select(found, bank.index.starts)))[0]

    def against_own(self, windows: Sequence[Window], replies: Sequence[Sequence[str]]) -> Iterator[np.ndarray]:
        """Each window's logits for its own list. A reply that several lists hold is encoded once."""
        for start, stop, numbers in _sharing_groups(replies):
            encoded = Encoded.join(self._encode(self.tokenize(list(numbers) or [""])))
            for window, texts in zip(windows[start:stop], replies[start:stop], strict=True):
                rows = np.array([numbers[text] for text in texts], np.int64)
                parts = [encoded.select(rows[some]) for some in blocks(encoded.lengths[rows], _MATCHED_TOKENS)]
                yield self._logits(self._contexts([window]), parts)[0] if parts else np.empty(0, np.float32)

    def keys(self, replies: Tokens) -> np.ndarray:
        """(replies, width) in float16."""

        def encode(part: Tokens) -> np.ndarray:
            return self.engine.keys(self._replies(part).vectors).astype(np.float16)

        parts = self._cut(replies if len(replies.lengths) else self.tokenize([""]))
        return np.concatenate(parallel_map(encode, parts, self.engine.threads))[: len(replies.lengths)]

    def knowledge(self, tokens: Tokens, without: int | None = None) -> Described | None:
        """The descriptions of the keywords in `tokens`, as if the glossary lacked the entry `without`."""
        if not self.glossary.entries:
            return None
        mentions = self.glossary.find(tokens, without)
        if not (entries := mentions.entries.tolist()):
            return None
        if new := list(set(entries).difference(self._descriptions)):
            parts = self._cut(self.tokenize([self.glossary.descriptions[entry] for entry in new]))
            self._descriptions.update(zip(new, _cat(list(map(self.engine.describe, parts)), 0), strict=True))
        return Described(mentions.positions, np.array([self._descriptions[entry] for entry in entries]))

    def _cut(self, tokens: Tokens) -> list[Tokens]:
        """Blocks of about equal size."""
        if len(tokens.codes) + _SHORTEST * len(tokens.lengths) <= self.engine.block_tokens:
            return [tokens]
        sizes = np.maximum(tokens.lengths, _SHORTEST)
        middles, total = sizes.cumsum() - sizes / 2, int(sizes.sum())
        count = -(-total // (self.engine.block_tokens * self.engine.threads)) * self.engine.threads
        edges = sorted({0, *middles.searchsorted(np.arange(1, count + 1) * (total / count)).tolist()})
        return list(tokens.split(map(slice, edges, edges[1:], strict=False)))

    def _replies(self, tokens: Tokens) -> Encoded:
        return self.engine.replies(tokens, self.knowledge(tokens))

    def _encode(self, replies: Tokens) -> list[Encoded]:
        return parallel_map(self._replies, self._cut(replies), self.engine.threads)

    def _turns(self, turns: Sequence[Turn]) -> Encoded:
        tokens, roles = self.tokenize([text for _, text in turns]), roles_of(turns)
        return self.engine.turns(tokens, self.knowledge(tokens), roles)

    def _batches(self, windows: Sequence[Window]) -> list[Sequence[Window]]:
        if len(windows) == 1 or not self.engine.keeps_matches:
            return [[window] for window in windows]
        sizes = [sum(len(text) + 4 * _SHORTEST for _, text in window) for window in windows]
        return [windows[some] for some in blocks(sizes, _BATCH_CHARACTERS)]

    def _contexts(self, windows: Sequence[Window]) -> _Contexts:
        found = {turn: self.cache.get(turn) for window in windows for turn in window}
        if new := [turn for turn, known in found.items() if known is None]:
            for turn, single in zip(new, self._turns(new).singles(), strict=True):
                found[turn] = single
                self.cache.put(turn, single, single.nbytes + _text_bytes(turn))
        turns, roles = Encoded.join(list(found.values())), roles_of(list(found))
        numbers = {turn: number for number, turn in enumerate(found)}
        rows = [[numbers[turn] for turn in window] for window in windows]
        return _Contexts(turns, roles, rows, [self.engine.query(turns.vectors[own], roles[own]) for own in rows])

    def _match(self, turns: Encoded, roles: np.ndarray, replies: Encoded) -> np.ndarray:
        if len(turns.codes) * len(replies.codes) <= _TOKEN_PAIRS:
            return self.engine.match(turns, roles, replies)
        groups = (
            np.arange(some.start, some.stop) for some in blocks(turns.lengths, _TOKEN_PAIRS // len(replies.codes))
        )
        return _cat([self.engine.match(turns.select(rows), roles[rows], replies) for rows in groups], 0)

    def _logits(self, contexts: _Contexts, parts: Sequence[Tokens | Encoded]) -> np.ndarray:
        """(windows, replies)"""

        def score(part: Tokens | Encoded) -> np.ndarray:
            replies = part if isinstance(part, Encoded) else self._replies(part)
            matches, pairs = (
                self._match(contexts.turns, contexts.roles, replies),
                zip(contexts.rows, contexts.queries, strict=True),
            )
            return np.array([self.engine.logits(matches[rows], query, replies.vectors) for rows, query in pairs])

        return _cat(parallel_map(score, parts, self.engine.threads), 1)

    def _bank_matches(
        self, windows: Sequence[Window], bank: object, parts: list[Encoded]
    ) -> dict[Turn, tuple[np.ndarray, np.ndarray]]:
        """Each turn's matches with all replies, and its vector."""
        found = {turn: self.cache.get((bank, turn)) for window in windows for turn in window}
        if new := [turn for turn, known in found.items() if known is None]:
            turns, roles = self._turns(new), roles_of(new)
            matches = _cat(parallel_map(lambda part: self._match(turns, roles, part), parts, self.engine.threads), 1)
            for turn, match, vector in zip(new, matches, turns.vectors, strict=True):
                found[turn] = match.copy(), vector.copy()
                self.cache.put((bank, turn), found[turn], match.nbytes + vector.nbytes + _text_bytes(turn))
        return found


def roles_of(turns: Sequence[Turn]) -> np.ndarray:
    return np.array([role for role, _ in turns], np.int64)


def _cat(parts: list[np.ndarray], axis: int) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


def _text_bytes(turn: Turn) -> int:
    return turn[1].__sizeof__()


def _sharing_groups(replies: Sequence[Sequence[str]]) -> Iterator[tuple[int, int, dict[str, int]]]:
    """Ranges of lists whose distinct texts fit in memory together, with a number for each text."""
    start, size = 0, 0
    numbers: dict[str, int] = {}
    for stop, texts in enumerate(replies, 1):
        for text in texts:
            if text not in numbers:
                numbers[text] = len(numbers)
                size += len(text) + 1
        if size >= _BATCH_REPLY_CHARACTERS or stop == len(replies):
            yield start, stop, numbers
            start, size, numbers = stop, 0, {}
