"""Find the replies that agents send again and again."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from arm_hf_cli.common import CHATS, map_flag


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("chats", help=CHATS)
    add("output_file", help="a new .csv file, for each reply's id, text and count")
    add("--replies_file", help="an existing list; only what it lacks is written")
    map_flag(parser)


def run(args: Namespace) -> None:
    chats, output = Path(args.chats).expanduser(), Path(args.output_file).expanduser()
    if output.suffix.lower() != ".csv":
        raise ValueError(f"{output}: the replies are written as CSV, so the name must end in .csv")
    if output.exists():
        raise ValueError(f"{output}: exists; name a new file. To find what a list lacks, give it as --replies_file")

    from arm_hf.data.conversations import load_conversations
    from arm_hf.data.mining import mine
    from arm_hf.data.spreadsheet import csv_bytes
    from arm_runtime.readers.replies import read_replies

    known = read_replies(args.replies_file, dict(args.map)) if args.replies_file else []
    replies = mine(load_conversations(args.chats, mapping=dict(args.map)), known)
    if not replies:
        print(f"No {'further ' * bool(known)}reply was sent in ten conversations or more, so nothing was written")
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    mode = chats.stat().st_mode & 0o666 | 0o600 if chats.exists() else 0o600  # no more readable than the log
    with open(output, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
        file.write(csv_bytes(list(replies[0]), (reply.values() for reply in replies)))
    print(f"Wrote {len(replies):,} replies, sent {sum(reply['count'] for reply in replies):,} times, to {output}")
