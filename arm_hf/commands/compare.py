"""`arm-hf compare`"""

import json
from argparse import Namespace

from arm_hf.evaluation.examples import load_examples
from arm_hf.evaluation.significance import compare, comparison_markdown, measure_system
from arm_hf.loading import load


def run(args: Namespace) -> None:
    models = [(name, load(name)) for name in args.models]  # a mistyped name fails before the long part
    examples = load_examples(args.test_file, args.answers_file, args.replies_file, dict(args.map))
    comparison = compare([measure_system(name, model, examples) for name, model in models])
    print(json.dumps(comparison) if args.json else comparison_markdown(comparison))
