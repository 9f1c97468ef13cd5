"""The `arm-hf` command. It lives outside the package, so that help and usage errors come before torch is imported."""

import argparse
import gc
import importlib
import json
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any

PRESETS = "arm arm-minilm arm-paper arm-s arm-k dual-encoder drmm arc-ii smn dmn dmn-prf dam mrfn".split()  # noqa: SIM905
_MODEL = "a folder or a Hub id (default: the bundled arm-ubuntu)"
_CONVERSATION = "a JSON file: a list of messages, or an object with 'messages'"
_REPLIES = "a text file with one reply a line, or a CSV file"
_CHATS = "chat logs (JSON Lines, JSON, a help desk's CSV), a DSTC7 file, or a Hub dataset id"


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, 0 or more, not {text!r}")
    return int(text)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def _setting(text: str) -> tuple[str, Any]:
    name, value = _pair(text)
    try:
        return name, json.loads(value.lower())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{name} takes a number, true or false, not {value!r}") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="arm-hf", description="Says which reply should come next in a conversation.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, model: bool = True, glossary: bool = True, more: str = "") -> Any:
        added = commands.add_parser(name, help=summary, description=f"{summary}. {more}", allow_abbrev=False)
        if model:
            added.add_argument("--model", help=_MODEL)
        if glossary:
            added.add_argument("--knowledge_file", help="a glossary: JSON Lines, CSV, or a folder of documents")
        return added.add_argument

    mapping = {
        "type": _pair,
        "action": "append",
        "default": [],
        "metavar": "FROM=TO",
        "help": "rename a role or column",
    }

    def data_flags(add: Any) -> None:
        add("--answers_file", help="the answers of a DSTC7 test file")
        add("--replies_file", help="approved replies, or DSTC7's pool, to measure against")
        add("--map", **mapping)

    add = command("rank", "Rank replies to a conversation")
    add("conversation", help=_CONVERSATION)
    add("replies", help=f"{_REPLIES}, or a saved bank")
    add("--top_k", type=_count, help="print only the best K")
    add("--json", action="store_true", help="print the list of hits as JSON")

    add = command("index", "Encode replies once, into a bank")
    add("replies", help=_REPLIES)
    add("output_dir", help="the bank's folder")

    more = "Also takes every flag of transformers.TrainingArguments, such as --num_train_epochs and --learning_rate."
    add = command("train", "Train a model on your conversations", model=False, more=more)
    add("--train_file", required=True, help=_CHATS)
    add("--output_dir", required=True, help="where the model goes; an unfinished run there is resumed")
    add("--validation_file", help="default: whole conversations held out of the training file")
    data_flags(add)
    add("--preset", choices=PRESETS, default="arm", metavar="PRESET", help=f"{', '.join(PRESETS)} (default: arm)")
    add("--model_name_or_path", help="a model to go on from, or a Hugging Face encoder to build on")
    add("--config", type=_setting, action="append", default=[], metavar="FIELD=VALUE", help="set a config field")
    add("--training_tokens", type=_count, default=128, help="read of each text in training, half from each end")
    add("--overwrite_output_dir", action="store_true", help="replace a finished model, or another unfinished run")
    add("--push_to_hub", action="store_true", help="upload the finished model")
    add("--hub_model_id", help="the repository to upload to (default: the output folder's name)")
    add("--public", action="store_true", help="allow a public repository")

    add = command("evaluate", "Measure a model")
    add("test_file", help=_CHATS)
    data_flags(add)
    add("--json", action="store_true", help="print the measurements as JSON")

    add = command("compare", "Measure several models, with significance tests", model=False, glossary=False)
    add("test_file", help=_CHATS)
    add("models", nargs="+", help="folders or Hub ids; the first is tested against the best of the others")
    data_flags(add)
    add("--json", action="store_true", help="print JSON and not Markdown")

    add = command("submit", "Write an official DSTC7 submission")
    add("test_file", help="a DSTC7 file")
    add("output_dir", help="the submission's folder")
    add("--replies_file", help="the pool, for subtask 2")
    add("--subtask", type=int, choices=range(1, 6), required=True)
    add("--dataset", choices=["ubuntu", "advising"], required=True)

    add = command("explain", "Draw why a reply got its score")
    add("conversation", help=_CONVERSATION)
    add("reply", help="the reply's text")
    add("--beside", metavar="MODEL", help="a second model, such as an SMN, to draw beside the first")
    add("--output", default="explanation.png", help="the picture's file (default: %(default)s)")

    add = command("serve", "Rank over HTTP")
    add("--bank", type=_pair, action="append", default=[], metavar="NAME=PATH", help="a bank or a file of replies")
    add("--host", default="127.0.0.1", help="anything but loopback needs a key in ARM_HF_API_KEY")
    add("--port", type=_count, default=8000)

    add = command("demo", "Try a model in the browser")
    add("--replies_file", help=f"{_REPLIES}, or a saved bank")
    add("--port", type=_count, default=7860)

    add = command("push", "Upload a model, chat logs or a glossary to the Hub")
    add("repo_id", help="owner/name")
    add("--dataset", metavar="FILE", help="upload these conversations, and no model")
    add("--map", **mapping)
    add("--glossary", metavar="FILE", help="upload this glossary, and no model")
    add("--public", action="store_true", help="allow a public repository")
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
    gc.disable()  # the imports make millions of objects and no garbage
    command = importlib.import_module(f"arm_hf.commands.{args.command}")
    gc.freeze()
    gc.enable()
    logger, handler = logging.getLogger("arm_hf"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        command.run(args)
    finally:
        logger.removeHandler(handler)


if __name__ == "__main__":
    sys.exit(main())
