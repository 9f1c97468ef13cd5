"""One training run, from files to a finished model."""

import hashlib
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import broadcast_object_list
from datasets import Dataset
from transformers import HfArgumentParser, TrainerCallback, TrainingArguments, set_seed

from arm_hf.data.conversations import load_conversations
from arm_hf.data.knowledge import load_knowledge
from arm_hf.evaluation.examples import Example, build_examples, match_approved, required_replies
from arm_hf.evaluation.measure import summarise
from arm_hf.model.ranker import Ranker
from arm_hf.training import output_dir
from arm_hf.training.batches import TRAINING_TOKENS, Collator, Rows, Teacher
from arm_hf.training.calibration import calibrate
from arm_hf.training.card import Facts, model_card
from arm_hf.training.presets import PRESETS, Preset
from arm_hf.training.start import starting_model
from arm_hf.training.trainer import RankingTrainer
from arm_runtime.bank.bank import texts_of

VALIDATION_EXAMPLES = 2_000
_HELD_OUT_SHARE, _MAX_EVALUATIONS = 0.1, 8
_UNSET, _UNSET_STEPS = 0, 0.999  # `TrainingArguments` refuses 0 steps between evaluations

logger = logging.getLogger("arm_hf")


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


def train(
    options: Options,
    flags: Sequence[str] = (),
    teacher: Teacher | None = None,
    callbacks: Sequence[TrainerCallback] = (),
) -> tuple[Ranker, dict[str, Any]]:
    """Trains, calibrates and saves. `flags` are those of `TrainingArguments`. Returns the model and its figures."""
    if options.preset not in PRESETS:
        raise ValueError(f"unknown preset {options.preset!r}; choose from {', '.join(PRESETS)}")
    if not 2 <= options.training_tokens <= 1024:
        raise ValueError("--training_tokens must be between 2 and 1024")
    preset, folder = PRESETS[options.preset], Path(options.output_dir)
    args = _arguments(options.output_dir, flags)
    output_dir.check_free(folder, options.overwrite_output_dir)
    with args.main_process_first(desc="reading"):
        knowledge = load_knowledge(options.knowledge_file) if options.knowledge_file else None
        rows, examples = _read_data(options)
    preset = replace(preset, **preset.canned) if rows.canned else preset
    _fill_schedule(args, preset, len(rows))
    checkpoint = _begin(options, args, rows, examples, knowledge)

    set_seed(args.seed)
    settings = ({"max_turns": preset.max_turns} if preset.max_turns else {}) | options.config
    model = starting_model(preset, options.model_name_or_path, rows.conversations, settings)
    if knowledge is not None and model.config.use_knowledge:
        model.add_knowledge(knowledge)
    elif knowledge is not None:
        logger.warning("%s has no knowledge layer; going on without %s", options.preset, options.knowledge_file)
    trainer = RankingTrainer(
        model,
        args,
        data_collator=Collator(
            model, rows, augment=preset.inputs != "words", tokens=options.training_tokens, teacher=teacher
        ),
        train_dataset=rows,
        eval_dataset=examples,
        callbacks=list(callbacks),
        rates=preset.rates,
    )
    started = time.monotonic()
    trainer.train(resume_from_checkpoint=checkpoint)
    seconds = time.monotonic() - started

    logits = trainer.logits(examples)
    calibrate(model.eval(), logits, examples)
    measured = summarise([model.scores(row) for row in logits], examples, baseline=bool(options.replies_file))
    model.card = model_card(
        model, Facts(options.preset, rows.examples, trainer.state.epoch, seconds, bool(checkpoint)), measured
    )
    trainer.accelerator.wait_for_everyone()
    if args.should_save:
        model.save_pretrained(folder)
        output_dir.finish(folder)
    return model, measured


def _arguments(folder: str, flags: Sequence[str]) -> TrainingArguments:
    parser = HfArgumentParser(TrainingArguments, prog="arm-hf train", usage="arm-hf train --help")
    parser.set_defaults(
        output_dir=folder,
        learning_rate=None,  # this and all that is `_UNSET` depends on the data
        per_device_train_batch_size=_UNSET,
        num_train_epochs=_UNSET,
        warmup_steps=0.04,
        weight_decay=0.01,
        max_grad_norm=0,
        use_cpu=not torch.cuda.is_available(),
        bf16=None,
        eval_strategy="steps",
        eval_steps=_UNSET_STEPS,
        save_steps=_UNSET_STEPS,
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
    if given["eval_steps"] == _UNSET_STEPS and given["save_steps"] != _UNSET_STEPS:
        given["eval_steps"] = given["save_steps"]
    elif given["save_steps"] == _UNSET_STEPS:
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


def _fill_schedule(args: TrainingArguments, preset: Preset, rows: int) -> None:
    """Sets what depends on the data, where no flag has."""
    args.learning_rate = preset.learning_rate if args.learning_rate is None else args.learning_rate
    args.per_device_train_batch_size = args.per_device_train_batch_size or preset.batch_size
    per_epoch = math.ceil(rows / (args.train_batch_size * args.world_size * args.gradient_accumulation_steps))
    if not args.num_train_epochs:
        args.num_train_epochs = int(np.clip(round(preset.steps / per_epoch), *preset.epochs))
    steps = args.max_steps if args.max_steps > 0 else math.ceil(per_epoch * args.num_train_epochs)
    if args.eval_steps == _UNSET_STEPS:
        args.eval_steps = args.save_steps = math.ceil(steps / np.clip(steps // 100, 4, _MAX_EVALUATIONS))


def _read_data(options: Options) -> tuple[Rows, list[Example]]:
    replies = required_replies(options.replies_file)
    conversations = load_conversations(options.train_file, mapping=options.mapping)
    if options.validation_file:
        validation = load_conversations(options.validation_file, options.answers_file, options.mapping)
    else:
        conversations, validation = _hold_out(conversations, options.train_file)
    rows = Rows(conversations, match_approved(conversations, texts_of(replies)) if replies else {})
    if len(rows.counts) < 2:
        raise ValueError(f"{options.train_file}: training needs at least two different replies that follow a message")
    examples = build_examples(options.validation_file or options.train_file, validation, replies, VALIDATION_EXAMPLES)
    logger.info("Training on %d examples, validating on %d", rows.examples, len(examples))
    return rows, examples


def _hold_out(conversations: Dataset, source: str) -> tuple[Dataset, Dataset]:
    """Splits by group, so that no conversation or thread is on both sides."""
    _, groups = np.unique(conversations["group"][:], return_inverse=True)
    count = groups.max() + 1
    if count < 2:
        raise ValueError(f"{source}: one conversation can't be split; add more, or give --validation_file")
    size = int(np.clip(count * _HELD_OUT_SHARE, min(5, count // 2), VALIDATION_EXAMPLES // 4))
    held = np.isin(groups, np.random.default_rng(0).choice(count, size, replace=False))
    return conversations.select(np.flatnonzero(~held)), conversations.select(np.flatnonzero(held))


def _begin(
    options: Options, args: TrainingArguments, rows: Rows, examples: list[Example], knowledge: Dataset | None
) -> str | None:
    """The checkpoint to resume from. The main process decides, for all."""
    outcome: list[Any] = [None]
    if args.should_save:
        described = {
            "training data": [rows.digest],
            "validation data": [(e.messages, e.right, len(e.candidates)) for e in examples],
            "glossary": knowledge.to_list() if knowledge else None,
            "preset": [options.preset, options.config, options.model_name_or_path],
            "learning rate": args.learning_rate,
            "batch size": [args.train_batch_size * args.world_size, args.gradient_accumulation_steps],
        }
        identity = {name: hashlib.sha256(ascii(value).encode()).hexdigest() for name, value in described.items()}
        try:
            outcome[0] = output_dir.begin(Path(options.output_dir), identity, options.overwrite_output_dir)
        except ValueError as error:
            outcome[0] = error
    (checkpoint,) = broadcast_object_list(outcome)
    if isinstance(checkpoint, ValueError):
        raise checkpoint
    if checkpoint := args.resume_from_checkpoint or checkpoint:
        logger.info("Resuming from %s", checkpoint)
    return checkpoint and str(checkpoint)
