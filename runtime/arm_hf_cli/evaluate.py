"""Measure a model, and see what to fix."""

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path

from arm_hf_cli.common import CHATS, count, data_flags, model_flags, open_model


def share(text: str) -> float:
    with suppress(ValueError):
        if 0 < (value := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) <= 1:
            return value
    raise ArgumentTypeError(f"expected a number above 0 and at most 1, such as 0.9, not {text!r}")


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    model_flags(parser)
    add("test_file", help=CHATS)
    data_flags(parser)
    add("--precision", type=share, help="find the threshold from which this share of the answers is right")
    add("--errors_file", help="a .csv file for the turns that the model got wrong")
    add("--top_k", type=count, default=10, help="shortlist a large list as for this many hits; 0 matches it all")
    add("--json", action="store_true", help="print the measurements as JSON")


def run(args: Namespace) -> None:
    from arm_hf.evaluation.diagnosis import check_errors_file, diagnose, outcomes_of, write_errors
    from arm_hf.evaluation.examples import load_examples
    from arm_hf.evaluation.measure import add_baseline, encoder_scores, model_logits, summarise
    from arm_hf.evaluation.report import as_markdown

    if errors_file := args.errors_file and Path(args.errors_file).expanduser():
        check_errors_file(errors_file)
    examples = load_examples(args.test_file, args.answers_file, args.replies_file, dict(args.map))
    model = open_model(args)
    scores = [model.scores(row) for row in model_logits(model, examples, args.top_k or None)]
    measured = summarise(scores, examples, bool(args.replies_file), args.precision)
    outcomes = list(outcomes_of(scores, examples))
    ids = {reply["text"]: reply.get("id") for reply in examples[0].replies or ()}
    if args.replies_file:
        if untrained := encoder_scores(model, examples):
            add_baseline(measured, "encoder", untrained, examples)
        measured |= diagnose(outcomes, ids)
    if errors_file:
        write_errors(errors_file, outcomes, ids)
    print(json.dumps(measured) if args.json else as_markdown(measured))
