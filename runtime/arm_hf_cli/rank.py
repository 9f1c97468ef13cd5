"""Rank replies to a conversation."""

import json
from argparse import ArgumentParser, Namespace

from arm_hf_cli.common import CONVERSATION, REPLIES, count, map_flag, model_flags, open_model, open_replies


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    model_flags(parser)
    map_flag(parser)
    add("conversation", help=CONVERSATION)
    add("replies", help=f"{REPLIES}, or a saved bank")
    add("--top_k", type=count, help="print only the best K")
    add("--json", action="store_true", help="print the list of hits as JSON")


def run(args: Namespace) -> None:
    from arm_runtime.readers.chats import read_conversation

    conversation, model = read_conversation(args.conversation, dict(args.map)), open_model(args)
    hits = model.rank(conversation, open_replies(model, args.replies, args.map), args.top_k)
    if args.json:
        print(json.dumps(hits))
    else:
        print("".join(f"{hit['score']:.3f}  {' '.join(hit['text'].split())}\n" for hit in hits), end="")
