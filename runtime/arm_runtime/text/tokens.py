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
LETTER = (
    r"[^\s!-/:-@\[-`{-~"
    "\u00a1-\u00bf\u2000-\u2bff\u3000-\u30ff\u3400-\u9fff\ufe00-\uff20\U0001f000-\U0003ffff"
    "]"
)
WORD = rf"{LETTER}+|\S"
START = "▁"  # marks the piece that begins a word
SHAPES = 8
ID_MASK, SHAPE_SHIFT, WORD_START, WORD_SHIFT = (1 << 20) - 1, 20, 1 << 23, 24

_spaced_words = re.compile(rf" ?(?:{WORD})").findall
_unspaced = re.compile("[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]").search  # Thai, Lao, Tibetan, Burmese, Khmer
# Soft hyphens, zero-width characters and marks of direction, which editors and copying put into words.
_invisible = re.compile("[\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]").sub
_CACHED_WORDS, _CACHED_WORD_LENGTH, _CHARACTERS_PER_TOKEN = 100_000, 40, 32


class Tokens(NamedTuple):
    """Texts laid end to end, without padding."""

    codes: np.ndarray  # (tokens,)
    lengths: np.ndarray  # (texts,), never zero

    @classmethod
    def join(cls, parts: Sequence[Tokens]) -> Tokens:
        return cls(np.concatenate([p.codes for p in parts]), np.concatenate([p.lengths for p in parts]))

    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    def select(self, rows: np.ndarray, starts: np.ndarray | None = None) -> Tokens:
        """The texts at `rows`. Pass `starts` to spare computing them for a large collection."""
        lengths = self.lengths[rows]
        return Tokens(self.codes[spans((self.starts() if starts is None else starts)[rows], lengths)], lengths)

    def split(self, blocks: Iterable[slice]) -> Iterator[Tokens]:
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


def visible(text: str) -> str:
    return text if text.isascii() else _invisible("", text)


def split_words(text: str) -> list[str]:
    """The words of `text`, each with the space before it, if any."""
    return _spaced_words(" " + visible(text))


def word_hash(word: str) -> int:
    folded = normalize("NFKC", word).casefold().encode(errors="replace")
    return int.from_bytes(blake2b(folded, digest_size=5).digest()) >> 1


class TextPacker(dict[str, bytes]):
    """Tokenises word by word, and remembers a bounded number of words: several times faster than whole texts.

    With `match_words`, as in the model's config, unrelated words never look alike for sharing letters or bytes.
    Chinese and Japanese are then matched by characters, and Thai by triples of letters.
    """

    def __init__(self, tokenizer: Any, match_words: bool = False) -> None:
        self.tokenizer, self.backend = tokenizer, tokenizer.backend_tokenizer
        self.blank = array("q", [(tokenizer.pad_token_id or 0) | WORD_START]).tobytes()
        self.match_words = match_words
        self.unknown, self.first_byte = map(self.backend.token_to_id, ("[UNK]", "<0x00>"))
        self._is_plain = False
        if hasattr(self.backend, "model"):  # tokenizers 1 has none, and is quick as it is
            self.backend.no_padding()
            self.backend.no_truncation()
            # Where the tokenizer only lowers a plain word and marks its start, its last step alone is much quicker.
            self._split = self.backend.model.tokenize
            self._is_plain = self.first_byte is not None and all(
                self._ids(probe) == self._plain_ids(probe.strip()) for probe in ("Qz7x", " THE")
            )

    def __reduce__(self) -> tuple[type, tuple[Any, bool]]:
        return TextPacker, (self.tokenizer, self.match_words)

    def _ids(self, spaced: str) -> list[int]:
        return self.backend.encode(spaced.encode(errors="replace").decode(), add_special_tokens=False).ids

    def _plain_ids(self, word: str) -> list[int]:
        return [token.id for token in self._split(START + word.lower())]

    def _foreign(self, word: str, ids: list[int]) -> list[tuple[str, int]]:
        """The tokens of a word beyond ASCII, each with the text that it is matched by.

        A word that the vocabulary can only spell out takes one of the bytes' rows, by its hash; a symbol is unknown.
        In an alphabet without spaces a "word" is a whole phrase, so its parts are matched too.
        """
        spelled = self.first_byte is not None and len(ids) >= max(2, len(word))
        if not spelled:
            in_parts = bool(_unspaced(word))
            return [(self.backend.id_to_token(token) if n and in_parts else word, token) for n, token in enumerate(ids)]
        if len(word) == 1 and not word.isalnum() and self.unknown is not None:
            return [(word, self.unknown)]
        triples = [word[start : start + 3] for start in range(len(word) - 2)] if _unspaced(word) else []
        return [(part, self.first_byte + word_hash(part) % 256) for part in [word, *triples]]

    def __missing__(self, spaced: str) -> bytes:
        word = spaced.lstrip(" ")
        case = 0 if word == word.lower() else 1 if word.istitle() else 2 if word.isupper() else 3
        shape = (case * 2 + (word != spaced)) << SHAPE_SHIFT
        is_ascii = word.isascii()
        ids = self._plain_ids(word) if self._is_plain and is_ascii and word.isalnum() else self._ids(spaced)
        if self.match_words and not is_ascii:
            codes = array("q", [word_hash(text) << WORD_SHIFT | shape | id_ for text, id_ in self._foreign(word, ids)])
        else:
            shared = word_hash(word) << WORD_SHIFT | shape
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
