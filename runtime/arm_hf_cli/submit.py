"""Write an official DSTC7 submission."""

import json
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from arm_hf_cli.common import map_flag, model_flags, open_model, open_replies

_SUBTASKS = {"ubuntu": (1, 2, 4, 5), "advising": (1, 3, 4, 5)}

logger = logging.getLogger("arm_hf")


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    model_flags(parser)
    map_flag(parser)
    add("test_file", help="a DSTC7 file")
    add("output_dir", help="the submission's folder")
    add("--replies_file", help="the pool, for subtask 2")
    add("--subtask", type=int, choices=range(1, 6), required=True)
    add("--dataset", choices=list(_SUBTASKS), required=True)


def run(args: Namespace) -> None:
    from arm_hf.data.conversations import load_conversations
    from arm_hf.evaluation.submission import submission
    from arm_runtime.readers.files import located
    from arm_runtime.storage import staged

    if args.subtask not in _SUBTASKS[args.dataset]:
        raise ValueError(f"{args.dataset} has no subtask {args.subtask}; its subtasks are {_SUBTASKS[args.dataset]}")
    if (args.subtask == 2) != bool(args.replies_file):
        raise ValueError("give the pool with --replies_file for subtask 2, and for no other")
    examples, model = load_conversations(args.test_file, mapping=dict(args.map)), open_model(args)
    if args.subtask == 4 and not model.config.calibration_candidates:
        logger.warning("This model's scores were never calibrated, so the place of NONE means little")
    if args.subtask == 5 and not model.glossary.entries:
        logger.warning("Subtask 5 is about knowledge, but this model has no glossary; see --knowledge_file")
    pool = open_replies(model, args.replies_file, args.map) if args.replies_file else None
    if pool is not None and (not pool or any(isinstance(reply, str) or "id" not in reply for reply in pool)):
        raise ValueError(f"{args.replies_file}: not DSTC7's pool, a .tsv file with an id, a tab and a reply a line")
    pool = model.index(pool) if isinstance(pool, list) else pool
    with located(args.test_file):
        entries = submission(model, examples, pool, rank_none=args.subtask == 4)
    folder, name = Path(args.output_dir), f"{args.dataset.title()}_subtask_{args.subtask}.json"
    with staged(folder) as stage:
        (stage / name).write_text(json.dumps(entries), "utf-8")
    print(f"Wrote {len(entries):,} rankings to {folder / name}")
