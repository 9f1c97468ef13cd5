"""One training run, from files to a finished model."""

import hashlib
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list
from transformers import TrainerCallback, TrainingArguments, set_seed

from arm_hf.data.knowledge import load_knowledge
from arm_hf.evaluation.examples import Example
from arm_hf.evaluation.measure import summarise
from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.training.arguments import LEARNING_FLAGS, Options, training_arguments
from arm_hf.training.batches import TRAINING_TOKENS, Collator, Rows, Teacher
from arm_hf.training.calibration import blended, calibrate
from arm_hf.training.card import Facts, model_card
from arm_hf.training.corpus import common_tokens
from arm_hf.training.opposites import with_opposites
from arm_hf.training.output_dir import Checkpoints, check_free
from arm_hf.training.presets import PRESETS
from arm_hf.training.privacy import CommonRows
from arm_hf.training.remembering import Remembering
from arm_hf.training.retention import Retention
from arm_hf.training.schedule import fill_schedule
from arm_hf.training.splits import read_data
from arm_hf.training.start import preset_name, starting_model
from arm_hf.training.trainer import RankingTrainer
from arm_hf.training.vocabulary import pieces_of
from arm_runtime.storage import as_private_as

logger = logging.getLogger("arm_hf")


def train(
    options: Options,
    flags: Sequence[str] = (),
    teacher: Teacher | None = None,
    callbacks: Sequence[TrainerCallback] = (),
) -> tuple[RankerModel, dict[str, Any]]:
    """Trains, calibrates and saves. `flags` are those of `TrainingArguments`. Returns the model and its figures."""
    args = training_arguments(options, flags)
    folder, name = Path(args.output_dir), preset_name(options.preset, options.model_name_or_path)
    PRESETS[name].model_class.check_folder(folder)
    check_free(folder, options.overwrite_output_dir)
    with args.main_process_first(desc="reading"):
        knowledge = load_knowledge(options.knowledge_file) if options.knowledge_file else None
        rows, examples, replies = read_data(options)
    preset = replace(PRESETS[name], **PRESETS[name].canned) if rows.canned else PRESETS[name]
    if rows.canned and preset.inputs != "words":
        conversations = with_opposites(rows.conversations, rows.approved)
        rows = rows if conversations is rows.conversations else Rows(conversations, rows.approved)
    fill_schedule(args, preset, len(rows))

    set_seed(args.seed)
    model = starting_model(preset, options.model_name_or_path, rows.conversations, options.config)
    if TRAINING_TOKENS != options.training_tokens > model.config.max_tokens:
        raise ValueError(f"--training_tokens: this model reads {model.config.max_tokens}; see --config max_tokens")
    if knowledge is not None:
        if not model.config.use_knowledge:
            raise ValueError(f"this {name} model has no knowledge layer; leave out --knowledge_file")
        model.add_knowledge(knowledge)
    retention = Retention(model, preset, options)
    checkpoints = Checkpoints(args, _identity(options, args, model, rows, examples))
    if checkpoint := _to_resume(checkpoints, args, options.overwrite_output_dir):
        logger.info("Resuming from %s", checkpoint)
    # The weights are judged alone. The paper's models stay as published, and DSTC7's pool has no recurring replies.
    earlier, model.memory, model.config.calibration_candidates, remembering = model.memory, None, 0, None
    if replies and preset.inputs != "words" and "answers" not in rows.conversations.column_names:
        remembering = Remembering(replies, rows.conversations, rows.approved, examples, earlier)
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
        checkpoints=checkpoints,
        common_rows=CommonRows(model, common_tokens(model, rows.conversations)) if options.private else None,
    )
    started = time.monotonic()
    with as_private_as(options.knowledge_file):
        trainer.train(resume_from_checkpoint=checkpoint)
    seconds = time.monotonic() - started
    retention.apply()

    logits = trainer.logits(examples)
    calibrate(model.eval(), logits, examples)
    model.memory = blended(model, remembering.memory, logits, examples) if remembering else earlier
    logits = trainer.logits(examples) if model.memory else logits
    if remembering and model.memory and not options.validation_file:
        model.memory = remembering.with_held_out(model.memory)
    measured = summarise([model.scores(row) for row in logits], examples, baseline=bool(options.replies_file))
    model.card = model_card(
        model, Facts(name, rows.examples, trainer.state.epoch, seconds, bool(checkpoint), options.private), measured
    )
    trainer.accelerator.wait_for_everyone()
    if args.should_save:
        with as_private_as(options.knowledge_file):
            model.save_pretrained(folder)
        checkpoints.finish()
    return model, measured


def _identity(
    options: Options, args: TrainingArguments, model: RankerModel, rows: Rows, examples: list[Example]
) -> dict[str, str]:
    """Digests of all that must stay the same for a run to be resumed."""
    described = {
        "training data": rows.digest,
        "validation data": [(e.messages, e.right, len(e.candidates)) for e in examples],
        "glossary": model.glossary.entries,
        "--config": sorted(options.config.items()),
        "starting model": [type(model).__name__, options.model_name_or_path, pieces_of(model.tokenizer)],
        "preset": [options.preset or "arm", options.private],
        "batch size": args.train_batch_size * args.world_size,
        "--training_tokens": options.training_tokens,
        **{f"--{name}": getattr(args, name) for name in LEARNING_FLAGS},
    }
    return {name: hashlib.sha256(ascii(value).encode()).hexdigest() for name, value in described.items()}


def _to_resume(checkpoints: Checkpoints, args: TrainingArguments, overwrite: bool) -> str | None:
    """The main process decides, for all."""
    outcome: list[Any] = [None]
    if args.should_save:
        try:
            outcome[0] = checkpoints.to_resume(args.resume_from_checkpoint, overwrite)
        except ValueError as error:
            outcome[0] = error
    (checkpoint,) = broadcast_object_list(outcome)
    if isinstance(checkpoint, ValueError):
        raise checkpoint
    return checkpoint and str(checkpoint)
