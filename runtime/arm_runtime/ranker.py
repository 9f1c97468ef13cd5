"""The interface that every model offers, whichever engine runs it: rank, index, add_knowledge, explain."""

import math
import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from arm_runtime.bank.bank import Contents, ReplyBank
from arm_runtime.bank.catalogue import Catalogue, Where
from arm_runtime.bank.reply import Reply, as_replies, id_of, texts_of
from arm_runtime.engine import Engine
from arm_runtime.explanation import explain, nearest_examples
from arm_runtime.hits import Choice, Hit
from arm_runtime.memory.blend import Evidence, sigmoid
from arm_runtime.memory.recall import Recall
from arm_runtime.memory.trained import Memory
from arm_runtime.scoring import Scorer, Window
from arm_runtime.text.conversation import USER, Conversation, Turn, to_turns
from arm_runtime.text.glossary import Glossary
from arm_runtime.text.tokens import TextPacker, Tokens

Candidates = Iterable[Reply] | ReplyBank
LARGE_BANK = 512  # replies; a larger bank is shortlisted
Found = tuple[np.ndarray | None, np.ndarray]  # the rows that were matched, or None for all, and their logits
# For each factor of e in a bank's size over that of the calibration: the fall in the log-odds, and in their scale.
_SIZE_SHIFT, _SIZE_SLOPE = 0.95, -0.04
_GLOSSARY_LOCK, _NO_GLOSSARY = threading.Lock(), Glossary({})


class Ranker:
    """Ranks replies. All methods are safe to call from several threads."""

    config: Any
    tokenizer: Any
    glossary: Glossary
    memory: Memory | None = None
    _packer: TextPacker | None = None
    _scorer: Scorer | None = None

    def engine(self) -> Engine:
        """The engine for the weights as they are now."""
        raise NotImplementedError

    def rank(
        self,
        conversation: Conversation,
        replies: Candidates,
        top_k: int | None = None,
        *,
        where: Where | None = None,
        prefix: str | None = None,
        min_score: float | None = None,
        diverse: bool = False,
    ) -> list[Hit]:
        """The replies, best first, as `{"corpus_id", "score", "text"}` with any fields of your own.

        Args:
            conversation: A list of `{"role", "content"}` messages, or a string for one user turn.
            replies: Strings, dicts with `text`, or a bank from `index`. Titles and examples count only in a bank.
            top_k: How many to return. Without it, every reply is scored. With it, a large bank is shortlisted.
            where: For each field, the value that it must have, or a list of those that it may have.
            prefix: How the text must begin, in any letter case.
            min_score: The lowest score to return.
            diverse: Moves near copies of a better reply below the best few that differ.
        """
        return self._hits([conversation], replies, Choice(top_k, where, prefix, min_score, diverse))[0]

    def rank_batch(
        self,
        conversations: Iterable[Conversation],
        replies: Candidates | Sequence[Candidates],
        top_k: int | None = None,
        **options: Any,
    ) -> list[list[Hit]]:
        """`rank`, with its `options`, for many. `replies` is one list or bank for all, or a list with one for each."""
        if isinstance(conversations, str | Mapping):
            raise ValueError("rank_batch takes a list of conversations; use rank for one")
        conversations, choice = list(conversations), Choice(top_k, **options)
        given: Any = replies if isinstance(replies, ReplyBank) else as_replies(replies)  # type: ignore[arg-type]
        if isinstance(given, ReplyBank) or not given or isinstance(given[0], str | Mapping):
            return self._hits(conversations, given, choice)
        if len(given) != len(conversations):
            raise ValueError(f"got {len(conversations)} conversations but {len(given)} lists of replies")
        if choice.where or choice.prefix or any(isinstance(candidates, ReplyBank) for candidates in given):
            return [self._hits([one], own, choice)[0] for one, own in zip(conversations, given, strict=True)]
        lists = [as_replies(candidates) for candidates in given]
        logits = self._own_logits(list(map(self._window, conversations)), lists)
        return [choice.hits(own, None, row, self.scores) for own, row in zip(lists, logits, strict=True)]

    def logits_batch(
        self, conversations: Sequence[Conversation], replies: Sequence[Sequence[Reply]], top_k: int | None = 10
    ) -> list[np.ndarray]:
        """The logits of each conversation's own replies, in their order. Each distinct reply is encoded once.

        One list that all share is ranked as a bank, with `top_k`. Replies that its shortlist leaves out get -inf.
        """
        windows = list(map(self._window, conversations))
        if len(replies) < 2 or not replies[0] or any(texts is not replies[0] for texts in replies):
            return self._own_logits(windows, replies)
        results = np.full((len(replies), len(replies[0])), -np.inf, np.float32)
        found = self._bank_logits(windows, self.index(replies[0]).contents(self), Choice(top_k))
        for result, (rows, logits) in zip(results, found, strict=True):
            result[slice(None) if rows is None else rows] = logits
        return list(results)

    def index(self, replies: Iterable[Reply]) -> ReplyBank:
        """Encodes replies once, for `rank`, and learns from their `title` and `examples`."""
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
            except KeyError, TypeError:
                raise ValueError("give {keyword: description}, or rows with 'keyword' and 'description'") from None
        with _GLOSSARY_LOCK:
            self.glossary = self.glossary.merged(entries)

    def explain(self, conversation: Conversation, reply: Reply, bank: ReplyBank | None = None) -> dict[str, Any]:
        """Why `reply` got its score: each turn's matching matrix, and what turns, glossary and examples added.

        With a `bank`, the reply is one of the bank's, or its id, and the score is the one that it has there.
        """
        window, contents, row = self._window(conversation), None if bank is None else bank.contents(self), 0
        if contents:
            row = contents.catalogue.row_of((id_of(reply) or reply["text"]) if isinstance(reply, Mapping) else reply)
            reply = contents.replies[row]
        text, size = texts_of([reply])[0], len(contents.replies) if contents else None
        recall = contents.recall if contents else Recall.of_list(self.memory, [reply])

        def to_scores(logits: np.ndarray, turns: Window | None) -> np.ndarray:
            evidence = recall.evidence(turns) if recall and turns else None
            return self.scores(self._adjusted(logits, np.array([row]), size, recall, evidence))

        explanation = explain(self.scorer(), window, self.window([]), text, to_scores)
        if recall:
            (alone,) = self.scorer().against([window], self.tokenize([text]))
            explanation["examples"] = {
                "effect": explanation["score"] - to_scores(alone, None).item(),
                "nearest": nearest_examples(recall.contributions(window, row), contents),
            }
        return explanation

    def odds(self, logits: np.ndarray) -> np.ndarray:
        """a * logit + b in float64."""
        return logits.astype(np.float64) * self.config.score_scale + self.config.score_bias

    def scores(self, logits: np.ndarray) -> np.ndarray:
        """sigmoid(a * logit + b) in float64."""
        return sigmoid(self.odds(logits))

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

    def _hits(self, conversations: Sequence[Conversation], replies: Candidates, choice: Choice) -> list[list[Hit]]:
        windows = [self._window(conversation) for conversation in conversations]
        bank = replies.contents(self) if isinstance(replies, ReplyBank) else None
        candidates = bank.replies if bank else as_replies(replies)
        if not candidates or choice.top_k == 0:
            return [[] for _ in windows]
        found = self._bank_logits(windows, bank, choice) if bank else self._list_logits(windows, candidates, choice)
        return [choice.hits(candidates, rows, logits, self.scores) for rows, logits in found]

    def _own_logits(self, windows: list[Window], lists: Sequence[Sequence[Reply]]) -> list[np.ndarray]:
        found = zip(windows, lists, self.scorer().against_own(windows, list(map(texts_of, lists))), strict=True)
        return [
            self._adjusted(logits, None, None, recall, recall.evidence(window))
            if (recall := Recall.of_list(self.memory, replies))
            else logits
            for window, replies, logits in found
        ]

    def _list_logits(self, windows: list[Window], replies: list[Reply], choice: Choice) -> Iterator[Found]:
        texts, recall, rows = texts_of(replies), Recall.of_list(self.memory, replies), None
        if not isinstance(replies[0], str) and any(
            r.get("examples") is not None for r in replies if not isinstance(r, str)
        ):
            warnings.warn("the examples of a plain list are not used; rank against model.index(replies)", stacklevel=4)
        if (choice.where or choice.prefix) and (
            allowed := Catalogue(replies).allowed(choice.where, choice.prefix)
        ) is not None:
            rows = np.flatnonzero(allowed)
            texts = [texts[row] for row in rows]
        for window, logits in zip(windows, _against(self.scorer(), windows, self.tokenize(texts)), strict=True):
            yield rows, self._adjusted(logits, rows, None, recall, recall.evidence(window)) if recall else logits

    def _bank_logits(self, windows: list[Window], bank: Contents, choice: Choice) -> Iterator[Found]:
        """Only this decides which replies are matched."""
        scorer, size, recall = self.scorer(bank.glossary), len(bank.replies), bank.recall
        allowed, count = (
            bank.catalogue.allowed(choice.where, choice.prefix),
            max(self.config.shortlist, 2 * (choice.top_k or 0)),
        )
        rows, matched = None if allowed is None else np.flatnonzero(allowed), None
        shortlisted = choice.top_k and self.config.shortlist and size > max(LARGE_BANK, count)
        if rows is None:
            matched = None if shortlisted else scorer.against_bank(windows, bank)
        elif size <= LARGE_BANK:
            matched = (logits[rows] for logits in scorer.against_bank(windows, bank))
        elif not shortlisted or len(rows) <= count:
            matched = _against(scorer, windows, bank.tokens.select(rows, bank.index.starts))
        for window in windows:
            evidence = recall.evidence(window) if recall else None
            if matched is None:
                wanted = evidence and Recall.favoured(evidence, allowed)
                rows, logits = scorer.against_shortlist(window, bank, count, allowed, wanted)
            else:
                logits = next(matched)
            yield rows, self._adjusted(logits, rows, size, recall, evidence)

    def _adjusted(
        self,
        logits: np.ndarray,
        rows: np.ndarray | None,
        size: int | None,
        recall: Recall | None,
        evidence: Evidence | None,
    ) -> np.ndarray:
        """The logits whose scores allow for the `size` of a bank and for the examples."""
        scale, bias, usual = self.config.score_scale, self.config.score_bias, self.config.calibration_candidates
        growth = math.log(size / usual) if size and usual else 0.0
        slope, shift = math.exp(-_SIZE_SLOPE * growth), _SIZE_SHIFT * growth
        if recall is None or evidence is None:
            return logits.astype(np.float64) * slope + (bias * (slope - 1) - shift) / scale if growth else logits
        odds = self.odds(logits)
        return (recall.odds(evidence, rows, odds, odds * slope - shift) - bias) / scale

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_packer": None, "_scorer": None}


def _against(scorer: Scorer, windows: list[Window], replies: Tokens) -> Iterator[np.ndarray]:
    return scorer.against(windows, replies) if len(replies.lengths) else (np.empty(0, np.float32) for _ in windows)
