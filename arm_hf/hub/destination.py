"""Where a training run uploads its model."""

from typing import Any

from transformers import TrainerCallback, TrainingArguments

from arm_hf.hub.upload import open_repository


class Destination(TrainerCallback):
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
