"""The interface that every model offers, whichever engine runs it: rank, index, add_knowledge, explain."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from arm_runtime.bank.bank import Contents, Reply, ReplyBank, as_replies, texts_of
from arm_runtime.engine import Engine
from arm_runtime.explanation import explain
from arm_runtime.scoring import Scorer, Window
from arm_runtime.text.conversation import USER, Conversation, Turn, to_turns
from arm_runtime.text.glossary import Glossary
from arm_runtime.text.tokens import TextPacker, Tokens

Hit = dict[str, Any]
Candidates = Iterable[Reply] | ReplyBank
LARGE_BANK = 512  # replies; a larger bank is shortlisted
_GLOSSARY_LOCK, _NO_GLOSSARY = threading.Lock(), Glossary({})


class Ranker:
    """Ranks replies. All methods are safe to call from several threads."""

    config: Any
    tokenizer: Any
    glossary: Glossary
    _packer: TextPacker | None = None
    _scorer: Scorer | None = None

    def engine(self) -> Engine:
        """The engine for the weights as they are now."""
        raise NotImplementedError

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
        logits = self.scorer().against_own(list(map(self._window, conversations)), list(map(texts_of, lists)))
        return [self._to_hits(row, candidates, None, top_k) for row, candidates in zip(logits, lists, strict=True)]

    def logits_batch(
        self, conversations: Sequence[Conversation], replies: Sequence[Sequence[str]], top_k: int | None = 10
    ) -> list[np.ndarray]:
        """The raw logits of each conversation's own replies, in their order. Each distinct reply is encoded once.

        One list that all share is ranked as a bank, with `top_k`. Replies that its shortlist leaves out get -inf.
        """
        windows = list(map(self._window, conversations))
        if len(replies) < 2 or not replies[0] or any(texts is not replies[0] for texts in replies):
            return list(self.scorer().against_own(windows, replies))
        results = np.full((len(replies), len(replies[0])), -np.inf, np.float32)
        found = self._logits(windows, self.index(replies[0]).contents(self), top_k)
        for result, (rows, logits) in zip(results, found, strict=True):
            result[slice(None) if rows is None else rows] = logits
        return list(results)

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
        return explain(self.scorer(), self._window(conversation), self.window([]), texts_of([reply])[0], self.scores)

    def scores(self, logits: np.ndarray) -> np.ndarray:
        """sigmoid(a * logit + b) in float64."""
        scaled = logits.astype(np.float64) * self.config.score_scale + self.config.score_bias
        return np.exp(-np.logaddexp(0, -scaled))

    def fingerprint(self) -> str:
        """Changes when the weights do."""
        return self.engine().fingerprint

    def tokenize(self, texts: Sequence[str], max_tokens: int | None = None) -> Tokens:
        if self.tokenizer is None:
            raise ValueError("this model has no tokenizer; load a saved model, or set model.tokenizer")
        packer, config = self._packer, self.config
        if packer is None or packer.tokenizer is not self.tokenizer or packer.match_words != config.match_words:
            packer = self._packer = TextPacker(self.tokenizer, config.match_words)
        return packer(texts, min(max_tokens or config.max_tokens, config.max_tokens))

    def window(self, turns: Sequence[Turn]) -> Window:
        """The turns that the model reads."""
        return turns[-self.config.max_turns :] or [(USER, "")]

    def scorer(self, glossary: Glossary | None = None) -> Scorer:
        engine, scorer = self.engine(), self._scorer
        glossary = (glossary or self.glossary) if self.config.use_knowledge else _NO_GLOSSARY
        if scorer is None or scorer.engine is not engine or scorer.glossary is not glossary:
            scorer = self._scorer = Scorer(engine, self.tokenize, glossary)
        return scorer

    def bank_vectors(self, tokens: Tokens, glossary: Glossary) -> np.ndarray:
        """(replies, width) in float16."""
        if not self.config.shortlist:
            return np.empty((len(tokens.lengths), 0), np.float16)
        return self.scorer(glossary).keys(tokens)

    def _window(self, conversation: Conversation) -> Window:
        return self.window(to_turns(conversation))

    def _hits(self, conversations: Sequence[Conversation], replies: Candidates, top_k: int | None) -> list[list[Hit]]:
        _check_top_k(top_k)
        windows = [self._window(conversation) for conversation in conversations]
        bank = replies.contents(self) if isinstance(replies, ReplyBank) else None
        candidates = bank.replies if bank else as_replies(replies)
        if not candidates or top_k == 0:
            return [[] for _ in windows]
        found = self._logits(windows, bank or self.tokenize(texts_of(candidates)), top_k)
        return [self._to_hits(logits, candidates, rows, top_k) for rows, logits in found]

    def _logits(
        self, windows: list[Window], replies: Contents | Tokens, top_k: int | None
    ) -> Iterator[tuple[np.ndarray | None, np.ndarray]]:
        """For each window, the rows that were matched (None for all) and their logits. Only this decides which."""
        if isinstance(replies, Tokens):
            return ((None, logits) for logits in self.scorer().against(windows, replies))
        scorer, count = self.scorer(replies.glossary), max(self.config.shortlist, 2 * (top_k or 0))
        if top_k and self.config.shortlist and len(replies.replies) > max(LARGE_BANK, count):
            return (scorer.against_shortlist(window, replies, count) for window in windows)
        return ((None, logits) for logits in scorer.against_bank(windows, replies))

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

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_packer": None, "_scorer": None}


def _check_top_k(top_k: Any) -> None:
    if top_k is not None and (not isinstance(top_k, Integral) or top_k < 0):
        raise ValueError(f"top_k must be a whole number, 0 or more, not {top_k!r}")
