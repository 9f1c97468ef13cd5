"""`arm-hf demo`"""

from argparse import Namespace
from pathlib import Path

from arm_hf.commands.common import open_model
from arm_hf.extras import needs_extra
from arm_hf.server.banks import read_bank

with needs_extra("demo"):
    from arm_hf.demo import build_page, launch


def run(args: Namespace) -> None:
    model = open_model(args)
    page = build_page(model, read_bank(model, Path(args.replies_file)) if args.replies_file else None)
    print(f"Open {launch(page, args.port)}", flush=True)
    page.block_thread()
