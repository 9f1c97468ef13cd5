"""Which fields of a config `--config` may set, and to what."""

import math
from dataclasses import fields
from typing import Any

from transformers import PreTrainedConfig

from arm_hf.evaluation.examples import LONGEST_CONTEXT

_DERIVED = {"format_version", "vocab_size", "score_scale", "score_bias", "calibration_candidates"}


def check_settings(config_class: type[PreTrainedConfig], settings: dict[str, Any]) -> None:
    """A config takes any keyword and keeps it, so a mistyped one would change nothing."""
    closed = _DERIVED | {field.name for field in fields(PreTrainedConfig)}
    opened = [field for field in fields(config_class) if field.name not in closed]
    defaults = {field.name: field.default for field in opened if isinstance(field.default, int | float)}
    for name, value in settings.items():
        if name not in defaults:
            raise ValueError(f"--config {name}: no such setting; choose from {', '.join(defaults)}")
        if isinstance(defaults[name], bool):
            fits, wanted = isinstance(value, bool), "true or false"
        elif isinstance(defaults[name], float):
            limit = 1 if name == "dropout" else math.inf
            fits, wanted = type(value) in (int, float) and 0 <= value < limit, f"a number from 0 to below {limit}"
        else:
            least = 2 if name == "max_tokens" else int(name != "shortlist" and defaults[name] > 0)
            fits, wanted = type(value) is int and value >= least, f"a whole number, at least {least}"
        if not fits:
            raise ValueError(f"--config {name}: must be {wanted}, not {value}")
    if settings.get("max_turns", 0) > LONGEST_CONTEXT:
        raise ValueError(f"--config max_turns: training reads at most {LONGEST_CONTEXT} turns")
