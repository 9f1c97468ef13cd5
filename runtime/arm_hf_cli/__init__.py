"""The `arm-hf` command. Each module has a command's flags, and imports what is slow only when it runs."""

import argparse
import gc
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence

_COMMANDS = ("rank", "index", "mine", "train", "evaluate", "compare", "submit", "explain", "serve", "demo", "push")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="arm-hf", description="Says which reply should come next in a conversation.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = importlib.import_module(f"arm_hf_cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        command.set_defaults(run=module.run)
        module.add_flags(command)
    return parser


def _with_underscores(argument: str) -> str:
    flag, equals, value = argument.partition("=")
    is_flag = flag.startswith("--") and " " not in flag
    return "--" + flag[2:].replace("-", "_") + equals + value if is_flag else argument


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args, flags = parser.parse_known_args([_with_underscores(a) for a in (sys.argv[1:] if argv is None else argv)])
    args.flags = flags
    if flags and args.command != "train":
        parser.error(f"unrecognized arguments: {' '.join(flags)}")
    try:
        _run(args)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the reader, such as `head`, has had enough
    except (ImportError, OSError, ValueError) as error:
        print(f"arm-hf: error: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _run(args: argparse.Namespace) -> None:
    for name in ("HF_HUB_DISABLE_PROGRESS_BARS", "HF_DATASETS_DISABLE_PROGRESS_BARS"):
        os.environ.setdefault(name, "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # a pipe on Windows has a code page
    logger, handler, thresholds = logging.getLogger("arm_hf"), logging.StreamHandler(), gc.get_threshold()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    gc.set_threshold(50_000)  # the imports make millions of objects and no garbage
    try:
        args.run(args)
    except ModuleNotFoundError as error:
        if error.name not in ("accelerate", "arm_hf"):
            raise
        from arm_runtime.extras import FULL_PACKAGE

        raise ImportError(f"this use of `arm-hf {args.command}` needs {FULL_PACKAGE}") from None
    finally:
        gc.set_threshold(*thresholds)
        logger.removeHandler(handler)
