"""`arm-hf train`, and `accelerate launch scripts/train.py`"""

from argparse import Namespace
from dataclasses import fields

from accelerate import PartialState

from arm_hf.evaluation.report import as_markdown
from arm_hf.training.run import Options, train


def run(args: Namespace) -> None:
    given = {**vars(args), "mapping": dict(args.map), "config": dict(args.config)}
    _, measured = train(Options(**{field.name: given[field.name] for field in fields(Options)}), args.flags)
    if PartialState().is_main_process:
        print(f"\nOn validation data:\n\n{as_markdown(measured)}\n\nSaved the model to {args.output_dir}")
