"""Train a model on your conversations."""

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from arm_hf_cli.common import CHATS, count, data_flags, knowledge_flag, pair

PRESETS = "arm arm-minilm arm-paper arm-s arm-k dual-encoder drmm arc-ii smn dmn dmn-prf dam mrfn".split()  # noqa: SIM905


def _setting(text: str) -> tuple[str, Any]:
    name, value = pair(text)
    try:
        return name, json.loads(value.lower())
    except ValueError:
        raise ArgumentTypeError(f"{name} takes a number, true or false, not {value!r}") from None


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    parser.epilog = "Also takes most flags of transformers.TrainingArguments, such as --num_train_epochs."
    add("--train_file", required=True, help=CHATS)
    add("--output_dir", required=True, help="where the model goes; an unfinished run there is resumed")
    add("--validation_file", help="default: whole conversations held out of the training file")
    data_flags(parser)
    knowledge_flag(parser)
    add("--preset", choices=PRESETS, metavar="PRESET", help=f"{', '.join(PRESETS)} (default: arm)")
    add("--model_name_or_path", help="a model to go on from, or a Hugging Face encoder to build on")
    add("--retain", type=float, help="the share of your model's weights that training it again keeps (default: 0.65)")
    add("--config", type=_setting, action="append", default=[], metavar="FIELD=VALUE", help="set a config field")
    add("--training_tokens", type=count, default=128, help="read of each text in training, half from each end")
    add("--device", help="such as cpu or cuda:1 (default: a CUDA GPU if there is one)")
    add("--overwrite_output_dir", action="store_true", help="replace a finished model, or another unfinished run")
    add("--push_to_hub", action="store_true", help="upload the finished model")
    add("--hub_model_id", help="the repository to upload to (default: the output folder's name)")
    add("--public", action="store_true", help="allow a public repository")


def run(args: Namespace) -> None:
    from accelerate import PartialState

    from arm_hf.evaluation.report import as_markdown
    from arm_hf.hub.destination import Destination
    from arm_hf.training.run import Options, train

    given = {**vars(args), "mapping": dict(args.map), "config": dict(args.config)}
    options = Options(**{field.name: given[field.name] for field in fields(Options) if field.name in given})
    hub_flags = [flag.partition("=")[0] for flag in args.flags if flag.startswith("--hub_")]
    hub_flags += [f"--{name}" for name in ("hub_model_id", "public") if given[name]]
    if hub_flags and not args.push_to_hub:
        raise ValueError(f"{hub_flags[0]} needs --push_to_hub")
    destination = Destination(args.hub_model_id or Path(args.output_dir).resolve().name, args.public)

    model, measured = train(options, args.flags, callbacks=[destination] if args.push_to_hub else [])
    if not PartialState().is_main_process:
        return
    print(f"\nOn validation data:\n\n{as_markdown(measured)}\n\nSaved the model to {args.output_dir}")
    if args.push_to_hub:
        try:
            commit = model.push_to_hub(destination.repo_id, **destination.options)
        except OSError as error:
            raise OSError(f"{error}; the model is saved, so try again with `arm-hf push`") from error
        print(f"Uploaded to {commit.repo_url}")
