"""Opens an `arm` model without torch."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file

from arm_runtime import checkpoint_format as stored
from arm_runtime.extras import FULL_PACKAGE
from arm_runtime.memory.trained import MEMORY_FILE, Memory
from arm_runtime.onnx_engine import OnnxEngine
from arm_runtime.parallel import usable_threads
from arm_runtime.ranker import Ranker
from arm_runtime.text.backend import read_backend
from arm_runtime.text.glossary import Glossary

_FORMAT_1 = {"match_words": False, "scope_size": 0}  # what a config of that format lacks


class NeedsTorch(ValueError):
    """The model is not one that the graphs can run."""


class _Tokenizer(NamedTuple):
    """What tokenising reads of a transformers tokenizer."""

    backend_tokenizer: Any
    pad_token_id: int | None


class LightModel(Ranker):
    """Ranks as `arm_hf`'s model does. It can't be trained or saved."""

    def __init__(self, config: Any, weights: dict[str, np.ndarray], tokenizer: _Tokenizer, glossary: Glossary) -> None:
        self.config, self.tokenizer, self.glossary, self._weights = config, tokenizer, glossary, weights
        self._engine = OnnxEngine(config, weights, usable_threads())
        self._engine.check(config)

    def engine(self) -> OnnxEngine:
        return self._engine

    def __reduce__(self) -> tuple[Any, ...]:
        return LightModel, (self.config, self._weights, self.tokenizer, self.glossary), {"memory": self.memory}


def load(source: str | os.PathLike | None = None, *, subfolder: str = "", **hub_options: Any) -> LightModel:
    """The default model, or a bundled one by name, or the one in a folder or on the Hub.

    `hub_options`, such as `revision` and `token`, go to `huggingface_hub.hf_hub_download`.
    """
    place = stored.locate(source, subfolder)
    file = partial(_file, place, subfolder, hub_options)
    with stored.reading(place, stored.CONFIG_FILE):
        config = SimpleNamespace(**_FORMAT_1 | json.loads(file(stored.CONFIG_FILE).read_bytes()))
    if not hasattr(config, "format_version"):
        raise ValueError(f"{place}: not an arm_hf model")
    stored.check_version(place, config.format_version)
    if config.model_type != "arm" or config.encoder != "convolution":
        raise NeedsTorch(f"{place}: only the preset `arm` runs without torch; this model needs {FULL_PACKAGE}")
    with stored.reading(place, stored.TOKENIZER_FILE):
        backend = read_backend(file(stored.TOKENIZER_FILE).read_bytes())
        stored.check_vocabulary(backend.get_vocab_size(), config)
        pad = json.loads(file(stored.TOKENIZER_CONFIG_FILE).read_bytes()).get("pad_token")
        tokenizer = _Tokenizer(backend, pad and backend.token_to_id(pad))
    with stored.reading(place, stored.GLOSSARY_FILE):
        glossary = stored.read_glossary(file(stored.GLOSSARY_FILE))
    with stored.reading(place, stored.WEIGHTS_FILE):
        model = LightModel(config, _weights(file), tokenizer, glossary)
    with stored.reading(place, MEMORY_FILE):
        model.memory = Memory.load(file)
    return model


def _file(place: Path | str, subfolder: str, hub_options: dict[str, Any], name: str) -> Path:
    if isinstance(place, Path):
        return (place / subfolder / name).resolve(strict=True)
    from huggingface_hub import hf_hub_download  # slow to import
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        return Path(hf_hub_download(place, name, subfolder=subfolder, **hub_options))
    except RemoteEntryNotFoundError:
        raise FileNotFoundError("the repository has no such file") from None


def _weights(file: Callable[[str], Path]) -> dict[str, np.ndarray]:
    try:
        paths = [file(stored.WEIGHTS_FILE)]
    except FileNotFoundError:
        paths = list(map(file, set(json.loads(file(stored.SHARDS_FILE).read_bytes())["weight_map"].values())))
    return {name: weight for path in paths for name, weight in load_file(path).items()}
