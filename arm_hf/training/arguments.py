"""A run's flags: its own, and those of `TrainingArguments`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import HfArgumentParser, TrainingArguments

from arm_hf.training.batches import TRAINING_TOKENS
from arm_hf.training.schedule import UNSET, UNSET_STEPS


@dataclass
class Options:
    """The flags of `arm-hf train` that are not `TrainingArguments`."""

    train_file: str
    output_dir: str
    validation_file: str | None = None
    answers_file: str | None = None
    replies_file: str | None = None
    knowledge_file: str | None = None
    preset: str = "arm"
    model_name_or_path: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    mapping: dict[str, str] = field(default_factory=dict)
    training_tokens: int = TRAINING_TOKENS
    overwrite_output_dir: bool = False


def training_arguments(folder: str, flags: Sequence[str]) -> TrainingArguments:
    parser = HfArgumentParser(TrainingArguments, prog="arm-hf train", usage="arm-hf train --help")
    parser.set_defaults(
        output_dir=folder,
        learning_rate=None,  # this and all that is `UNSET` depends on the data
        per_device_train_batch_size=UNSET,
        num_train_epochs=UNSET,
        warmup_steps=0.04,
        weight_decay=0.01,
        max_grad_norm=0,
        use_cpu=not torch.cuda.is_available(),
        bf16=None,
        eval_strategy="steps",
        eval_steps=UNSET_STEPS,
        save_steps=UNSET_STEPS,
        save_total_limit=2,
        metric_for_best_model="mrr",
        logging_steps=100,
        report_to="none",
        remove_unused_columns=False,
        ddp_find_unused_parameters=True,  # a batch may mention no keyword
        dataloader_pin_memory=False,
    )
    given = vars(parser.parse_args(flags))
    if given["bf16"] is None:
        given["bf16"] = not given["fp16"] and has_bfloat16(given["use_cpu"])
    if given["eval_steps"] == UNSET_STEPS and given["save_steps"] != UNSET_STEPS:
        given["eval_steps"] = given["save_steps"]
    elif given["save_steps"] == UNSET_STEPS:
        given["save_steps"] = given["eval_steps"]
    if given["eval_strategy"] == "epoch" or given["save_strategy"] == "epoch":
        given.update({name: "epoch" for name in ("eval_strategy", "save_strategy") if given[name] == "steps"})
    given["load_best_model_at_end"] = given["eval_strategy"] == given["save_strategy"] != "no"
    given["push_to_hub"] = False  # `Trainer` would upload checkpoints and a pickle
    fields = TrainingArguments.__dataclass_fields__
    return TrainingArguments(**{name: value for name, value in given.items() if name in fields})


def has_bfloat16(use_cpu: bool) -> bool:
    if not use_cpu:
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
