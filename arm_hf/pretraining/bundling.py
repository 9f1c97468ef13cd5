"""Puts a trained model into the package."""

import json
import shutil
from pathlib import Path

from arm_runtime.checkpoint_format import MODELS


def bundle(folder: Path, bundled_name: str) -> None:
    """Copies the model into the package, which has the code already."""
    target = MODELS / bundled_name
    target.mkdir(exist_ok=True)
    for name in ("model.safetensors", "tokenizer_config.json", "glossary.json"):
        shutil.copyfile(folder / name, target / name)
    config, tokenizer = (json.loads((folder / name).read_bytes()) for name in ("config.json", "tokenizer.json"))
    del config["auto_map"]
    (target / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    (target / "tokenizer.json").write_text(json.dumps(tokenizer, ensure_ascii=False, separators=(",", ":")), "utf-8")
