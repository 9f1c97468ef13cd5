"""Saving, loading and uploading: a folder holds weights, config, tokenizer, glossary, memory, card and code."""

import json
import logging
import os
import re
import tempfile
from pathlib import Path
from typing import Any, Self

import torch
from huggingface_hub import CommitInfo, HfApi, ModelCard
from safetensors import SafetensorError
from transformers import PreTrainedModel, PreTrainedTokenizerFast
from transformers.utils import cached_file

from arm_hf.hub.code import copied_code, flat_code
from arm_hf.hub.upload import hub_errors, open_repository
from arm_hf.model.configuration_ranker import RankerConfig
from arm_runtime.checkpoint_format import (
    CARD_FILE,
    CONFIG_FILE,
    FORMAT_VERSION,
    GLOSSARY_FILE,
    SHARDS_FILE,
    TOKENIZER_CONFIG_FILE,
    TOKENIZER_FILE,
    WEIGHTS_FILE,
    check_version,
    check_vocabulary,
    read_glossary,
    reading,
)
from arm_runtime.memory.trained import MEMORY_FILE, MEMORY_FILES, Memory
from arm_runtime.storage import check_free, finish_save, staged
from arm_runtime.text.glossary import Glossary

CARD_MODEL_ID = 'model_id = "{}"  # a folder or a Hub id'  # the line of a card's example that an upload fills in
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
_FILES = {CONFIG_FILE, WEIGHTS_FILE, SHARDS_FILE, TOKENIZER_FILE, TOKENIZER_CONFIG_FILE, GLOSSARY_FILE, CARD_FILE}
_FILES.update(MEMORY_FILES)
_MEMORY_STAYS = (
    "The memory holds customers' words as vectors, so it is not uploaded, and the copy will rank less well. "
    "To upload it, pass --include_memory (include_memory=True in Python)."
)

logger = logging.getLogger("arm_hf")


def model_files(folder: Path) -> set[str]:
    """The files in `folder` that the save of a model wrote."""
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
        if not {"format_version", "calibration_candidates"} <= config.keys():
            return set()
    except AttributeError, OSError, ValueError:
        return set()
    code = copied_code(folder, [entry.split(".")[0] for entry in config.get("auto_map", {}).values()])
    return _FILES | code | {shard.name for shard in folder.glob("model-?????-of-?????.safetensors")}


class Checkpoint(PreTrainedModel):
    """A `PreTrainedModel` that carries its tokenizer, glossary, memory and model card with it."""

    config: RankerConfig

    def __init__(self, config: RankerConfig) -> None:
        super().__init__(config)
        self.tokenizer: Any = None
        self.glossary = Glossary({})
        self.memory: Memory | None = None
        self.card: str | None = None

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike, *args: Any, **kwargs: Any) -> Self:
        """Loads as float32, whatever is stored or asked for, and refuses a checkpoint with anything missing."""
        source = pretrained_model_name_or_path
        if finish_save(Path(source, kwargs.get("subfolder") or "")):
            kwargs.pop("config", None)  # `AutoModel` has read the config of the save before
        hub = {name: kwargs[name] for name in _HUB_OPTIONS if kwargs.get(name) is not None}
        wants_report = kwargs.pop("output_loading_info", False)
        kwargs.pop("torch_dtype", None)
        kwargs.update(dtype=torch.float32, output_loading_info=True, use_safetensors=True, ignore_mismatched_sizes=True)
        try:
            model, report = super().from_pretrained(source, *args, **kwargs)
        except SafetensorError as error:
            raise ValueError(f"{source}: the weights file is truncated or damaged ({error})") from None
        check_version(source, model.config.format_version)
        if wrong := [*report["missing_keys"], *report["mismatched_keys"], *report["unexpected_keys"]]:
            raise ValueError(f"{source}: the weights are not this model's: {len(wrong)} differ, such as {wrong[0]}")
        for tensor in (*model.parameters(), *model.buffers()):
            tensor.data = tensor.data.clone()  # they are mapped from the file, and would change with it
        model._load_companions(source, hub)
        return (model, report) if wants_report else model  # type: ignore[return-value]

    def _load_companions(self, source: str | os.PathLike, hub: dict[str, Any]) -> None:
        with reading(source, TOKENIZER_FILE):
            cached_file(source, TOKENIZER_FILE, **hub)
            self.tokenizer = PreTrainedTokenizerFast.from_pretrained(source, **hub)
            check_vocabulary(len(self.tokenizer), self.config)
        with reading(source, GLOSSARY_FILE):
            self.glossary = read_glossary(cached_file(source, GLOSSARY_FILE, **hub))

        def file(name: str) -> Path:
            if path := cached_file(source, name, _raise_exceptions_for_missing_entries=False, **hub):
                return Path(path)
            raise FileNotFoundError(f"there is no {name}")

        with reading(source, MEMORY_FILE):
            self.memory = Memory.load(file)
        if card := cached_file(source, CARD_FILE, _raise_exceptions_for_missing_entries=False, **hub):
            self.card = Path(card).read_text("utf-8-sig")

    @classmethod
    def check_folder(cls, folder: str | os.PathLike) -> None:
        """Raises if a save with a card would replace a file that is not an earlier model's."""
        check_free(Path(folder), _FILES | flat_code(cls.__module__).keys(), model_files)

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
        self.config.format_version = FORMAT_VERSION
        spared = set() if self.card else {CARD_FILE}  # it may be the user's
        with staged(Path(save_directory), lambda folder: model_files(folder) - spared, [MEMORY_FILE]) as stage:
            super().save_pretrained(stage, state_dict=weights, **kwargs)
            for name, source in flat_code(type(self).__module__).items():
                (stage / name).write_text(source, "utf-8")
            self.tokenizer.save_pretrained(stage)
            (stage / GLOSSARY_FILE).write_text(json.dumps(self.glossary.entries, indent=0), "utf-8")
            if self.memory:
                self.memory.save(stage)
            if self.card:
                (stage / CARD_FILE).write_text(self.card, "utf-8")

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        token: bool | str | None = None,
        revision: str | None = None,
        tags: list[str] | None = None,
        include_memory: bool = False,
        **commit: Any,
    ) -> CommitInfo:
        """Uploads what `save_pretrained` writes, but for the memory, and nothing else.

        Args:
            repo_id: `owner/name`, or a name in your own account.
            private: A new repository is private, and an existing public one is refused, unless this is False.
            token: By default, that of `hf auth login` or `HF_TOKEN`.
            revision: A branch, which is created if need be.
            tags: Are added to those of the card.
            include_memory: Uploads the memory too. Its vectors tell much of what customers wrote.
            commit: Options of `HfApi.upload_folder`, such as `commit_message`.
        """
        repo_id, api = open_repository(repo_id, "model", private, token), HfApi(token=token)
        commit.setdefault("commit_message", "Upload model")
        with tempfile.TemporaryDirectory() as folder, hub_errors(repo_id):
            self.save_pretrained(folder)
            if not include_memory:
                for name in MEMORY_FILES:
                    Path(folder, name).unlink(missing_ok=True)
                if self.memory:
                    logger.warning(_MEMORY_STAYS)
            earlier = commit.get("delete_patterns") or []  # a memory in the repository would not fit the new weights
            commit["delete_patterns"] = [*MEMORY_FILES, *([earlier] if isinstance(earlier, str) else earlier)]
            if text := re.sub(CARD_MODEL_ID.format(".*"), CARD_MODEL_ID.format(repo_id), self.card or ""):
                Path(folder, CARD_FILE).write_text(text, "utf-8")
            if tags := [*(self.model_tags or ()), *([tags] if isinstance(tags, str) else tags or ())]:
                card = ModelCard(text)
                card.data["tags"] = list(dict.fromkeys([*(card.data.get("tags") or ()), *tags]))
                card.save(Path(folder, CARD_FILE))
            if revision and not revision.startswith("refs/"):
                api.create_branch(repo_id, branch=revision, exist_ok=True)
            return api.upload_folder(repo_id=repo_id, folder_path=folder, revision=revision, **commit)
