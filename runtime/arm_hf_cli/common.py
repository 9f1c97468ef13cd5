"""Arguments that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from arm_runtime.bank.bank import ReplyBank
    from arm_runtime.ranker import Ranker

CONVERSATION = "a JSON file: a list of messages, or an object with 'messages'"
REPLIES = "a text file with one reply a line, or a table or JSON file"
CHATS = "chat logs (JSON Lines, JSON, a help desk's export), a DSTC7 file, or a Hub dataset id"


def count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"expected a whole number, 0 or more, not {text!r}")
    return int(text)


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def knowledge_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--knowledge_file", help="a glossary: JSON Lines, CSV, or a folder of documents")


def device_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="such as cuda or cuda:1 (default: %(default)s)")


def model_flags(parser: ArgumentParser) -> None:
    device_flag(parser)
    parser.add_argument("--model", help="a folder, a Hub id, arm-ubuntu or arm-base (the default, except in push)")
    knowledge_flag(parser)


def map_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--map",
        type=pair,
        action="append",
        default=[],
        metavar="FROM=TO",
        help="rename a role, a column or COLUMN:VALUE",
    )


def data_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--answers_file", help="the answers of a DSTC7 test file")
    parser.add_argument("--replies_file", help="approved replies, or DSTC7's pool, to measure against")
    map_flag(parser)


def open_torch_model(source: str | None, device: str) -> Any:
    from arm_hf.loading import load

    model = load(source)
    try:
        return model.to(device)
    except (AssertionError, RuntimeError) as error:  # how torch reports a device that it lacks
        raise ValueError(f"--device {device}: {str(error).splitlines()[0]}") from None


def open_model(args: Namespace, with_torch: bool = False) -> Any:
    """`--model` on `--device`, with the entries of `--knowledge_file`. Spares importing torch where it can."""
    from arm_runtime.light_model import NeedsTorch, load

    try:
        model = open_torch_model(args.model, args.device) if with_torch or args.device != "cpu" else load(args.model)
    except NeedsTorch:
        if not find_spec("arm_hf"):
            raise
        model = open_torch_model(args.model, args.device)
    if args.knowledge_file:
        model.add_knowledge(open_glossary(args.knowledge_file))
    return model


def open_glossary(source: str) -> Any:
    """A file or a folder. With the full package, it may be a Hub dataset."""
    from arm_runtime.readers.glossaries import read_glossary

    if Path(source).expanduser().exists() or not (find_spec("arm_hf") and find_spec("datasets")):
        return read_glossary(source)
    from arm_hf.data.knowledge import load_knowledge

    return load_knowledge(source)


def open_replies(
    model: Ranker, path: str | Path, mapping: Iterable[tuple[str, str]] = ()
) -> ReplyBank | list[dict[str, Any]]:
    from arm_runtime.readers.replies import read_replies

    return model.load_bank(path) if Path(path).is_dir() else read_replies(path, dict(mapping))
