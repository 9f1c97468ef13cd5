"""`arm-hf rank`"""

import json
from argparse import Namespace

from arm_hf.commands.common import open_model, open_replies
from arm_hf.data.chats import read_conversation


def run(args: Namespace) -> None:
    conversation, model = read_conversation(args.conversation), open_model(args)
    hits = model.rank(conversation, open_replies(model, args.replies), args.top_k)
    if args.json:
        print(json.dumps(hits))
    else:
        print("".join(f"{hit['score']:.3f}  {' '.join(hit['text'].split())}\n" for hit in hits), end="")
