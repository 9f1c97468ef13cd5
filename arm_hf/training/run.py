"""One training run, from files to a finished model."""

import hashlib
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list
from datasets import Dataset
from transformers import TrainerCallback, TrainingArguments, set_seed

from arm_hf.data.knowledge import load_knowledge
from arm_hf.evaluation.examples import Example
from arm_hf.evaluation.measure import summarise
from arm_hf.model.ranker import Ranker
from arm_hf.training import output_dir
from arm_hf.training.arguments import Options, training_arguments
from arm_hf.training.batches import Collator, Rows, Teacher
from arm_hf.training.calibration import calibrate
from arm_hf.training.card import Facts, model_card
from arm_hf.training.presets import PRESETS
from arm_hf.training.schedule import fill_schedule
from arm_hf.training.splits import read_data
from arm_hf.training.start import starting_model
from arm_hf.training.trainer import RankingTrainer

logger = logging.getLogger("arm_hf")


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
    args = training_arguments(options.output_dir, flags)
    output_dir.check_free(folder, options.overwrite_output_dir)
    with args.main_process_first(desc="reading"):
        knowledge = load_knowledge(options.knowledge_file) if options.knowledge_file else None
        rows, examples = read_data(options)
    preset = replace(preset, **preset.canned) if rows.canned else preset
    fill_schedule(args, preset, len(rows))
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
