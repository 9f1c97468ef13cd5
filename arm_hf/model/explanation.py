"""What `model.explain` returns."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from arm_hf.model.network import Network
from arm_hf.model.packed import Packed
from arm_hf.model.scoring import Scorer
from arm_runtime.text.conversation import Turn
from arm_runtime.text.glossary import Glossary
from arm_runtime.text.tokens import WORD_SHIFT, WORD_START, split_words, word_hash


def explain(scorer: Scorer, window: Sequence[Turn], reply: str, to_scores: Callable[..., np.ndarray]) -> dict[str, Any]:
    """An `effect` is the score minus the score without that turn or entry."""
    network, glossary = scorer.network, scorer.glossary
    reply_tokens = network.tokenize([reply])

    def score(scorer: Scorer, turns: Sequence[Turn]) -> float:
        return to_scores(scorer.against([network.window(turns)], scorer.replies(reply_tokens)).cpu().numpy()).item()

    full, encoded_reply = score(scorer, window), next(scorer.replies(reply_tokens))
    reply_words, columns = _words(reply, encoded_reply)
    turns = []
    for number, (role, text) in enumerate(window):
        turn, roles = scorer.turns([(role, text)])
        words, rows = _words(text, turn)
        turns.append(
            {
                "role": ("user", "assistant")[role],
                "text": text,
                "words": words,
                "matrix": _by_word(network.matching_matrix(turn, roles, encoded_reply), rows, columns),
                "effect": full - score(scorer, [*window[:number], *window[number + 1 :]]),
            }
        )
    knowledge = [
        {
            "keyword": keyword,
            "description": glossary.entries[keyword],
            "effect": full - score(Scorer(scorer.weights, Glossary({k: glossary.entries[k] for k in others})), window),
        }
        for keyword, others in _entries_used(network, glossary, [reply, *(text for _, text in window)])
    ]
    return {"score": full, "reply": reply, "reply_words": reply_words, "turns": turns, "knowledge": knowledge}


def _entries_used(network: Network, glossary: Glossary, texts: list[str]) -> list[tuple[str, list[str]]]:
    """Each keyword that the texts mention, with the other ones."""
    if not network.config.use_knowledge:
        return []
    used = [glossary.keywords[row] for row in dict.fromkeys(glossary.find(network.tokenize(texts)).entries.tolist())]
    return [(keyword, [other for other in used if other != keyword]) for keyword in used]


def _words(text: str, encoded: Packed) -> tuple[list[str], np.ndarray]:
    """The words that the model read, and the first token of each."""
    spelled = {word_hash(word := spaced.strip()): word for spaced in dict.fromkeys(split_words(text))}
    codes = encoded.codes.cpu().numpy()
    starts = np.flatnonzero(codes & WORD_START)
    return [spelled.get(word, "") for word in (codes[starts] >> WORD_SHIFT).tolist()], starts


def _by_word(matrix: Tensor, rows: np.ndarray, columns: np.ndarray) -> list[list[float]]:
    return np.maximum.reduceat(np.maximum.reduceat(matrix.cpu().numpy(), rows, 0), columns, 1).tolist()
