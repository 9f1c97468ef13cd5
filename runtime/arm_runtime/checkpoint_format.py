"""Where a model lies, and what its folder holds."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from arm_runtime.storage import finish_save
from arm_runtime.text.glossary import Glossary

FORMAT_VERSION = 2
CONFIG_FILE, WEIGHTS_FILE, GLOSSARY_FILE, CARD_FILE = "config.json", "model.safetensors", "glossary.json", "README.md"
TOKENIZER_FILE, TOKENIZER_CONFIG_FILE = "tokenizer.json", "tokenizer_config.json"
SHARDS_FILE = f"{WEIGHTS_FILE}.index.json"
MODELS = Path(__file__).with_name("models")
BUNDLED = MODELS / "arm-base"  # the default


def locate(source: str | os.PathLike | None, subfolder: str = "") -> Path | str:
    """A folder with a finished model, or a Hub id. A local folder goes before a bundled model of its name."""
    if source is None:
        return BUNDLED
    if Path(source).is_dir():
        finish_save(folder := Path(source, subfolder))
        if not (folder / CONFIG_FILE).is_file():
            raise ValueError(f"{folder}: holds no finished model ({CONFIG_FILE} is missing)")
        return Path(source)
    if str(source) in (bundled := sorted(path.name for path in MODELS.iterdir())):
        return MODELS / source
    from huggingface_hub.utils import HFValidationError, validate_repo_id  # slow to import

    try:
        validate_repo_id(str(source))
    except HFValidationError:
        raise ValueError(f"{source}: no such folder") from None
    if "/" not in str(source):
        raise ValueError(f"{source}: no such folder; give one, {', '.join(bundled)}, or a Hub id (owner/name)")
    return str(source)


def check_version(source: object, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(f"{source}: saved by a newer arm_hf (format {version}); upgrade")


def check_vocabulary(tokens: int, config: Any) -> None:
    if tokens != config.vocab_size:
        raise ValueError(f"it has {tokens} tokens, the weights {config.vocab_size}")


def read_glossary(path: str | Path) -> Glossary:
    return Glossary({}).merged(json.loads(Path(path).read_bytes()))


@contextmanager
def reading(source: object, name: str) -> Iterator[None]:
    """Names the file that failed."""
    try:
        yield
    except (AttributeError, FileNotFoundError, KeyError, SafetensorError, TypeError, ValueError) as error:
        raise ValueError(f"{source}: {name} is missing, damaged or not this model's ({error})") from None
