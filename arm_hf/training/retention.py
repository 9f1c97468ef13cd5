"""Training a user's model again, on logs that lack some of what it knows, must not make it forget."""

import torch
from torch import Tensor

from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.training.arguments import Options
from arm_hf.training.presets import Preset
from arm_hf.training.start import is_bundled

_RETAINED = 0.65


class Retention:
    """Ends a run between the weights that it started from and those that it learned. That needs no old logs."""

    def __init__(self, model: RankerModel, preset: Preset, options: Options) -> None:
        users_own = model.config.calibration_candidates > 0 and not is_bundled(options.model_name_or_path)
        if options.retain and not users_own:
            raise ValueError("--retain needs --model_name_or_path with a model that you have trained")
        usual = _RETAINED if users_own and preset.inputs != "words" else 0  # the paper's models train as published
        self.model, self.share = model, usual if options.retain is None else options.retain
        self.start: list[Tensor] = [weight.detach().clone() for weight in model.parameters()] if self.share else []

    @torch.no_grad()
    def apply(self) -> None:
        for start, weight in zip(self.start, self.model.parameters(), strict=False):
            weight.lerp_(start.to(weight.device), self.share)
