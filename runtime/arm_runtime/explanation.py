"""What `model.explain` returns."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arm_runtime.bank.bank import Contents
from arm_runtime.engine import Encoded
from arm_runtime.scoring import Scorer, Window, roles_of
from arm_runtime.text.conversation import ROLE_NAMES
from arm_runtime.text.tokens import WORD_SHIFT, WORD_START, split_words, word_hash


class _Pair:
    """A conversation and a reply. Leaving something out repeats only the work that it touches."""

    def __init__(self, scorer: Scorer, window: Window, reply: str) -> None:
        self.scorer, self.engine, self.roles = scorer, scorer.engine, roles_of(window)
        self.texts = [scorer.tokenize([text]) for text in (*(text for _, text in window), reply)]
        self.encoded = [self._encode(number) for number in range(len(self.texts))]
        self.matches = [self._match(self.encoded, number) for number in range(len(window))]

    def _encode(self, number: int, without: int | None = None) -> Encoded:
        tokens, role = self.texts[number], self.roles[number : number + 1]
        knowledge = self.scorer.knowledge(tokens, without)
        return self.engine.turns(tokens, knowledge, role) if len(role) else self.engine.replies(tokens, knowledge)

    def _match(self, encoded: list[Encoded], turn: int) -> np.ndarray:
        return self.engine.match(encoded[turn], self.roles[turn : turn + 1], encoded[-1])

    def logit(self, turns: Sequence[int], entry: int | None = None, mentions: Sequence[int] = ()) -> np.ndarray:
        """With only those turns, and without the glossary's `entry`, which the texts at `mentions` hold."""
        encoded = [self._encode(n, entry) if n in mentions else text for n, text in enumerate(self.encoded)]
        same_reply = encoded[-1] is self.encoded[-1]
        matches = [self.matches[n] if same_reply and n not in mentions else self._match(encoded, n) for n in turns]
        query = self.engine.query(np.concatenate([encoded[n].vectors for n in turns]), self.roles[list(turns)])
        return self.engine.logits(np.concatenate(matches), query, encoded[-1].vectors)


def explain(
    scorer: Scorer, window: Window, nothing: Window, reply: str, to_scores: Callable[..., np.ndarray]
) -> dict[str, Any]:
    """An `effect` is the score minus the score without that turn or entry. `nothing` is an empty conversation."""
    pair, glossary, every = _Pair(scorer, window, reply), scorer.glossary, range(len(window))
    full = to_scores(pair.logit(every), window).item()
    reply_words, columns = _words(reply, pair.encoded[-1])
    turns = []
    for number, (role, text) in enumerate(window):
        words, rows = _words(text, pair.encoded[number])
        matrix = scorer.engine.matrix(pair.encoded[number], pair.roles[[number]], pair.encoded[-1])
        others = [other for other in every if other != number]
        without = pair.logit(others) if others else next(scorer.against([nothing], pair.texts[-1]))
        turns.append(
            {
                "role": ROLE_NAMES[role],
                "text": text,
                "words": words,
                "matrix": np.maximum.reduceat(np.maximum.reduceat(matrix, rows, 0), columns, 1).tolist(),
                "effect": full - to_scores(without, [window[other] for other in others] or nothing).item(),
            }
        )
    mentions: dict[int, list[int]] = {}
    for number in (len(window), *every):
        for entry in dict.fromkeys(glossary.find(pair.texts[number]).entries.tolist()):
            mentions.setdefault(entry, []).append(number)
    knowledge = [
        {
            "keyword": glossary.keywords[entry],
            "description": glossary.descriptions[entry],
            "effect": full - to_scores(pair.logit(every, entry, texts), window).item(),
        }
        for entry, texts in mentions.items()
    ]
    return {"score": full, "reply": reply, "reply_words": reply_words, "turns": turns, "knowledge": knowledge}


def nearest_examples(contributions: list[tuple[int | None, float]], bank: Contents | None) -> list[dict[str, Any]]:
    """An `example` is None where it is the model's, which keeps no text."""
    return [
        {
            "example": bank.lessons.items[number].conversation() if bank and number is not None else None,
            "weight": weight,
        }
        for number, weight in contributions
    ]


def _words(text: str, encoded: Encoded) -> tuple[list[str], np.ndarray]:
    """The words that the model read, and the first token of each."""
    spelled = {word_hash(word := spaced.strip()): word for spaced in dict.fromkeys(split_words(text))}
    starts = np.flatnonzero(encoded.codes & WORD_START)
    return [spelled.get(word, "") for word in (encoded.codes[starts] >> WORD_SHIFT).tolist()], starts
