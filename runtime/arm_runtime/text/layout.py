"""Arrays that depend on the tokens alone, and that a network is given since a graph computes them slowly."""

from typing import NamedTuple

import numpy as np

from arm_runtime.text.tokens import ID_MASK, WORD_SHIFT, Tokens

_LONG_TEXT, _TEXT_END, _MIDDLE_DILUTION = 100, 12, 6  # tokens; tokens at full weight; the divisor far from both ends
_CHUNK = 8
_SLOTS = np.arange(_CHUNK)[:, None]


class Chunks(NamedTuple):
    """Each text as chunks of a few tokens. Gaps repeat the last entry, which changes no maximum."""

    tokens: np.ndarray  # (tokens of a chunk, chunks)
    texts: np.ndarray  # (most chunks of a text, texts)


def owners(lengths: np.ndarray) -> np.ndarray:
    """(tokens,) The text that each token belongs to."""
    return np.arange(len(lengths)).repeat(lengths)


def chunks(lengths: np.ndarray) -> Chunks:
    counts, ends = (lengths + (_CHUNK - 1)) // _CHUNK, lengths.cumsum()
    after = counts.cumsum()
    first = after - counts
    starts = (ends - lengths - first * _CHUNK).repeat(counts) + np.arange(0, after[-1] * _CHUNK, _CHUNK)
    return Chunks(
        np.minimum(starts + _SLOTS, (ends - 1).repeat(counts)),
        np.minimum(first + np.arange(counts.max())[:, None], after - 1),
    )


def dilution(tokens: Tokens) -> np.ndarray:
    """(tokens,) In a long text a mean would drown the question, so repeated tokens and the middle count for less."""
    if len(tokens.codes) <= _LONG_TEXT or tokens.lengths.max() <= _LONG_TEXT:
        return np.ones(len(tokens.codes), np.float32)
    owner = owners(tokens.lengths)
    lengths, places = tokens.lengths[owner], np.arange(len(owner)) - tokens.starts()[owner]
    _, kinds, counts = np.unique(owner * (ID_MASK + 1) + (tokens.codes & ID_MASK), False, True, True)
    inward = (np.minimum(places, lengths - 1 - places) / _TEXT_END).clip(1, _MIDDLE_DILUTION)
    return ((counts[kinds] * inward) ** np.log2(lengths / _LONG_TEXT).clip(0, 1)).astype(np.float32)


def kinds(codes: np.ndarray, whole_words: bool) -> tuple[np.ndarray, np.ndarray]:
    """The distinct words or ids in order, and which of them each token is."""
    return np.unique(_identity(codes, whole_words), return_inverse=True)


def identities(
    turn_codes: np.ndarray, reply_kinds: tuple[np.ndarray, np.ndarray], whole_words: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Numbers the tokens of both sides so that equal ones share a number, which is at most the count of turn tokens.

    A reply's token that no turn holds is 0, and a turn's token that no reply holds is not.
    """
    (known, reply_kind), asked = reply_kinds, _identity(turn_codes, whole_words)
    turn_kind = known.searchsorted(asked)
    turn_kind[known.take(turn_kind, mode="clip") != asked] = len(known)
    numbers = np.zeros(len(known) + 1, np.int64)
    numbers[turn_kind] = np.arange(1, len(asked) + 1)
    return numbers[turn_kind], numbers[reply_kind]


def _identity(codes: np.ndarray, whole_words: bool) -> np.ndarray:
    return codes >> WORD_SHIFT if whole_words else codes & ID_MASK
