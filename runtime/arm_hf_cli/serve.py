"""Rank over HTTP."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from arm_hf_cli.common import count, map_flag, model_flags, open_model, pair


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    model_flags(parser)
    map_flag(parser)
    add("--bank", type=pair, action="append", default=[], metavar="NAME=PATH", help="a bank or a file of replies")
    add("--feedback_file", help="where to keep the examples that /feedback is sent; without it, that route is off")
    add("--host", default="127.0.0.1", help="anything but loopback needs a key in ARM_HF_API_KEY")
    add("--port", type=count, default=8000)


def run(args: Namespace) -> None:
    from arm_runtime.checkpoint_format import BUNDLED
    from arm_runtime.extras import needs_extra
    from arm_runtime.server.feedback import Feedback
    from arm_runtime.server.service import MODEL
    from arm_runtime.server.watching import Watcher

    with needs_extra("serve"):
        from arm_runtime.server.access import required_key
        from arm_runtime.server.app import create_app, create_server, listen

    key, paths = required_key(args.host), {name: Path(path).expanduser() for name, path in args.bank}
    if len(paths) < len(args.bank):
        raise ValueError("two banks have the same name")
    model_name = args.model or BUNDLED.name
    if args.model and Path(args.model).is_dir():
        paths[MODEL] = args.model = Path(args.model).absolute()  # if the folder goes, its name must not mean a Hub id
    with ExitStack() as stack:
        feedback = None
        if args.feedback_file:
            path = Path(args.feedback_file).expanduser()
            if path.resolve().parent in map(Path.resolve, paths.values()):
                raise ValueError(f"{path}: keep the feedback outside the folders of the model and the banks")
            feedback = stack.enter_context(closing(Feedback(path)))
        watcher = Watcher(partial(open_model, args), paths, dict(args.map), feedback)
        server = create_server(create_app(watcher.service, key, model_name))
        listener = stack.enter_context(listen(args.host, args.port))
        stack.enter_context(watcher.watching())
        host = f"[{args.host}]" if ":" in args.host else args.host
        print(f"Serving on http://{host}:{listener.getsockname()[1]} (the routes are described at /docs)", flush=True)
        server.run([listener])
