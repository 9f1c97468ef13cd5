"""Rank replies to a conversation."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from arm_hf_cli.common import CONVERSATION, REPLIES, count, map_flag, model_flags, open_model, open_replies, pair


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    model_flags(parser)
    map_flag(parser)
    add("conversation", help=CONVERSATION)
    add("replies", help=f"{REPLIES}, or a saved bank")
    add("--top_k", type=count, help="print only the best K")
    add("--where", type=pair, action="append", default=[], metavar="FIELD=VALUE", help="only replies with this value")
    add("--prefix", help="only replies that begin with this")
    add("--min_score", type=float, help="only replies that score at least this")
    add("--diverse", action="store_true", help="move near copies of a better reply down")
    add("--json", action="store_true", help="print the list of hits as JSON")


def run(args: Namespace) -> None:
    from arm_runtime.bank.bank import ReplyBank
    from arm_runtime.readers.chats import read_conversation

    conversation, model = read_conversation(args.conversation, dict(args.map)), open_model(args)
    replies = open_replies(model, args.replies, args.map)
    if not isinstance(replies, ReplyBank) and any("title" in reply or "examples" in reply for reply in replies):
        replies = model.index(replies)
    where: dict[str, list[str]] = {}
    for field, value in args.where:  # a file's columns are read in lower case
        where.setdefault(field if Path(args.replies).is_dir() else field.lower(), []).append(value)
    options = {"where": where, "prefix": args.prefix, "min_score": args.min_score, "diverse": args.diverse}
    hits = model.rank(conversation, replies, args.top_k, **options)
    if args.json:
        print(json.dumps(hits))
    else:
        print("".join(f"{hit['score']:.3f}  {' '.join(hit['text'].split())}\n" for hit in hits), end="")
