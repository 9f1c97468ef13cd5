"""Encode replies once, with their examples, into a bank."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from arm_hf_cli.common import REPLIES, map_flag, model_flags, open_model, open_replies


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    model_flags(parser)
    map_flag(parser)
    add("replies", help=REPLIES)
    add("output_dir", help="the bank's folder")


def run(args: Namespace) -> None:
    from arm_runtime.bank.bank_format import BANK_FILES, bank_files
    from arm_runtime.storage import as_private_as, check_free

    check_free(Path(args.output_dir), BANK_FILES, bank_files)
    model = open_model(args)
    bank = model.index(open_replies(model, args.replies, args.map))
    if not bank:
        raise ValueError(f"{args.replies}: holds no replies")
    with as_private_as(args.replies, Path(args.replies, BANK_FILES[0]), args.knowledge_file):
        bank.save(args.output_dir)
    print(f"Saved {len(bank):,} replies to {args.output_dir}")
