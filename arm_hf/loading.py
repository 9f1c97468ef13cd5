"""Opens a model by its folder or Hub id."""

import os
from pathlib import Path
from typing import Any

from huggingface_hub.utils import HFValidationError, validate_repo_id
from transformers import PreTrainedConfig

import arm_runtime
from arm_hf.model.ranker import Ranker
from arm_hf.registry import MODELS
from arm_runtime.storage import finish_save

BUNDLED = Path(arm_runtime.__file__).with_name("models") / "arm-ubuntu"


def model_class(source: str | os.PathLike, **hub_options: Any) -> type[Ranker] | None:
    """The class of the checkpoint at `source`; None if it is some other Hugging Face model."""
    if Path(source).is_dir():
        finish_save(Path(source))
        if not Path(source, "config.json").is_file():
            raise ValueError(f"{source}: holds no finished model (config.json is missing)")
    else:
        try:
            validate_repo_id(str(source))
        except HFValidationError:
            raise ValueError(f"{source}: no such folder") from None
        if "/" not in str(source):
            raise ValueError(f"{source}: no such folder; a Hub id has the form owner/name")
    try:
        model_type = PreTrainedConfig.get_config_dict(source, **hub_options)[0].get("model_type")
    except (AttributeError, TypeError):
        raise ValueError(f"{source}: config.json is not a model's config") from None
    return next((known for known in MODELS if known.config_class.model_type == model_type), None)


def load(source: str | os.PathLike | None = None, **options: Any) -> Ranker:
    """The bundled `arm-ubuntu`, or the model in a folder or on the Hub. `options` go to `from_pretrained`."""
    source = BUNDLED if source is None else source
    known = model_class(source, **options)
    if known is None:
        raise ValueError(f"{source}: not an arm_hf model; train one from it with --model_name_or_path")
    return known.from_pretrained(source, **options)
