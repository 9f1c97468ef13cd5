"""Conversations to training batches. Every context is scored against every distinct reply of its batch."""

import hashlib
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor

from arm_hf.evaluation.examples import examples_in
from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.model.network import share_turns
from arm_hf.training.augmentation import Disguise, reword
from arm_runtime.text.conversation import ASSISTANT, Turn
from arm_runtime.text.glossary import Glossary

EXAMPLES_PER_ROW = 6
TRAINING_TOKENS = 128  # of each text: its beginning and its end
_FILE_CANDIDATES = 2  # wrong candidates of a DSTC7 example that join its batch, drawn anew each epoch
_RECURRING = 5  # a reply that was sent this often is a canned one
_CANNED_SHARE = 0.3
_REPEAT_MARGIN = 2.0  # logits by which the right reply should beat a rewording
_MASKED = -1e4

Teacher = Callable[[Sequence[Sequence[Turn]], Sequence[str]], Tensor]  # (contexts, replies) logits


class Example(NamedTuple):
    context: Sequence[Turn]
    reply: str
    group: str
    wrong: Sequence[str]
    also_right: Sequence[str]


class Rows(torch.utils.data.Dataset):
    """A row is a few successive examples of one conversation, which share the encoding of their turns."""

    def __init__(self, conversations: Dataset, approved: Mapping[str, str]) -> None:
        self.conversations, self.approved = conversations, approved
        self.counts: Counter[bytes] = Counter()
        rows, digest = [], hashlib.sha256()
        for number, record in enumerate(conversations.select_columns(_light_columns(conversations))):
            replies = [answers[0] for _, answers in examples_in(record, approved) if answers]
            self.counts.update(map(_key, replies))
            digest.update(ascii((record["messages"], replies)).encode())
            rows += [(number, start) for start in range(0, len(replies), EXAMPLES_PER_ROW)]
        self.rows = np.array(rows, np.int64)
        self.examples, self.digest = self.counts.total(), digest.hexdigest()
        recurring = sum(count for count in self.counts.values() if count >= _RECURRING)
        self.canned = "answers" not in conversations.features and recurring > _CANNED_SHARE * self.examples

    def times_sent(self, reply: str) -> int:
        return self.counts[_key(self.approved.get(reply, reply))]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> list[Example]:
        number, start = self.rows[index].tolist()
        record = self.conversations[number]
        wrong = [text for text in record.get("candidates", ()) if text not in record["answers"]]
        return [
            Example(context, random.choice(answers), record["group"], wrong, answers)
            for context, answers in examples_in(record, self.approved)[start : start + EXAMPLES_PER_ROW]
        ]


def _key(text: str) -> bytes:
    """Small, and unlike `hash` the same in every process."""
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()


def _light_columns(conversations: Dataset) -> list[str]:
    return [name for name in conversations.column_names if not name.startswith("candidate")]


class Collator:
    def __init__(
        self,
        model: RankerModel,
        rows: Rows,
        augment: bool,
        tokens: int = TRAINING_TOKENS,
        teacher: Teacher | None = None,
    ) -> None:
        self.tokens = tokens
        self.model, self.rows, self.augment, self.teacher = model, rows, augment, teacher

    def _recurs(self, text: str) -> bool:
        return self.rows.times_sent(text) >= _RECURRING

    def __call__(self, rows: list[list[Example]]) -> dict[str, Any]:
        examples = [example for row in rows for example in row]
        windows = [self.model.window(example.context) for example in examples]
        wrong = [text for e in examples for text in random.sample(e.wrong, min(len(e.wrong), _FILE_CANDIDATES))]
        replies = list(dict.fromkeys([example.reply for example in examples] + wrong))
        columns = {reply: column for column, reply in enumerate(replies)}
        offsets = self._offsets(examples, columns)
        extra = {"teacher_logits": self.teacher(windows, replies) + torch.from_numpy(offsets)} if self.teacher else {}

        turns, numbers = share_turns(windows)
        texts = [text for _, text in turns] + replies
        glossaries = [self.model.glossary]
        if self.augment:
            disguise = Disguise()
            if self.model.config.use_knowledge:
                texts = [text if self._recurs(text) else disguise(text) for text in texts]
            repeats, repeat_offsets = self._repeats(rows)
            texts, offsets = texts + repeats, np.concatenate([offsets, repeat_offsets], 1)
            glossaries.append(Glossary(disguise.entries))
        return {
            **self.model.inputs(self.model.tokenize(texts, self.tokens), turns, numbers, glossaries),
            "labels": torch.tensor([columns[example.reply] for example in examples]),
            "logit_offsets": torch.from_numpy(offsets),
            **extra,
        }

    def _offsets(self, examples: list[Example], columns: dict[str, int]) -> np.ndarray:
        """(examples, replies), added to the logits in the loss."""
        offsets = np.zeros((len(examples), len(columns)), np.float32)
        if self.rows.canned:
            # Common replies are wrong candidates more often. Taking that chance out leaves their frequency in the
            # weights. Among free text it would put "yes" first everywhere.
            share = np.array([max(1, self.rows.times_sent(reply)) for reply in columns]) / (self.rows.examples + 1)
            offsets -= np.log(1 - (1 - share) ** len(examples))
        # What is said later in the same thread may be right too. Earlier replies and canned ones stay in.
        threads: dict[str, list[str]] = {}
        for example in examples:
            if not self._recurs(example.reply):
                threads.setdefault(example.group, []).append(example.reply)
        for row, example in enumerate(examples):
            doubtful = {*threads.get(example.group, ())} - {text for _, text in example.context}
            masked = doubtful.union(example.also_right).intersection(columns) - {example.reply}
            offsets[row, [columns[reply] for reply in masked]] = _MASKED
        return offsets

    def _repeats(self, rows: list[list[Example]]) -> tuple[list[str], np.ndarray]:
        """Rewordings of what the assistant has typed before, each a wrong candidate in its own conversation alone."""
        texts, owners = [], []
        for row in rows:
            said = [text for role, text in self.model.window(row[-1].context) if role == ASSISTANT]
            if said and not self._recurs(earlier := random.choice(said)):
                texts.append(reword(earlier))
                owners.append((row, earlier))
        offsets = [
            [
                _REPEAT_MARGIN if row is own and (ASSISTANT, text) in e.context and text != e.reply else _MASKED
                for own, text in owners
            ]
            for row in rows
            for e in row
        ]
        return texts, np.array(offsets, np.float32)
