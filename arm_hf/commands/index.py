"""`arm-hf index`"""

from argparse import Namespace

from arm_hf.commands.common import open_model, open_replies


def run(args: Namespace) -> None:
    model = open_model(args)
    bank = model.index(open_replies(model, args.replies))
    if not bank:
        raise ValueError(f"{args.replies}: holds no replies")
    bank.save(args.output_dir)
    print(f"Saved {len(bank):,} replies to {args.output_dir}")
