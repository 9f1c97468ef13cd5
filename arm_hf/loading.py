"""Opens a model by its name, folder or Hub id."""

import os
from typing import Any

from transformers import PreTrainedConfig

from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.registry import MODELS
from arm_runtime.checkpoint_format import locate, reading

_BY_TYPE = {model.config_class.model_type: model for model in MODELS}


def model_class(source: str | os.PathLike | None, **hub_options: Any) -> type[RankerModel] | None:
    """The class of the checkpoint at `source`; None if it is some other Hugging Face model."""
    place = locate(source, hub_options.get("subfolder", ""))
    with reading(place, "config.json"):
        stored = PreTrainedConfig.get_config_dict(place, **hub_options)[0]
        known = _BY_TYPE.get(stored.get("model_type"))
        return known and _BY_TYPE[known.config_class.from_dict(stored).model_type]  # a migration may change the type


def load(source: str | os.PathLike | None = None, **options: Any) -> RankerModel:
    """The default model, or a bundled one by name, or the one in a folder or on the Hub.

    `options` go to `from_pretrained`.
    """
    known = model_class(source, **options)
    if known is None:
        raise ValueError(f"{source}: not an arm_hf model; train one from it with --model_name_or_path")
    return known.from_pretrained(locate(source, options.get("subfolder", "")), **options)
