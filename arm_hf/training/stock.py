"""What the stock `transformers.Trainer` needs to train any preset. `docs/dstc7.md` has the whole program."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor

from arm_hf.data.conversations import load_conversations
from arm_hf.model.modeling_arm import ArmModel
from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.model.network import RankingOutput
from arm_hf.training.batches import Collator, Rows
from arm_hf.training.losses import NO_REPLY, ranking_loss
from arm_hf.training.presets import PRESETS
from arm_hf.training.start import preset_name, starting_model


def from_preset(name: str, conversations: Dataset, source: str | None = None, **config: Any) -> RankerModel:
    """The model that `arm-hf train --preset NAME` would start from, with a vocabulary that fits the conversations.

    `source` stands for `--model_name_or_path`, and `config` for `--config`.
    """
    return starting_model(PRESETS[preset_name(name, source)], source, _read(conversations), config)


class RankingCollator:
    """Gives `Trainer` its `data_collator`, its `train_dataset` and its `compute_loss_func`.

    Attributes:
        dataset: The conversations as rows of up to six successive examples, which share the encoding of their turns.
    """

    def __init__(self, model: RankerModel, conversations: Dataset) -> None:
        rows = Rows(_read(conversations), {})
        if len(rows.counts) < 2:
            raise ValueError("training needs at least two different replies that follow a message")
        self.dataset = Dataset.from_dict({"row": range(len(rows))})
        self.dataset.set_transform(partial(_examples, rows))
        self._collator = Collator(model, rows, augment=isinstance(model, ArmModel))

    def __call__(self, records: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        """The model's inputs, and `labels`: (contexts, 1 + replies), the right reply's number and then the offsets."""
        if "examples" not in records[0]:
            raise ValueError("give Trainer the collator's `dataset`, and remove_unused_columns=False")
        batch = self._collator([record["examples"] for record in records])
        # `Trainer` hands the loss nothing of a batch but its labels.
        batch["labels"] = torch.column_stack([batch["labels"], batch.pop("logit_offsets")])
        return batch

    @staticmethod
    def loss(output: RankingOutput, labels: Tensor, num_items_in_batch: Tensor | None = None) -> Tensor:
        """The loss of `arm-hf train`, times this batch's share of the labels that one optimizer step sees."""
        share = 1 if num_items_in_batch is None else labels.ne(NO_REPLY).sum() / num_items_in_batch
        return share * ranking_loss(output, labels[:, 0].long(), labels[:, 1:], None)


def _read(conversations: Dataset) -> Dataset:
    if {"group", "messages"} <= set(conversations.column_names):  # as `load_conversations` leaves them
        return conversations
    return load_conversations(conversations.to_pandas())


def _examples(rows: Rows, batch: Mapping[str, list[int]]) -> dict[str, list]:
    return {"examples": [rows[number] for number in batch["row"]]}
