"""Saving, loading and uploading: a folder holds weights, config, tokenizer, glossary, card and code."""

import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any, Self

import torch
from huggingface_hub import CommitInfo, HfApi
from safetensors import SafetensorError
from transformers import PreTrainedModel, PreTrainedTokenizerFast
from transformers.utils import cached_file

from arm_hf.hub.code import copy_code
from arm_hf.hub.upload import hub_errors, open_repository
from arm_hf.model.configuration_ranker import FORMAT_VERSION, RankerConfig
from arm_runtime.storage import finish_save, staged
from arm_runtime.text.glossary import Glossary

GLOSSARY_FILE, CARD_FILE = "glossary.json", "README.md"
CARD_MODEL_ID = 'model_id = "{}"  # a folder or a Hub id'  # the line of a card's example that an upload fills in
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


class Checkpoint(PreTrainedModel):
    """A `PreTrainedModel` that carries its tokenizer, glossary and model card with it."""

    config: RankerConfig

    def __init__(self, config: RankerConfig) -> None:
        super().__init__(config)
        self.tokenizer: Any = None
        self.glossary = Glossary({})
        self.card: str | None = None

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike, *args: Any, **kwargs: Any) -> Self:
        """Loads as float32, whatever is stored or asked for, and refuses a checkpoint with anything missing."""
        source = pretrained_model_name_or_path
        if finish_save(Path(source)):
            kwargs.pop("config", None)  # `AutoModel` has read the config of the save before
        hub = {name: kwargs[name] for name in _HUB_OPTIONS if kwargs.get(name) is not None}
        wants_report = kwargs.pop("output_loading_info", False)
        kwargs.pop("torch_dtype", None)
        kwargs.update(dtype=torch.float32, output_loading_info=True, use_safetensors=True, ignore_mismatched_sizes=True)
        try:
            model, report = super().from_pretrained(source, *args, **kwargs)
        except SafetensorError as error:
            raise ValueError(f"{source}: the weights file is truncated or damaged ({error})") from None
        if model.config.format_version > FORMAT_VERSION:
            raise ValueError(f"{source}: saved by a newer arm_hf (format {model.config.format_version}); upgrade")
        if wrong := [*report["missing_keys"], *report["mismatched_keys"], *report["unexpected_keys"]]:
            raise ValueError(f"{source}: the weights are not this model's: {len(wrong)} differ, such as {wrong[0]}")
        model._load_companions(source, hub)
        return (model, report) if wants_report else model  # type: ignore[return-value]

    def _load_companions(self, source: str | os.PathLike, hub: dict[str, Any]) -> None:
        name = "tokenizer.json"
        try:
            cached_file(source, name, **hub)
            self.tokenizer = PreTrainedTokenizerFast.from_pretrained(source, **hub)
            if len(self.tokenizer) != self.config.vocab_size:
                raise ValueError(f"it has {len(self.tokenizer)} tokens, the weights {self.config.vocab_size}")
            name = GLOSSARY_FILE
            self.glossary = self.glossary.merged(json.loads(Path(cached_file(source, name, **hub)).read_bytes()))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{source}: {name} is missing, damaged or not this model's ({error})") from None
        if card := cached_file(source, CARD_FILE, _raise_exceptions_for_missing_entries=False, **hub):
            self.card = Path(card).read_text("utf-8-sig")

    def save_pretrained(self, save_directory: str | os.PathLike, is_main_process: bool = True, **kwargs: Any) -> None:
        """Saves everything. Weights are stored as float16 where that loses nothing."""
        if not is_main_process:
            return
        if kwargs.pop("push_to_hub", False):
            raise ValueError("save_pretrained does not upload; call push_to_hub")
        weights = kwargs.pop("state_dict", None) or self.state_dict()
        if all(w.is_floating_point() and w.half().float().equal(w) for w in weights.values()):
            weights = {name: weight.half() for name, weight in weights.items()}
        for name in self.config.sub_configs:
            if (part := getattr(self.config, name)) is not None:
                part.name_or_path = ""  # it can be a local path, and transformers drops only the outer one
        with staged(Path(save_directory)) as stage:
            super().save_pretrained(stage, state_dict=weights, **kwargs)
            copy_code(type(self).__module__, stage)
            self.tokenizer.save_pretrained(stage)
            (stage / GLOSSARY_FILE).write_text(json.dumps(self.glossary.entries, indent=0), "utf-8")
            if self.card:
                (stage / CARD_FILE).write_text(self.card, "utf-8")

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        token: bool | str | None = None,
        revision: str | None = None,
        **commit: Any,
    ) -> CommitInfo:
        """Uploads what `save_pretrained` writes, and nothing else.

        Args:
            repo_id: `owner/name`, or a name in your own account.
            private: A new repository is private, and an existing public one is refused, unless this is False.
            token: By default, that of `hf auth login` or `HF_TOKEN`.
            revision: A branch, which is created if need be.
            commit: Options of `HfApi.upload_folder`, such as `commit_message`.
        """
        repo_id, api = open_repository(repo_id, "model", private, token), HfApi(token=token)
        commit.setdefault("commit_message", "Upload model")
        with tempfile.TemporaryDirectory() as folder, hub_errors(repo_id):
            self.save_pretrained(folder)
            if self.card:
                card = re.sub(CARD_MODEL_ID.format(".*"), CARD_MODEL_ID.format(repo_id), self.card)
                Path(folder, CARD_FILE).write_text(card, "utf-8")
            if revision and not revision.startswith("refs/"):
                api.create_branch(repo_id, branch=revision, exist_ok=True)
            return api.upload_folder(repo_id=repo_id, folder_path=folder, revision=revision, **commit)
