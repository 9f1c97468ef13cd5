"""Measure several models, with significance tests."""

import json
from argparse import ArgumentParser, Namespace

from arm_hf_cli.common import CHATS, data_flags, device_flag, open_torch_model


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("test_file", help=CHATS)
    add("models", nargs="+", help="folders or Hub ids; the first is tested against the best of the others")
    data_flags(parser)
    device_flag(parser)
    add("--json", action="store_true", help="print JSON and not Markdown")


def run(args: Namespace) -> None:
    from arm_hf.evaluation.examples import load_examples
    from arm_hf.evaluation.significance import compare, comparison_markdown, measure_system

    models = [(name, open_torch_model(name, args.device)) for name in args.models]  # a typo fails before the long part
    examples = load_examples(args.test_file, args.answers_file, args.replies_file, dict(args.map))
    comparison = compare([measure_system(name, model, examples) for name, model in models])
    print(json.dumps(comparison) if args.json else comparison_markdown(comparison))
