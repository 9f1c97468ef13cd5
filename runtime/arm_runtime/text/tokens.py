"""Texts to packed tokens.

A token is one int64 code: its id, the shape of its word (letter case, a space before it), whether it starts the
word, and a hash of the case-folded word. The hash lets the model and the glossary match whole words, also those that
no vocabulary holds.
"""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

# A word is a run of anything but spaces, punctuation, symbols and scripts written without spaces; each of those
# stands alone. `\w` would cut Indic and Thai words at their vowel signs.
WORD = (
    r"[^\s!-/:-@\[-`{-~"
    "\u00a1-\u00bf\u2000-\u2bff\u3000-\u30ff\u3400-\u9fff\ufe00-\uff20\U0001f000-\U0003ffff"
    r"]+|\S"
)
SHAPES = 8
ID_MASK, SHAPE_SHIFT, WORD_START, WORD_SHIFT = (1 << 20) - 1, 20, 1 << 23, 24

_spaced_words = re.compile(rf" ?(?:{WORD})").findall
_CACHED_WORDS, _CACHED_WORD_LENGTH, _CHARACTERS_PER_TOKEN = 100_000, 40, 32


class Tokens(NamedTuple):
    """Texts laid end to end, without padding."""

    codes: np.ndarray  # (tokens,)
    lengths: np.ndarray  # (texts,), never zero

    @classmethod
    def join(cls, parts: Sequence["Tokens"]) -> "Tokens":
        return cls(np.concatenate([p.codes for p in parts]), np.concatenate([p.lengths for p in parts]))

    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    def select(self, rows: np.ndarray, starts: np.ndarray | None = None) -> "Tokens":
        """The texts at `rows`. Pass `starts` to spare computing them for a large collection."""
        lengths = self.lengths[rows]
        return Tokens(self.codes[spans((self.starts() if starts is None else starts)[rows], lengths)], lengths)

    def split(self, blocks: Iterable[slice]) -> Iterator["Tokens"]:
        """The given consecutive ranges of texts."""
        start = 0
        for block in blocks:
            lengths = self.lengths[block]
            stop = start + int(lengths.sum())
            yield Tokens(self.codes[start:stop], lengths)
            start = stop


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """All positions of the given ranges, in order."""
    offsets = (starts - lengths.cumsum() + lengths).repeat(lengths)
    return offsets + np.arange(len(offsets))


def split_words(text: str) -> list[str]:
    """The words of `text`, each with the space before it, if any."""
    return _spaced_words(" " + text)


def word_hash(word: str) -> int:
    folded = normalize("NFKC", word).casefold().encode(errors="replace")
    return int.from_bytes(blake2b(folded, digest_size=5).digest()) >> 1


class TextPacker(dict[str, bytes]):
    """Tokenises word by word, and remembers a bounded number of words: several times faster than whole texts."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer, self.backend = tokenizer, tokenizer.backend_tokenizer
        self.backend.no_padding()
        self.backend.no_truncation()
        self.blank = array("q", [(tokenizer.pad_token_id or 0) | WORD_START]).tobytes()

    def __missing__(self, spaced: str) -> bytes:
        word = spaced.lstrip(" ")
        case = 0 if word == word.lower() else 1 if word.istitle() else 2 if word.isupper() else 3
        shared = word_hash(word) << WORD_SHIFT | (case * 2 + (word != spaced)) << SHAPE_SHIFT
        ids = self.backend.encode(spaced.encode(errors="replace").decode(), add_special_tokens=False).ids
        codes = array("q", [shared | token for token in ids])
        if codes:
            codes[0] |= WORD_START
        packed = codes.tobytes()
        if len(word) <= _CACHED_WORD_LENGTH:
            if len(self) >= _CACHED_WORDS:
                self.clear()
            self[spaced] = packed
        return packed

    def __call__(self, texts: Sequence[str], limit: int) -> Tokens:
        """A text of more than `limit` tokens keeps its beginning and its end."""
        characters, size, lookup = limit * _CHARACTERS_PER_TOKEN, limit // 2 * 8, self.__getitem__
        packed = []
        for text in texts:
            if len(text) > 2 * characters:
                text = f"{text[:characters]} {text[-characters:]}"
            codes = b"".join(map(lookup, split_words(text))) or self.blank
            packed.append(codes if len(codes) <= 2 * size else codes[:size] + codes[-size:])
        lengths = np.fromiter(map(len, packed), np.int64, len(packed)) >> 3
        return Tokens(np.frombuffer(bytearray().join(packed), np.int64), lengths)
