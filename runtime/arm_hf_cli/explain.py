"""Draw why a reply got its score."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from arm_hf_cli.common import CONVERSATION, model_flags, open_model, open_replies, open_torch_model


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    model_flags(parser)
    add("conversation", help=CONVERSATION)
    add("reply", help="the reply's text, or with --bank its id")
    add("--bank", help="a saved bank or a file of replies, whose examples count")
    add("--beside", metavar="MODEL", help="a second model, such as an SMN, with its own glossary and colour scale")
    add("--output", default="explanation.png", help="the picture's file (default: %(default)s)")


def run(args: Namespace) -> None:
    from arm_runtime.checkpoint_format import BUNDLED
    from arm_runtime.extras import needs_extra
    from arm_runtime.readers.chats import read_conversation

    with needs_extra("plot"):
        from arm_hf.evaluation.plots import draw_explanations, effect_rows

    conversation = read_conversation(args.conversation)
    models = [(args.model or BUNDLED, open_model(args))] + (
        [(args.beside, open_torch_model(args.beside, args.device))] if args.beside else []
    )
    named = []
    for source, model in models:
        bank = model.index(open_replies(model, args.bank)) if args.bank else None
        named.append((Path(source).absolute().name, model.explain(conversation, args.reply, bank)))
    draw_explanations(named).savefig(args.output, format=Path(args.output).suffix[1:] or "png")
    for name, explanation in named:
        print(f"{name}: score {explanation['score']:.3f}")
        print("".join(f"  {effect:+.3f}  {label}\n" for label, effect in effect_rows(explanation)))
    print(f"Saved the picture to {args.output}")
