"""Try a model in the browser."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from arm_hf_cli.common import REPLIES, count, map_flag, model_flags, open_model


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    model_flags(parser)
    map_flag(parser)
    add("--replies_file", help=f"{REPLIES}, or a saved bank")
    add("--port", type=count, default=7860)


def run(args: Namespace) -> None:
    from arm_runtime.extras import needs_extra
    from arm_runtime.server.watching import read_bank

    with needs_extra("demo"):
        from arm_hf.demo import build_page, launch

    model = open_model(args)
    page = build_page(model, read_bank(model, Path(args.replies_file), dict(args.map)) if args.replies_file else None)
    print(f"Open {launch(page, args.port)}", flush=True)
    page.block_thread()
