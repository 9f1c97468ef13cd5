"""`arm-hf serve`"""

from argparse import Namespace
from pathlib import Path

from arm_hf.commands.common import open_model
from arm_hf.extras import needs_extra
from arm_hf.server.banks import WatchedBanks

with needs_extra("serve"):
    from arm_hf.server.access import required_key
    from arm_hf.server.app import create_app, create_server, listen


def run(args: Namespace) -> None:
    key, paths = required_key(args.host), {name: Path(path).expanduser() for name, path in args.bank}
    if len(paths) < len(args.bank):
        raise ValueError("two banks have the same name")
    model = open_model(args)
    banks = WatchedBanks(model, paths)
    server = create_server(create_app(model, banks.current, key))
    with listen(args.host, args.port) as listener, banks.watching():
        host = f"[{args.host}]" if ":" in args.host else args.host
        print(f"Serving on http://{host}:{listener.getsockname()[1]} (the routes are described at /docs)", flush=True)
        server.run([listener])
