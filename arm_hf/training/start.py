"""The model that a training run starts from."""

from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import PreTrainedTokenizerFast

from arm_hf.loading import load, model_class
from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.training.corpus import log_idf
from arm_hf.training.embeddings import (
    Encoder,
    from_distilled_table,
    from_word2vec,
    grow_vocabulary,
    load_encoder,
    new_model,
)
from arm_hf.training.languages import add_language, is_english, multilingual_encoder
from arm_hf.training.presets import PRESETS, Preset
from arm_hf.training.settings import check_settings
from arm_runtime.checkpoint_format import MODELS, locate
from arm_runtime.text.glossary import Glossary

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def preset_name(given: str | None, source: str | None) -> str:
    """The preset to train by: that of the model in `source`, if it is one of ours, unless `given` fits it too."""
    if given is not None and given not in PRESETS:
        raise ValueError(f"unknown preset {given!r}; choose from {', '.join(PRESETS)}")
    if source is None or not model_class(source):
        return given or "arm"
    model = load(source)
    fitting = [
        name
        for name, preset in PRESETS.items()
        if type(model) is preset.model_class
        and all(getattr(model.config, k) == v for k, v in preset.config.items() if isinstance(v, str | bool))
    ]
    own = fitting[-1]  # later presets are variants of earlier ones
    if given is not None and (given not in fitting or PRESETS[given].inputs != PRESETS[own].inputs):
        raise ValueError(f"{source}: is a model of the preset {own}, not {given}; leave out --preset")
    return given or own


def starting_model(preset: Preset, source: str | None, conversations: Dataset, settings: dict[str, Any]) -> RankerModel:
    """`source` is a checkpoint to go on from, or a Hugging Face encoder to build on. `settings` override the config."""
    check_settings(preset.model_class.config_class, settings)
    model = _built(
        preset, source, conversations, ({"max_turns": preset.max_turns} if preset.max_turns else {}) | settings
    )
    for name, value in settings.items():
        if getattr(model.config, name) != value:
            raise ValueError(f"--config {name}: this model's is always {getattr(model.config, name)}")
    return model


def _built(preset: Preset, source: str | None, conversations: Dataset, settings: dict[str, Any]) -> RankerModel:
    if source is not None and model_class(source):
        model = load(source)
        return _continued(
            model, _encoder_for(conversations, model) if is_bundled(source) else None, conversations, settings
        )
    if preset.inputs == "words":
        if source is not None:
            raise ValueError(f"{source}: this preset trains word2vec on your data, and can't start from an encoder")
        return from_word2vec(preset, conversations, preset.config | settings)
    encoder = None
    if source is None:
        bundled = load()
        encoder = _encoder_for(conversations, bundled)
        if preset.inputs == "pieces":
            bundled.glossary = Glossary({})
            return _continued(bundled, encoder, conversations, settings)
    settings = {"match_words": True, **preset.config, **settings}
    build = _over_backbone if preset.inputs == "backbone" else from_distilled_table
    model = build(preset, *(encoder or load_encoder(source or ENCODER)), conversations, settings)
    model.matcher.log_idf.data = log_idf(model, conversations)
    return model


def is_bundled(source: str | None) -> bool:
    return Path(locate(source)).parent == MODELS


def _encoder_for(conversations: Dataset, bundled: RankerModel) -> Encoder | None:
    return None if is_english(conversations, bundled.tokenizer) else multilingual_encoder()


def _continued(
    model: RankerModel, encoder: Encoder | None, conversations: Dataset, settings: dict[str, Any]
) -> RankerModel:
    if settings:
        changed = type(model)(type(model.config).from_dict({**model.config.to_dict(), **settings}))
        shapes = {name: weight.shape for name, weight in changed.state_dict().items()}
        changed.load_state_dict({k: w for k, w in model.state_dict().items() if shapes.get(k) == w.shape}, strict=False)
        changed.tokenizer, changed.glossary, changed.memory = model.tokenizer, model.glossary, model.memory
        model = changed
    model.card = None
    if encoder:
        add_language(model, *encoder, conversations)
    elif getattr(model.config, "encoder", None) == "convolution":
        grow_vocabulary(model, conversations)
    return model


def _over_backbone(preset: Preset, encoder: Any, tokenizer: Any, _: Dataset, settings: dict[str, Any]) -> RankerModel:
    if encoder.config.is_encoder_decoder:
        raise ValueError(f"{encoder.name_or_path}: an encoder is needed, not an encoder-decoder")
    framed, bare = tokenizer("a").input_ids, tokenizer("a", add_special_tokens=False).input_ids
    at = framed.index(bare[0])
    encoder.config.name_or_path = ""  # it may be a local path
    width = encoder.config.hidden_size
    derived = {
        "backbone_config": encoder.config.to_dict() | {"attention_probs_dropout_prob": 0.0},  # slow on a CPU
        "hidden_size": width,
        "head_size": min(64, width // settings["num_heads"]),
        "prefix_ids": framed[:at],
        "suffix_ids": framed[at + len(bare) :],
        "max_tokens": min(1024, getattr(encoder.config, "max_position_embeddings", 1028) - 4),
    }
    plain = PreTrainedTokenizerFast(tokenizer_object=tokenizer.backend_tokenizer, **tokenizer.special_tokens_map)
    model = new_model(preset, plain, derived | settings)
    model.encoder.backbone.model.load_state_dict(encoder.state_dict())
    return model
