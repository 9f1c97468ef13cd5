"""A run's files, as training rows and validation examples."""

import logging

import numpy as np
from datasets import Dataset

from arm_hf.data.conversations import load_conversations
from arm_hf.evaluation.examples import Example, Replies, build_examples, match_approved, required_replies
from arm_hf.training.arguments import Options
from arm_hf.training.batches import Rows

VALIDATION_EXAMPLES = 2_000
_HELD_OUT_SHARE = 0.1

logger = logging.getLogger("arm_hf")


def read_data(options: Options) -> tuple[Rows, list[Example], Replies | None]:
    replies = required_replies(options.replies_file, options.mapping)
    conversations = load_conversations(options.train_file, mapping=options.mapping)
    if options.validation_file:
        validation = load_conversations(options.validation_file, options.answers_file, options.mapping)
    else:
        conversations, validation = hold_out(conversations, options.train_file)
    rows = Rows(conversations, match_approved(conversations, replies) if replies else {})
    if len(rows.counts) < 2:
        raise ValueError(f"{options.train_file}: training needs at least two different replies that follow a message")
    examples = build_examples(options.validation_file or options.train_file, validation, replies, VALIDATION_EXAMPLES)
    logger.info("Training on %d examples, validating on %d", rows.examples, len(examples))
    return rows, examples, replies


def hold_out(conversations: Dataset, source: str) -> tuple[Dataset, Dataset]:
    """Splits by group, so that no conversation or thread is on both sides."""
    _, groups = np.unique(conversations["group"][:], return_inverse=True)
    count = groups.max() + 1
    if count < 2:
        raise ValueError(f"{source}: one conversation can't be split; add more, or give --validation_file")
    size = int(np.clip(count * _HELD_OUT_SHARE, min(5, count // 2), VALIDATION_EXAMPLES // 4))
    held = np.isin(groups, np.random.default_rng(0).choice(count, size, replace=False))
    return conversations.select(np.flatnonzero(~held)), conversations.select(np.flatnonzero(held))
