"""The batch size, learning rate and number of steps that suit the data."""

import math

import numpy as np
from transformers import TrainingArguments

from arm_hf.training.presets import Preset

UNSET, UNSET_STEPS = 0, 0.999  # `TrainingArguments` refuses 0 steps between evaluations
_MAX_EVALUATIONS = 8


def fill_schedule(args: TrainingArguments, preset: Preset, rows: int) -> None:
    """Sets what depends on the data, where no flag has."""
    args.learning_rate = preset.learning_rate if args.learning_rate is None else args.learning_rate
    args.per_device_train_batch_size = args.per_device_train_batch_size or preset.batch_size
    per_epoch = math.ceil(rows / (args.train_batch_size * args.world_size * args.gradient_accumulation_steps))
    if not args.num_train_epochs:
        args.num_train_epochs = int(np.clip(round(preset.steps / per_epoch), *preset.epochs))
    steps = args.max_steps if args.max_steps > 0 else math.ceil(per_epoch * args.num_train_epochs)
    if args.eval_steps == UNSET_STEPS:
        args.eval_steps = args.save_steps = math.ceil(steps / np.clip(steps // 100, 4, _MAX_EVALUATIONS))
