"""Measure a model."""

import json
from argparse import ArgumentParser, Namespace

from arm_hf_cli.common import CHATS, data_flags, model_flags, open_model


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    model_flags(parser)
    add("test_file", help=CHATS)
    data_flags(parser)
    add("--json", action="store_true", help="print the measurements as JSON")


def run(args: Namespace) -> None:
    from arm_hf.evaluation.examples import load_examples
    from arm_hf.evaluation.measure import model_logits, summarise
    from arm_hf.evaluation.report import as_markdown

    examples = load_examples(args.test_file, args.answers_file, args.replies_file, dict(args.map))
    model = open_model(args)
    scores = [model.scores(row) for row in model_logits(model, examples)]
    measured = summarise(scores, examples, baseline=bool(args.replies_file))
    print(json.dumps(measured) if args.json else as_markdown(measured))
