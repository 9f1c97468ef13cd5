"""The interface that every model offers: rank, index, add_knowledge, explain."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from arm_hf.model.configuration_ranker import RankerConfig
from arm_hf.model.explanation import explain
from arm_hf.model.layers import full_precision
from arm_hf.model.network import Network
from arm_hf.model.packed import Packed
from arm_hf.model.scoring import Scorer, Weights, blocks
from arm_runtime.bank.bank import Contents, Reply, ReplyBank, as_replies, texts_of
from arm_runtime.text.conversation import Conversation, Turn, to_turns
from arm_runtime.text.glossary import Glossary
from arm_runtime.text.tokens import Tokens

Hit = dict[str, Any]
Candidates = Iterable[Reply] | ReplyBank
LARGE_BANK = 512  # replies; a larger bank is shortlisted
_CACHED_BANK_TOKENS = 50_000
_GLOSSARY_LOCK = threading.Lock()
_BATCH_CHARACTERS, _BATCH_REPLY_CHARACTERS = 4_000, 400_000


class Ranker(Network):
    """Ranks replies. All methods are safe to call from several threads."""

    def __init__(self, config: RankerConfig) -> None:
        super().__init__(config)
        self._weights: Weights | None = None
        self._scorer: Scorer | None = None

    def rank(self, conversation: Conversation, replies: Candidates, top_k: int | None = None) -> list[Hit]:
        """The replies, best first, as `{"corpus_id", "score", "text"}` with any fields of your own.

        Args:
            conversation: A list of `{"role", "content"}` messages, or a string for one user turn.
            replies: Strings, dicts with `text`, or a bank from `index`.
            top_k: How many to return. Without it, every reply is scored. With it, a large bank is shortlisted.
        """
        return self._hits([conversation], replies, top_k)[0]

    def rank_batch(
        self,
        conversations: Iterable[Conversation],
        replies: Candidates | Sequence[Candidates],
        top_k: int | None = None,
    ) -> list[list[Hit]]:
        """`rank` for many conversations. `replies` is one list or bank for all, or a list with one for each."""
        if isinstance(conversations, str | Mapping):
            raise ValueError("rank_batch takes a list of conversations; use rank for one")
        conversations = list(conversations)
        given: Any = replies if isinstance(replies, ReplyBank) else as_replies(replies)  # type: ignore[arg-type]
        if isinstance(given, ReplyBank) or not given or isinstance(given[0], str | Mapping):
            return self._hits(conversations, given, top_k)
        if len(given) != len(conversations):
            raise ValueError(f"got {len(conversations)} conversations but {len(given)} lists of replies")
        _check_top_k(top_k)
        lists = [as_replies(candidates) for candidates in given]
        logits = self._own_logits(conversations, [texts_of(candidates) for candidates in lists])
        return [self._to_hits(row, candidates, None, top_k) for row, candidates in zip(logits, lists, strict=True)]

    def logits_batch(self, conversations: Sequence[Conversation], replies: Sequence[Sequence[str]]) -> list[np.ndarray]:
        """The raw logits of each conversation's own replies, in their order. Each distinct reply is encoded once.

        Where all share one list of more than 5,000 replies, only a shortlist of 200 is matched; the others get -inf.
        """
        if len(replies) < 2 or not replies[0] or any(texts is not replies[0] for texts in replies):
            return self._own_logits(conversations, replies)
        results = np.full((len(replies), len(replies[0])), -np.inf, np.float32)
        with self._inference() as scorer:
            bank, windows = self.index(replies[0]).contents(self), list(map(self._window, conversations))
            found = self._shared_logits(scorer, windows, bank, 100 if len(replies[0]) > 5000 else None)
            for result, (rows, logits) in zip(results, found, strict=True):
                result[slice(None) if rows is None else rows] = logits
        return list(results)

    def _own_logits(self, conversations: Sequence[Conversation], replies: Sequence[Sequence[str]]) -> list[np.ndarray]:
        results = []
        with self._inference() as scorer:
            for start, stop, numbers in _sharing_groups(replies):
                encoded = Packed.join(list(scorer.replies(self.tokenize(list(numbers) or [""]))))
                for conversation, texts in zip(conversations[start:stop], replies[start:stop], strict=True):
                    window, rows = self._window(conversation), np.array([numbers[text] for text in texts], np.int64)
                    chosen = (encoded.select(rows[at : at + 256]) for at in range(0, len(rows), 256))
                    results.append(scorer.against([window], chosen)[0].cpu().numpy() if texts else np.empty(0))
        return results

    def index(self, replies: Iterable[Reply]) -> ReplyBank:
        """Encodes replies once, for `rank`."""
        return ReplyBank(self, replies)

    def load_bank(self, folder: str | os.PathLike) -> ReplyBank:
        """Opens what `bank.save` wrote. A bank from other weights is encoded again, with a warning."""
        return ReplyBank.load(self, Path(folder))

    def add_knowledge(self, entries: Mapping[str, str | None] | Iterable[Mapping[str, Any]]) -> None:
        """Merges `{keyword: description}`, or rows with those two fields, into the glossary. None removes an entry."""
        if not self.config.use_knowledge:
            raise ValueError("this model has no knowledge layer, so a glossary would change nothing")
        if not isinstance(entries, Mapping):
            try:
                entries = {row["keyword"]: row["description"] for row in entries}
            except (KeyError, TypeError):
                raise ValueError("give {keyword: description}, or rows with 'keyword' and 'description'") from None
        with _GLOSSARY_LOCK:
            self.glossary = self.glossary.merged(entries)

    def explain(self, conversation: Conversation, reply: str) -> dict[str, Any]:
        """Why `reply` got its score: each turn's matching matrix, and what each turn and glossary entry added."""
        with self._inference() as scorer:
            return explain(scorer, self._window(conversation), texts_of([reply])[0], self.scores)

    def scores(self, logits: np.ndarray) -> np.ndarray:
        """sigmoid(a * logit + b) in float64."""
        scaled = logits.astype(np.float64) * self.config.score_scale + self.config.score_bias
        return np.exp(-np.logaddexp(0, -scaled))

    def fingerprint(self) -> str:
        """Changes when the weights do."""
        return self._current_weights().fingerprint

    def bank_vectors(self, tokens: Tokens, glossary: Glossary) -> Tensor:
        """(replies, width) in float16."""
        if not self.config.shortlist:
            return torch.empty(len(tokens.lengths), 0, dtype=torch.float16)
        with self._inference(glossary) as scorer:
            encoded = scorer.replies(tokens if len(tokens.lengths) else self.tokenize([""]))
            vectors = [self.keys(block.vectors).to("cpu", torch.float16) for block in encoded]
        return torch.cat(vectors)[: len(tokens.lengths)]

    def _window(self, conversation: Conversation) -> Sequence[Turn]:
        return self.window(to_turns(conversation))

    def _hits(self, conversations: Sequence[Conversation], replies: Candidates, top_k: int | None) -> list[list[Hit]]:
        _check_top_k(top_k)
        windows = [self._window(conversation) for conversation in conversations]
        bank = replies.contents(self) if isinstance(replies, ReplyBank) else None
        candidates = bank.replies if bank else as_replies(replies)
        if not candidates or top_k == 0:
            return [[] for _ in windows]
        with self._inference(bank.glossary if bank else None) as scorer:
            found = self._shared_logits(scorer, windows, bank or self.tokenize(texts_of(candidates)), top_k)
            return [self._to_hits(logits, candidates, rows, top_k) for rows, logits in found]

    def _shared_logits(
        self, scorer: Scorer, windows: list[Sequence[Turn]], replies: Contents | Tokens, top_k: int | None
    ) -> Iterator[tuple[np.ndarray | None, np.ndarray]]:
        """For each window, the rows that were matched (None for all) and their logits."""
        count = max(self.config.shortlist, 2 * (top_k or 0))
        if (
            top_k
            and self.config.shortlist
            and isinstance(replies, Contents)
            and len(replies.replies) > max(LARGE_BANK, count)
        ):
            return (scorer.against_shortlist(window, replies, count) for window in windows)
        return ((None, row) for logits in self._full_logits(scorer, windows, replies) for row in logits.cpu().numpy())

    def _full_logits(
        self, scorer: Scorer, windows: list[Sequence[Turn]], replies: Contents | Tokens
    ) -> Iterator[Tensor]:
        sizes = [sum(len(text) + 1 for _, text in window) for window in windows]
        batches = [windows] if len(windows) == 1 else [windows[block] for block in blocks(sizes, _BATCH_CHARACTERS)]
        tokens = replies.tokens if isinstance(replies, Contents) else replies
        fits = len(tokens.codes) <= _CACHED_BANK_TOKENS
        if fits and isinstance(replies, Contents):
            return (scorer.against_bank(batch, replies) for batch in batches)
        encoded = list(scorer.replies(tokens)) if fits else None
        return (scorer.against(batch, iter(encoded) if encoded else scorer.replies(tokens)) for batch in batches)

    def _to_hits(
        self, logits: np.ndarray, replies: Sequence[Reply], rows: np.ndarray | None, top_k: int | None
    ) -> list[Hit]:
        order = (-logits).argsort(kind="stable")[:top_k]
        positions = (order if rows is None else rows[order]).tolist()
        return [
            {"corpus_id": position, "score": score, "text": reply}
            if isinstance(reply := replies[position], str)
            else {"corpus_id": position, "score": score, **reply} | {"corpus_id": position, "score": score}
            for position, score in zip(positions, self.scores(logits[order]).tolist(), strict=True)
        ]

    def _current_weights(self) -> Weights:
        weights = self._weights
        if weights is None or weights.changed():
            self.float()
            weights = self._weights = Weights(self)
        return weights

    @contextmanager
    def _inference(self, glossary: Glossary | None = None) -> Iterator[Scorer]:
        """Float32, no dropout and no gradients, whatever the caller has switched on."""
        if self.training:
            self.eval()
            try:
                with self._inference(glossary) as fresh:
                    yield fresh
            finally:
                self.train()
            return
        weights = self._current_weights()
        scorer, glossary = self._scorer, glossary or self.glossary
        if scorer is None or scorer.weights is not weights or scorer.glossary is not glossary:
            scorer = self._scorer = Scorer(weights, glossary)
        with torch.inference_mode(), full_precision(weights.tensors[0]):
            yield scorer

    def _forget(self) -> None:
        """Drops everything that was computed from the weights."""
        self._weights = self._scorer = None

    def train(self, mode: bool = True) -> Self:
        if mode != self.training:
            self._forget()
        return super().train(mode)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._forget()  # `to`, `cuda`, `float` and the like all pass through here
        return super()._apply(fn, recurse)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_weights": None, "_scorer": None, "_packer": None}


def _check_top_k(top_k: Any) -> None:
    if top_k is not None and (not isinstance(top_k, Integral) or top_k < 0):
        raise ValueError(f"top_k must be a whole number, 0 or more, not {top_k!r}")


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
