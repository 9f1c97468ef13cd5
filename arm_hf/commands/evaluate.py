"""`arm-hf evaluate`"""

import json
from argparse import Namespace

from arm_hf.commands.common import open_model
from arm_hf.evaluation.examples import load_examples
from arm_hf.evaluation.measure import model_logits, summarise
from arm_hf.evaluation.report import as_markdown


def run(args: Namespace) -> None:
    examples = load_examples(args.test_file, args.answers_file, args.replies_file, dict(args.map))
    model = open_model(args)
    scores = [model.scores(row) for row in model_logits(model, examples)]
    measured = summarise(scores, examples, baseline=bool(args.replies_file))
    print(json.dumps(measured) if args.json else as_markdown(measured))
