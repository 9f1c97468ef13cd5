"""Rank over HTTP."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from arm_hf_cli.common import count, map_flag, model_flags, open_model, pair


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    model_flags(parser)
    map_flag(parser)
    add("--bank", type=pair, action="append", default=[], metavar="NAME=PATH", help="a bank or a file of replies")
    add("--host", default="127.0.0.1", help="anything but loopback needs a key in ARM_HF_API_KEY")
    add("--port", type=count, default=8000)


def run(args: Namespace) -> None:
    from arm_runtime.extras import needs_extra
    from arm_runtime.server.banks import WatchedBanks

    with needs_extra("serve"):
        from arm_runtime.server.access import required_key
        from arm_runtime.server.app import create_app, create_server, listen

    key, paths = required_key(args.host), {name: Path(path).expanduser() for name, path in args.bank}
    if len(paths) < len(args.bank):
        raise ValueError("two banks have the same name")
    model = open_model(args)
    banks = WatchedBanks(model, paths, dict(args.map))
    server = create_server(create_app(model, banks.current, key))
    with listen(args.host, args.port) as listener, banks.watching():
        host = f"[{args.host}]" if ":" in args.host else args.host
        print(f"Serving on http://{host}:{listener.getsockname()[1]} (the routes are described at /docs)", flush=True)
        server.run([listener])
