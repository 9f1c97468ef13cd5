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

from arm_runtime.text.tokens import START, WORD, visible

MIN_CONVERSATIONS = 10
MAX_NEW_WORDS = 8_000
PAD, UNKNOWN = "[PAD]", "[UNK]"
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


_words = re.compile(WORD).findall
_ADDRESS = re.compile(r"@|://|\w\.[^\W\d_]{2}|\w:\d+/|\d\.\d+\.\d+\.\d")  # a host needs no scheme
_LONG_NUMBER = re.compile(r"\d(?:[ ()./-]{0,2}\d){5,}")  # also when written in groups, as telephone numbers are
_NUMBER = re.compile(r"\d{4}")


def without_identifiers(text: str) -> str:
    """Drops addresses and long numbers, which stay personal however often they are used."""
    return _LONG_NUMBER.sub(" ", " ".join(filterfalse(_ADDRESS.search, normalize("NFKC", visible(text)).split())))


def words_of(text: str) -> list[str]:
    return _words(without_identifiers(text).lower())


def widely_used[T](conversations: Iterable[tuple[str, Iterable[T]]]) -> Counter[T]:
    """The items that enough groups use, each with its number of conversations, from `(group, items)` pairs.

    Conversations of one group, such as the answers to one question, count as one group.
    """
    groups: dict[T, set[str]] = {}
    counts: Counter[T] = Counter()
    for group, items in conversations:
        for item in set(items):
            counts[item] += 1
            if len(seen := groups.setdefault(item, set())) < MIN_CONVERSATIONS:
                seen.add(group)
    return Counter({item: counts[item] for item, seen in groups.items() if len(seen) >= MIN_CONVERSATIONS})


def common_words(conversations: Iterable[tuple[str, Iterable[str]]]) -> list[str]:
    """The words that may join a vocabulary, commonest first, from `(group, texts)` pairs."""
    counts = widely_used((group, words_of(" ".join(texts))) for group, texts in conversations)
    return sorted((w for w in counts if len(w) <= 24 and not _NUMBER.search(w)), key=lambda w: (-counts[w], w))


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
