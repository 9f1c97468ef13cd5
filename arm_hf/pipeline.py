"""`transformers.pipeline("response-ranking")`"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from itertools import islice
from typing import Any

from transformers import AutoModel
from transformers.pipelines import PIPELINE_REGISTRY, Pipeline

from arm_runtime.bank.bank import ReplyBank
from arm_runtime.bank.reply import as_replies
from arm_runtime.checkpoint_format import BUNDLED
from arm_runtime.hits import Choice, Hit
from arm_runtime.ranker import Candidates
from arm_runtime.text.conversation import Conversation

_STREAM_BATCH = 64
_OPTIONS = [option.name for option in fields(Choice)]


class ResponseRankingPipeline(Pipeline):
    """Returns what `model.rank` returns, for one input or for each of many.

    An input is `{"messages": ..., "candidates": ...}`, or a conversation alone if `candidates=` is given to the call or
    to `pipeline`. Candidates are a list or a bank. A list of inputs gives a list; a dataset or generator, an iterator.
    """

    _load_tokenizer = False  # the model carries its own
    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = False

    def __init__(self, model: Any, **kwargs: Any) -> None:
        if not hasattr(model, "rank_batch"):
            raise ValueError(f"response-ranking needs an arm_hf model, not a {type(model).__name__}")
        kwargs.pop("local_files_only", None)  # `pipeline` has used it, and passes it on
        super().__init__(model, **{**kwargs, "tokenizer": model.tokenizer})

    def __call__(self, inputs: Any, *, batch_size: int | None = None, **options: Any) -> Any:
        # `Pipeline.__call__` pads and stacks tensors in a DataLoader; the model batches texts by itself.
        reading, ranking, _ = self._sanitize_parameters(**options)
        reading, ranking = self._preprocess_params | reading, self._forward_params | ranking
        if _is_one(inputs):
            return self._forward([self.preprocess(inputs, **reading)], **ranking)[0]
        whole = isinstance(inputs, Sequence)
        size = batch_size or self._batch_size or (None if whole else _STREAM_BATCH)
        if size is not None and size < 0:
            raise ValueError(f"batch_size must be positive, not {size}")
        results = self._stream((self.preprocess(item, **reading) for item in inputs), size, ranking)
        return list(results) if whole else results

    def _stream(self, items: Iterator[Any], size: int | None, ranking: dict[str, Any]) -> Iterator[list[Hit]]:
        while batch := list(islice(items, size)):
            yield from self._forward(batch, **ranking)

    def _sanitize_parameters(self, candidates: Candidates | None = None, **ranking: Any) -> tuple[dict, dict, dict]:
        if unknown := ranking.keys() - set(_OPTIONS):
            raise ValueError(
                f"response-ranking takes candidates, {', '.join(_OPTIONS)} and batch_size, not {min(unknown)}"
            )
        if candidates is None:
            return {}, ranking, {}
        return {"candidates": candidates if isinstance(candidates, ReplyBank) else as_replies(candidates)}, ranking, {}

    def preprocess(self, item: Any, candidates: Candidates | None = None) -> tuple[Conversation, Candidates]:
        if isinstance(item, Mapping):
            if "messages" not in item:
                raise ValueError("an input is a conversation, or a dict with 'messages' and 'candidates'")
            item, candidates = item["messages"], item.get("candidates", candidates)
        if candidates is None:
            raise ValueError("nothing to rank; give 'candidates' beside 'messages', or pass candidates=")
        return item, candidates

    def _forward(self, batch: list[tuple[Conversation, Candidates]], **options: Any) -> list[list[Hit]]:
        conversations, lists = zip(*batch, strict=True)
        if all(candidates is lists[0] for candidates in lists):
            return self.model.rank_batch(conversations, lists[0], **options)
        own = [candidates if isinstance(candidates, ReplyBank) else as_replies(candidates) for candidates in lists]
        return self.model.rank_batch(conversations, own, **options)

    def postprocess(self, hits: list[Hit]) -> list[Hit]:
        return hits

    def save_pretrained(self, save_directory: str | os.PathLike, **kwargs: Any) -> None:
        """Saves the model alone: a saved custom pipeline would demand `trust_remote_code` from everyone."""
        self.model.save_pretrained(save_directory, **kwargs)

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> Any:
        """The model's own upload, which is private by default."""
        return self.model.push_to_hub(repo_id, **kwargs)


def _is_one(inputs: Any) -> bool:
    if isinstance(inputs, str | Mapping) or not isinstance(inputs, Iterable):
        return True
    first = inputs[0] if isinstance(inputs, Sequence) and inputs else None
    return isinstance(first, Mapping) and "role" in first


PIPELINE_REGISTRY.register_pipeline(
    "response-ranking", ResponseRankingPipeline, AutoModel, default={"model": (str(BUNDLED), "main")}, type="text"
)
PIPELINE_REGISTRY.task_aliases.setdefault("text-ranking", "response-ranking")  # the Hub's name, in a model's card
