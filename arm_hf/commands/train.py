"""`arm-hf train`, and `accelerate launch scripts/train.py`"""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from accelerate import PartialState
from transformers import TrainerCallback, TrainingArguments

from arm_hf.evaluation.report import as_markdown
from arm_hf.model.upload import open_repository
from arm_hf.training.run import Options, train


class _Destination(TrainerCallback):
    """Checks the repository before the first step, but after the flags and files, so that a typo creates none."""

    def __init__(self, repo_id: str, public: bool) -> None:
        self.repo_id, self.public = repo_id, public
        self.options: dict[str, Any] = {}

    def on_init_end(self, args: TrainingArguments, *_: Any, **__: Any) -> None:
        if self.public and args.hub_private_repo:
            raise ValueError("--public contradicts --hub_private_repo; give one of them")
        private = False if self.public else args.hub_private_repo
        token, args.hub_token = args.hub_token, None  # checkpoints pickle these arguments
        self.options = {"private": private, "token": token, "revision": args.hub_revision}
        if args.process_index == 0:
            self.repo_id = open_repository(self.repo_id, "model", private, token)


def run(args: Namespace) -> None:
    given = {**vars(args), "mapping": dict(args.map), "config": dict(args.config)}
    options = Options(**{field.name: given[field.name] for field in fields(Options)})
    destination = _Destination(args.hub_model_id or Path(args.output_dir).resolve().name, args.public)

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
