"""A model's table of token vectors: grown, distilled from an encoder, or learned by word2vec."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from arm_hf.baselines.modeling_arc_ii import ArcIIModel
from arm_hf.baselines.modeling_drmm import DrmmModel
from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.training import vocabulary
from arm_hf.training.arguments import has_bfloat16
from arm_hf.training.corpus import grouped_texts, log_idf, sampled_texts
from arm_hf.training.presets import Preset
from arm_hf.training.word2vec import skip_gram
from arm_runtime.text.tokens import ID_MASK, TextPacker

_ENCODER_PIECES = 27_000  # an encoder's commonest pieces come first; with these a model fits in 20 MB
_WORD2VEC_TOKENS = 50  # of each text, whatever a preset reads
_MIN_SPREAD = 0.1

logger = logging.getLogger("arm_hf")

Encoder = tuple[Any, Any]  # a Hugging Face model and its tokenizer


def load_encoder(source: str) -> Encoder:
    return AutoModel.from_pretrained(source, dtype=torch.float32).eval(), AutoTokenizer.from_pretrained(source)


def new_model(preset: Preset, tokenizer: Any, settings: dict[str, Any]) -> RankerModel:
    model = preset.model_class(preset.model_class.config_class(vocab_size=len(tokenizer), **settings))
    model.tokenizer = tokenizer
    return model


def grow_vocabulary(model: RankerModel, conversations: Dataset) -> None:
    """A new word starts as the mean of the pieces that it used to be split into."""
    known = vocabulary.pieces_of(model.tokenizer)
    new = vocabulary.new_pieces(known, vocabulary.common_words(grouped_texts(conversations)))
    if not new:
        return
    splitter, table = model.tokenizer.backend_tokenizer.model, model.encoder.table
    parts = [[token.id for token in splitter.tokenize(piece)] for piece in new]
    means = torch.stack([table.weight.data[ids].mean(0) for ids in parts])
    # Anagrams, and letters that share their bytes, would otherwise start as near twins.
    add_pieces(model, new, unit_variance(unit_variance(means) + 0.5 * torch.randn_like(means)), conversations)


def add_pieces(model: RankerModel, new: list[str], rows: Tensor, conversations: Dataset) -> None:
    known, table, idf = vocabulary.pieces_of(model.tokenizer), model.encoder.table, model.matcher.log_idf.data
    model.encoder.table = nn.Embedding.from_pretrained(torch.cat([table.weight.data, rows]), freeze=False)
    model.tokenizer = vocabulary.piece_tokenizer(known + new)
    model.config.vocab_size = len(known) + len(new)
    model.matcher.log_idf = nn.Parameter(torch.cat([idf, log_idf(model, conversations)[len(known) :]]))
    logger.info("Added %d words and pieces to the vocabulary", len(new))


def unit_variance(rows: Tensor) -> Tensor:
    return nn.functional.normalize(rows) * rows.shape[1] ** 0.5


def from_distilled_table(
    preset: Preset, encoder: Any, tokenizer: Any, conversations: Dataset, settings: dict[str, Any]
) -> RankerModel:
    """Each of the encoder's pieces and each common word goes through the encoder alone."""
    sources: dict[str, list[int]] = {}
    for token in sorted(set(range(min(len(tokenizer), 2 * _ENCODER_PIECES))) - set(tokenizer.all_special_ids)):
        text = tokenizer.decode([token]).strip().lower().removeprefix("##")
        if vocabulary.is_word(text) and (token < _ENCODER_PIECES or len(text) == 1):
            starts_word = tokenizer(f" {text}", add_special_tokens=False).input_ids == [token]
            sources.setdefault(vocabulary.START * starts_word + text, [token])
    special = [vocabulary.PAD, vocabulary.UNKNOWN, vocabulary.START, *vocabulary.BYTES]
    for piece in vocabulary.new_pieces([*special, *sources], vocabulary.common_words(grouped_texts(conversations))):
        sources[piece] = tokenizer(piece.replace(vocabulary.START, " "), add_special_tokens=False).input_ids or [0]
    model = new_model(preset, vocabulary.piece_tokenizer([*special, *sources]), settings)
    vectors = encode_alone(encoder, tokenizer, list(sources.values()))
    width = model.config.hidden_size
    vectors = nn.functional.pad(vectors - vectors.mean(0), (0, max(0, width - vectors.shape[1])))
    # The principal components, turned at random so that every head gets an equal share of the variance.
    basis = torch.linalg.eigh(vectors.T @ vectors)[1][:, -width:] @ nn.init.orthogonal_(torch.empty(width, width))
    model.encoder.table.weight.data[len(special) :] = unit_variance(vectors @ basis)
    return model


@torch.no_grad()
def encode_alone(encoder: Any, tokenizer: Any, entries: Sequence[list[int]]) -> Tensor:
    empty = tokenizer("").input_ids
    vectors = torch.empty(len(entries), encoder.config.hidden_size)
    sizes = torch.tensor([len(ids) for ids in entries])
    for size in sizes.unique():
        for rows in (sizes == size).nonzero()[:, 0].split(512):
            ids = torch.tensor([empty[:1] + entries[row] + empty[1:] for row in rows])
            with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16(use_cpu=True)):
                vectors[rows] = encoder(ids)[0].float().mean(1)
    return nn.functional.normalize(vectors)


def from_word2vec(preset: Preset, conversations: Dataset, settings: dict[str, Any]) -> RankerModel:
    model = new_model(
        preset, vocabulary.word_tokenizer(vocabulary.common_words(grouped_texts(conversations))), settings
    )
    tokens = TextPacker(model.tokenizer)(sampled_texts(conversations), _WORD2VEC_TOKENS)
    table = model.get_input_embeddings().weight.data.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
    seen = torch.from_numpy(np.unique(tokens.codes & ID_MASK))
    vectors = skip_gram(tokens, *table.shape)[seen]
    vectors -= vectors.mean(0)
    # On little text they stay so short that a recurrent layer's biases drown them.
    table[seen] = vectors * (_MIN_SPREAD / vectors.std().clamp(1e-6, _MIN_SPREAD))
    if isinstance(model, DrmmModel):
        model.log_idf = log_idf(model, conversations)
        model.log_idf[model.tokenizer.unk_token_id] = model.log_idf.max()  # unknown words are the rarest
    elif isinstance(model, ArcIIModel):
        model.start_as_matcher()
    return model
