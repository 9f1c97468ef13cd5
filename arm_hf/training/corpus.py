"""The texts of the training conversations, and statistics of their tokens."""

from collections.abc import Iterator

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor

from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.training.vocabulary import widely_used, without_identifiers
from arm_runtime.text.tokens import ID_MASK

_SAMPLE = 100_000


def grouped_texts(conversations: Dataset, most: int | None = None) -> Iterator[tuple[str, list[str]]]:
    """Each conversation's group and texts; with `most`, of an even sample."""
    if most:
        conversations = conversations.select(range(0, len(conversations), len(conversations) // most + 1))
    columns = [name for name in ("group", "messages", "answers") if name in conversations.features]
    for record in conversations.select_columns(columns):
        yield record["group"], [message["content"] for message in record["messages"]] + record.get("answers", [])


def sampled_texts(conversations: Dataset, most: int = _SAMPLE) -> list[str]:
    """The texts of enough conversations for word statistics."""
    return [text for _, texts in grouped_texts(conversations, most) for text in texts]


def common_tokens(model: RankerModel, conversations: Dataset) -> np.ndarray:
    """The ids of the tokens that enough conversations use, outside addresses and long numbers."""

    def ids(texts: list[str]) -> list[int]:
        return (model.tokenize(list(map(without_identifiers, texts))).codes & ID_MASK).tolist()

    return np.array(sorted(widely_used((group, ids(texts)) for group, texts in grouped_texts(conversations))), np.int64)


def log_idf(model: RankerModel, conversations: Dataset) -> Tensor:
    """(vocabulary,) A token that few conversations use counts as unused, so that nothing tells the two apart."""
    tokens, size = model.tokenize(sampled_texts(conversations)), model.config.vocab_size
    owners = np.arange(len(tokens.lengths)).repeat(tokens.lengths)
    frequency = np.bincount(np.unique(owners * size + (tokens.codes & ID_MASK)) % size, minlength=size)
    frequency *= np.isin(np.arange(size), common_tokens(model, conversations))
    return torch.from_numpy(np.log(np.log((len(tokens.lengths) + 10) / (frequency + 3)))).float()
