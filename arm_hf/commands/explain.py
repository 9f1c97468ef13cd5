"""`arm-hf explain`"""

from argparse import Namespace
from pathlib import Path

from arm_hf.commands.common import open_model
from arm_hf.data.chats import read_conversation
from arm_hf.extras import needs_extra
from arm_hf.loading import BUNDLED, load

with needs_extra("plot"):
    from arm_hf.evaluation.plots import draw_explanations, effect_rows


def run(args: Namespace) -> None:
    conversation = read_conversation(args.conversation)
    models = [(args.model or BUNDLED, open_model(args))] + ([(args.beside, load(args.beside))] if args.beside else [])
    named = [(Path(source).absolute().name, model.explain(conversation, args.reply)) for source, model in models]
    draw_explanations(named).savefig(args.output, format=Path(args.output).suffix[1:] or "png")
    for name, explanation in named:
        print(f"{name}: score {explanation['score']:.3f}")
        print("".join(f"  {effect:+.3f}  {label}\n" for label, effect in effect_rows(explanation)))
    print(f"Saved the picture to {args.output}")
