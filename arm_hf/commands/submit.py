"""`arm-hf submit`"""

import json
import logging
from argparse import Namespace
from pathlib import Path

from arm_hf.commands.common import open_model, open_replies
from arm_hf.data.conversations import load_conversations
from arm_hf.data.files import located
from arm_hf.evaluation.submission import submission
from arm_hf.model.bank import ReplyBank
from arm_hf.model.ranker import Ranker
from arm_hf.model.storage import staged

_SUBTASKS = {"ubuntu": (1, 2, 4, 5), "advising": (1, 3, 4, 5)}

logger = logging.getLogger("arm_hf")


def run(args: Namespace) -> None:
    if args.subtask not in _SUBTASKS[args.dataset]:
        raise ValueError(f"{args.dataset} has no subtask {args.subtask}; its subtasks are {_SUBTASKS[args.dataset]}")
    if (args.subtask == 2) != bool(args.replies_file):
        raise ValueError("give the pool with --replies_file for subtask 2, and for no other")
    examples, model = load_conversations(args.test_file), open_model(args)
    if args.subtask == 4 and not model.config.calibration_candidates:
        logger.warning("This model's scores were never calibrated, so the place of NONE means little")
    if args.subtask == 5 and not model.glossary.entries:
        logger.warning("Subtask 5 is about knowledge, but this model has no glossary; see --knowledge_file")
    pool = _pool(model, args.replies_file) if args.replies_file else None
    with located(args.test_file):
        entries = submission(model, examples, pool, rank_none=args.subtask == 4)
    folder, name = Path(args.output_dir), f"{args.dataset.title()}_subtask_{args.subtask}.json"
    with staged(folder) as stage:
        (stage / name).write_text(json.dumps(entries), "utf-8")
    print(f"Wrote {len(entries):,} rankings to {folder / name}")


def _pool(model: Ranker, path: str) -> ReplyBank:
    replies = open_replies(model, path)
    if not replies or any(isinstance(reply, str) or "id" not in reply for reply in replies):
        raise ValueError(f"{path}: not DSTC7's pool, a .tsv file whose lines hold an id, a tab and a reply")
    return replies if isinstance(replies, ReplyBank) else model.index(replies)
