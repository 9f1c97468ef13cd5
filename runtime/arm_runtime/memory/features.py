"""A conversation as four unit vectors: the meaning and the spelling of its last turn, and of the turns before."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache as once

import numpy as np

from arm_runtime.cache import Cache
from arm_runtime.memory.sentences import SentenceEncoder, fetch, kind_for
from arm_runtime.parallel import parallel_map, usable_threads
from arm_runtime.text.conversation import USER, Turn

WIDTH, UNIT = 384, 400  # a vector is stored as int8, with the length UNIT
_TURNS, _DECAY = 10, 0.75
_ENDS = 1_000  # characters; a longer text keeps this many at each end
_CACHE_BYTES = 32 << 20
_RUN = 64  # examples that one thread reads in a row; those of one chat share their turns
_STOPS = " \n.?!\u3002\uff1f\uff01"
_TELL_LANGUAGE = 20  # texts
_WORD = re.compile(r"[^\s!-/:-@\[-`{-~]+|\?")
_MIX, _SCATTER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


class Features:
    """Without a sentence encoder, meanings are zero."""

    def __init__(self, sentences: SentenceEncoder | None) -> None:
        self.sentences, self.name, self._cache = sentences, sentences.name if sentences else "", Cache(_CACHE_BYTES)

    def __reduce__(self) -> tuple:
        return Features, (self.sentences,)

    def query(self, turns: Sequence[Turn]) -> np.ndarray:
        """(4, WIDTH) in int8. Turns that it has seen cost almost nothing."""
        return self._conversation(turns, self._cache)

    def title(self, text: str) -> np.ndarray:
        """As `query`."""
        return self._title(text, self._cache)

    def examples(self, examples: Iterable[Sequence[Turn] | str]) -> np.ndarray:
        """(examples, 4, WIDTH) in int8, for conversations and, as strings, titles. Keeps none of their words."""
        given, cache = list(examples), Cache(_CACHE_BYTES)
        vectors = np.empty((len(given), 4, WIDTH), np.int8)

        def read(start: int) -> None:
            for row, one in enumerate(given[start : start + _RUN], start):
                vectors[row] = self._title(one, cache) if isinstance(one, str) else self._conversation(one, cache)

        parallel_map(read, range(0, len(given), _RUN), usable_threads())
        return vectors

    def _title(self, text: str, cache: Cache) -> np.ndarray:
        """Its spelling would mislead."""
        vectors = self._conversation([(USER, text)], cache)
        if self.sentences:
            vectors[1] = 0
        return vectors

    def _conversation(self, turns: Sequence[Turn], cache: Cache) -> np.ndarray:
        vectors = np.zeros((4, WIDTH), np.float32)
        for age, (_, text) in enumerate(turns[: -_TURNS - 1 : -1]):
            if age:
                vectors[2:] += _DECAY**age * self._text(text, cache)
            else:
                vectors[:2] = self._text(text, cache)
        return (_unit(vectors) * UNIT).round().clip(-127, 127).astype(np.int8)

    def _text(self, text: str, cache: Cache) -> np.ndarray:
        if len(text) > 2 * _ENDS:
            text = f"{text[:_ENDS]} {text[-_ENDS:]}"
        vectors = cache.get(text)
        if vectors is None and (vectors := self._cache.get(text)) is None:
            clean = text.encode(errors="replace").decode()
            # How a text ends moves its vector, so all end alike. The spelling still tells a question.
            meaning = self.sentences.encode(clean.rstrip(_STOPS) + "?") if self.sentences else np.zeros(WIDTH)
            vectors = _unit(np.array([meaning, spelling(clean)], np.float32))
            cache.put(text, vectors, vectors.nbytes + text.__sizeof__())
        return vectors


def spelling(text: str) -> np.ndarray:
    """A random projection of the set of the text's character 2- to 5-grams."""
    words = " ".join(_WORD.findall(unicodedata.normalize("NFKC", text).casefold())) or text
    letters = np.frombuffer(f" {words} ".encode("utf-32-le", "replace"), np.uint32).astype(np.uint64)
    grams = [letters]
    for start in range(1, 5):
        grams.append(grams[-1][:-1] * _MIX + letters[start:])
    hashes = np.unique(np.concatenate(grams[1:])) * _SCATTER
    hashes = (hashes ^ hashes >> np.uint64(32)) * _MIX
    halves = np.bincount(hashes.view(np.uint16) % (2 * WIDTH), minlength=2 * WIDTH)  # four places for each n-gram
    return halves[:WIDTH] - halves[WIDTH:]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.sqrt((vectors * vectors).sum(1, keepdims=True)) + 1e-9)


def features_for(questions: Sequence[str], replies: Sequence[str]) -> Features:
    """With the encoder for the questions' language. Where they are too few to tell it, the replies count too."""
    return features_of(kind_for(questions if len(questions) >= _TELL_LANGUAGE else [*questions, *replies]))


def features_of(kind: str) -> Features:
    return _shared(fetch(kind))


_shared = once(Features)
