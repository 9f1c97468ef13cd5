"""Inference: runs a network's stages in blocks of bounded size, and reuses whatever it has computed before."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from hashlib import sha256

import numpy as np
import torch
from torch import Tensor

from arm_hf.model.network import Contexts, Knowledge, Network, share_turns
from arm_hf.model.packed import Packed
from arm_runtime.bank.bank import Contents
from arm_runtime.cache import Cache
from arm_runtime.text.conversation import Turn
from arm_runtime.text.glossary import Glossary
from arm_runtime.text.tokens import Tokens

CACHE_BYTES = 128 << 20
_BLOCK_TOKENS, _BLOCK_REPLIES = 4096, 512


def blocks(sizes: Sequence[int] | np.ndarray, limit: int) -> Iterator[slice]:
    """Consecutive ranges whose sizes add up to at most `limit`, or that hold a single item."""
    ends, start = np.cumsum(sizes), 0
    while start < len(ends):
        stop = max(start + 1, int(ends.searchsorted(limit + (ends[start - 1] if start else 0), "right")))
        yield slice(start, stop)
        start = stop


class Weights:
    """Identifies a network's weights as they are now."""

    def __init__(self, network: Network) -> None:
        self.network, self.tensors = network, list(network.parameters())
        self._seen = self._state()

    def _state(self) -> list[object]:
        return [self.network.tokenizer, self.tensors[0].data_ptr(), *[t._version for t in self.tensors]]

    def changed(self) -> bool:
        return self._state() != self._seen

    @cached_property
    def represent(self) -> Callable[[Packed, Knowledge | None], Packed]:
        return self.network.frozen_represent()

    @cached_property
    def fingerprint(self) -> str:
        digest = sha256(str(self.network.config.max_tokens).encode())
        for _, tensor in sorted(self.network.named_parameters()):
            digest.update(tensor.detach().cpu().contiguous().numpy().data)
        return digest.hexdigest()[:32]


class Scorer:
    """Holds all that depends on one state of the weights and the glossary. A change of either makes a new one."""

    def __init__(self, weights: Weights, glossary: Glossary) -> None:
        network = weights.network
        self.weights, self.network, self.glossary, self.device = weights, network, glossary, network.device
        self.cache = Cache(CACHE_BYTES)
        self._reads_glossary = network.config.use_knowledge and bool(glossary.entries)
        self._descriptions: dict[int, Tensor] = {}

    def tensor(self, values: object) -> Tensor:
        return torch.from_numpy(np.asarray(values)).to(self.device)

    def _pack(self, tokens: Tokens) -> Packed:
        return Packed.of(self.tensor(tokens.codes), self.tensor(tokens.lengths))

    def _knowledge(self, tokens: Tokens) -> Knowledge | None:
        if not self._reads_glossary:
            return None
        mentions = self.glossary.find(tokens)
        if not (entries := mentions.entries.tolist()):
            return None
        if new := list(set(entries).difference(self._descriptions)):
            described = self.network.tokenize([self.glossary.descriptions[entry] for entry in new])
            self._descriptions.update(zip(new, self.network.describe(self._pack(described)), strict=True))
        return Knowledge(self.tensor(mentions.positions), torch.stack([self._descriptions[e] for e in entries]))

    def represent(self, tokens: Tokens) -> Packed:
        return self.weights.represent(self._pack(tokens), self._knowledge(tokens))

    def replies(self, tokens: Tokens) -> Iterator[Packed]:
        """The prepared replies, a block at a time."""
        for block in tokens.split(blocks(np.maximum(tokens.lengths, _BLOCK_TOKENS // _BLOCK_REPLIES), _BLOCK_TOKENS)):
            yield self.network.prepare_replies(self.represent(block))

    def _new_turns(self, turns: Sequence[Turn]) -> tuple[Packed, Tensor]:
        roles, represented = self._roles(turns), self.represent(self.network.tokenize([text for _, text in turns]))
        return self.network.prepare_turns(represented, roles), roles

    def _roles(self, turns: Sequence[Turn]) -> Tensor:
        return self.tensor([role for role, _ in turns])

    def turns(self, turns: Sequence[Turn]) -> tuple[Packed, Tensor]:
        """The prepared turns and their roles."""
        found = [self.cache.get(turn) for turn in turns]
        if new := [turn for turn, known in zip(turns, found, strict=True) if known is None]:
            prepared = self._new_turns(new)[0]
            singles = iter(prepared.singles())
            for number, turn in enumerate(turns):
                if found[number] is None:
                    found[number] = single = next(singles)
                    self.cache.put(turn, single, single.nbytes + _text_bytes(turn))
        return prepared if len(new) == len(turns) else Packed.join(found), self._roles(turns)

    def against(self, windows: Sequence[Sequence[Turn]], replies: Iterator[Packed]) -> Tensor:
        """(windows, replies) logits."""
        distinct, numbers = share_turns(windows)
        turns, roles = self.turns(distinct)
        contexts = Contexts(roles, turns.vectors, self.tensor(numbers))
        return self._score(turns, contexts, self.network.queries(contexts), replies)

    def _score(self, turns: Packed, contexts: Contexts, queries: Tensor | None, replies: Iterator[Packed]) -> Tensor:
        match, logits = self.network.match, self.network.logits
        return _cat([logits(match(turns, contexts.roles, r), contexts.windows, queries, r.vectors) for r in replies], 1)

    def against_bank(self, windows: Sequence[Sequence[Turn]], bank: Contents) -> Tensor:
        """As `against`, but keeps the bank's token states, and each turn's matches with them."""
        if (replies := self.cache.get(bank.key)) is None:
            replies = list(self.replies(bank.tokens))
            self.cache.put(bank.key, replies, sum(block.nbytes for block in replies))
        distinct, numbers = share_turns(windows)
        found = {turn: self.cache.get((bank.key, turn)) for turn in distinct}
        if new := [turn for turn, known in found.items() if known is None]:
            turns, roles = self._new_turns(new)
            matches = _cat([self.network.match(turns, roles, block) for block in replies], 1)
            for turn, match, vector in zip(new, matches, turns.vectors, strict=True):
                found[turn] = match.clone(), vector.clone()
                self.cache.put((bank.key, turn), found[turn], match.nbytes + vector.nbytes + _text_bytes(turn))
        matches, vectors = map(torch.stack, zip(*found.values(), strict=True))
        contexts = Contexts(self._roles(distinct), vectors, self.tensor(numbers))
        reply_vectors = _cat([block.vectors for block in replies], 0)
        return self.network.logits(matches, contexts.windows, self.network.queries(contexts), reply_vectors)

    def against_shortlist(self, window: Sequence[Turn], bank: Contents, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The `count` rows that the bank's index finds, and their logits."""
        turns, roles = self.turns(window)
        contexts = Contexts(roles, turns.vectors, self.tensor([list(range(len(window)))]))
        query = self.network.queries(contexts)
        assert query is not None, "config.shortlist needs a model with context vectors"
        rows = bank.index.search(query[0], Tokens(turns.codes.cpu().numpy(), turns.lengths.cpu().numpy()), count)
        logits = self._score(turns, contexts, query, self.replies(bank.tokens.select(rows, bank.index.starts)))
        return rows, logits[0].cpu().numpy()


def _cat(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


def _text_bytes(turn: Turn) -> int:
    return turn[1].__sizeof__()
