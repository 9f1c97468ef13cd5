"""Arguments that several commands share."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from arm_hf.data.replies import read_replies
from arm_hf.loading import load
from arm_hf.model.bank import ReplyBank
from arm_hf.model.ranker import Ranker


def open_model(args: Namespace) -> Ranker:
    """`--model`, with the entries of `--knowledge_file` added."""
    model = load(args.model)
    if args.knowledge_file:
        from arm_hf.data.knowledge import load_knowledge  # imports datasets, which takes a second

        model.add_knowledge(load_knowledge(args.knowledge_file))
    return model


def open_replies(model: Ranker, path: str | Path) -> ReplyBank | list[dict[str, Any]]:
    return model.load_bank(path) if Path(path).is_dir() else read_replies(path)
