"""Which words and word pieces a model knows.

Logs hold personal data and models get shared, so a word joins a vocabulary only if many separate conversations use
it, and never from an address or a long number.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import filterfalse
from typing import Any
from unicodedata import normalize

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from arm_runtime.text.tokens import WORD

MIN_CONVERSATIONS = 10
MAX_NEW_WORDS = 8_000
PAD, UNKNOWN, START = "[PAD]", "[UNK]", "▁"
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]

_words = re.compile(WORD).findall
_ADDRESS = re.compile(r"@|://|^www\.")
_LONG_NUMBER = re.compile(r"\d(?:[ ()./-]{0,2}\d){5,}")  # also when written in groups, as telephone numbers are
_NUMBER = re.compile(r"\d{4}")


def common_words(conversations: Iterable[tuple[str, Iterable[str]]]) -> list[str]:
    """The words that may join a vocabulary, commonest first, from `(group, texts)` pairs.

    Conversations of one group, such as the answers to one question, count once.
    """
    groups: dict[str, set[int]] = {}
    counts: Counter[str] = Counter()
    for group, texts in conversations:
        chunks = normalize("NFKC", " ".join(texts)).lower().split()
        words = set(_words(_LONG_NUMBER.sub(" ", " ".join(filterfalse(_ADDRESS.search, chunks)))))
        counts.update(words)
        key = hash(group)
        for word in words:
            if len(seen := groups.setdefault(word, set())) < MIN_CONVERSATIONS:
                seen.add(key)
    common = (w for w, seen in groups.items() if len(seen) >= MIN_CONVERSATIONS and len(w) <= 24)
    return sorted((word for word in common if not _NUMBER.search(word)), key=lambda word: (-counts[word], word))


def word_tokenizer(words: Sequence[str]) -> PreTrainedTokenizerFast:
    """Whole words, as in the paper."""
    vocabulary = {word: index for index, word in enumerate([PAD, UNKNOWN, *words])}
    return _wrap(Tokenizer(models.WordLevel(vocabulary, unk_token=UNKNOWN)))


def piece_tokenizer(pieces: Sequence[str]) -> PreTrainedTokenizerFast:
    """Splits a word into the fewest pieces, the earlier ones by preference. Unknown characters become their bytes."""
    scored = [(piece, round(-10 - 0.2 * math.log(rank), 2)) for rank, piece in enumerate(pieces, 1)]
    backend = Tokenizer(models.Unigram(scored, unk_id=pieces.index(UNKNOWN), byte_fallback=True))
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace(START)])
    return _wrap(backend, pre_tokenizers.Metaspace(START))


def pieces_of(tokenizer: Any) -> list[str]:
    """The pieces of a tokenizer in the order of their ids."""
    return tokenizer.convert_ids_to_tokens(range(len(tokenizer)))


def is_word(text: str) -> bool:
    return _words(text) == [text] and START not in text


def new_pieces(known: Sequence[str], words: Sequence[str]) -> list[str]:
    """The pieces to add so that common `words`, and the letters of their scripts, are one token each."""
    letters = sorted({letter for word in words for letter in word})
    wanted = dict.fromkeys([*letters, *(START + word for word in words)])
    present = set(known)
    return [piece for piece in wanted if piece not in present][:MAX_NEW_WORDS]


def _wrap(backend: Tokenizer, *more: Any) -> PreTrainedTokenizerFast:
    backend.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(WORD), "removed", invert=True), *more])
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token=PAD, unk_token=UNKNOWN)
