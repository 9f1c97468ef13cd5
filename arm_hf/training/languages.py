"""Logs that are not English: the bundled model keeps its layers, and learns the language's words from an encoder.

A multilingual encoder puts a word near its translations. So a map from its vectors to the model's rows, fitted on
English words, gives other languages' words rows that the model's layers already understand.
"""

import logging
import math
import unicodedata
from collections import Counter
from typing import Any

import torch
from datasets import Dataset
from huggingface_hub import is_offline_mode
from torch import Tensor

from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.training import vocabulary
from arm_hf.training.corpus import common_tokens, grouped_texts, log_idf, sampled_texts
from arm_hf.training.embeddings import Encoder, add_pieces, encode_alone, load_encoder, unit_variance
from arm_hf.training.vocabulary import START

MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_ENGLISH_SHARE = 0.7  # of letters in known words: above 0.9 on English desks, and below 0.4 in Dutch or Spanish
_SAMPLE, _PIECES, _ANCHORS, _SCRIPT_SHARE = 2_000, 10_000, 4_000, 0.05
_UNFAMILIAR_PENALTY, _RARITY_GAP = 4.0, 0.3

logger = logging.getLogger("arm_hf")


def is_english(conversations: Dataset, tokenizer: Any) -> bool:
    """Whether an English model's `tokenizer` knows most of the text as whole words."""
    known, letters = tokenizer.get_vocab(), Counter[bool]()
    for text in sampled_texts(conversations, _SAMPLE):
        for word in _words(text):
            letters[word.isascii() and START + word in known] += len(word)
    return letters[True] >= _ENGLISH_SHARE * letters.total()


def multilingual_encoder() -> Encoder | None:
    """The encoder and its tokenizer; None if they may not be downloaded."""
    logger.info("The logs are not English, so their words' meanings come from %s", MULTILINGUAL_ENCODER)
    try:
        return load_encoder(MULTILINGUAL_ENCODER)
    except OSError as error:
        if not is_offline_mode():
            raise OSError(
                f"could not download {MULTILINGUAL_ENCODER}, which logs that are not English need; "
                f"set HF_HUB_OFFLINE=1 to train a less accurate model without it. {error}"
            ) from error
    logger.warning(
        "HF_HUB_OFFLINE is set and that encoder is not cached. Going on without it: the model will know only the words "
        "that your logs teach it, and will be less accurate"
    )
    return None


def add_language(model: RankerModel, encoder: Any, tokenizer: Any, conversations: Dataset) -> None:
    """Adds the logs' common words and the encoder's pieces of their script. No rare word has a say in which."""
    known = vocabulary.pieces_of(model.tokenizer)
    words = vocabulary.common_words(grouped_texts(conversations))
    sources = _pieces_for(tokenizer, conversations, set(known))
    new = list(dict.fromkeys([*vocabulary.new_pieces(known, words), *sources]))
    table, rarity = model.encoder.table.weight.data, model.matcher.log_idf.data
    english = [n for n in rarity.argsort(stable=True).tolist() if _is_english_word(known[n])][:_ANCHORS]
    add_pieces(model, new, table.new_zeros(len(new), table.shape[1]), conversations)

    # A piece that is far commoner here than in English, such as "die" in German, is another word.
    here, common = log_idf(model, conversations), common_tokens(model, conversations).tolist()
    renewed = [n for n in common if n < len(known) and _words(known[n]) and rarity[n] - here[n] > _RARITY_GAP]
    renewed = [n for n in renewed if known[n] not in vocabulary.BYTES] + list(range(len(known), len(known) + len(new)))
    pieces = known + new

    def vectors(numbers: list[int]) -> Tensor:
        texts = [pieces[n].removeprefix(START) for n in numbers]
        spelled = tokenizer(texts, add_special_tokens=False).input_ids
        entries = [sources.get(pieces[n]) or ids or [0] for n, ids in zip(numbers, spelled, strict=True)]
        found = encode_alone(encoder, tokenizer, entries)
        return found - found.mean(0)  # the mean says which language it is

    if renewed:
        mapped = vectors(renewed) @ _fit(vectors(english), table[english] - table[english].mean(0))
        size = table[english].std(0).square().mean().sqrt()
        model.encoder.table.weight.data[renewed] = unit_variance(mapped) * size + table[english].mean(0)
        model.matcher.log_idf.data[renewed] = here[renewed]


def _fit(vectors: Tensor, rows: Tensor) -> Tensor:
    """The best rotation. Unlike a regression, it keeps apart the words that English has no counterpart for."""
    left, _, right = torch.linalg.svd(vectors.T @ rows, full_matrices=False)
    return left @ right


def _words(text: str) -> list[str]:
    return [word for word in vocabulary.words_of(text.replace(START, " ")) if word[0].isalpha()]


def _is_english_word(piece: str) -> bool:
    return piece.startswith(START) and piece[1:].isascii() and piece[1:].isalpha() and len(piece) > 3


def _script(word: str) -> str:
    return unicodedata.name(word[0], "").partition(" ")[0]


def _triples(word: str) -> list[str]:
    return [word[start : start + 3] for start in range(max(1, len(word) - 2))]


def _pieces_for(tokenizer: Any, conversations: Dataset, known: set[str]) -> dict[str, list[int]]:
    """The encoder's pieces in the logs' scripts, with their ids. Common ones and familiar spellings come first."""
    sample = [(group, _words(" ".join(texts))) for group, texts in grouped_texts(conversations, _SAMPLE)]
    letters = Counter(_script(word) for _, words in sample for word in words for _ in word)
    used = vocabulary.widely_used((group, map(_script, words)) for group, words in sample)
    scripts = {script for script in used if letters[script] >= _SCRIPT_SHARE * letters.total()}
    scripts.update(script for script, _ in letters.most_common(1))
    familiar = vocabulary.widely_used((group, (t for w in words for t in _triples(w))) for group, words in sample)
    found: dict[str, tuple[float, int]] = {}
    for token, piece in enumerate(vocabulary.pieces_of(tokenizer)):
        text = piece.removeprefix(START).lower()
        if text and _script(text) in scripts and vocabulary.is_word(text):
            starts_word = piece.startswith(START) or not vocabulary.is_word(
                text + text
            )  # a Chinese character is a word
            strange = [triple not in familiar for triple in _triples(text)]
            cost = math.log(token + 1) + _UNFAMILIAR_PENALTY * sum(strange) / len(strange)
            found.setdefault(START * starts_word + text, (cost, token))
    return {piece: [found[piece][1]] for piece in sorted(found.keys() - known, key=found.__getitem__)[:_PIECES]}
