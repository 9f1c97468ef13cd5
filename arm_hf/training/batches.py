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
from arm_hf.training.habits import as_email, refused, with_emoji
from arm_hf.training.losses import NO_REPLY
from arm_runtime.text.conversation import ASSISTANT, USER, Turn
from arm_runtime.text.glossary import Glossary

EXAMPLES_PER_ROW = 6
TRAINING_TOKENS = 128  # of each text: its beginning and its end
_FILE_CANDIDATES = 2  # wrong candidates of a DSTC7 example that join its batch, drawn anew each epoch
_RECURRING = 5  # a reply that was sent this often is a canned one
_CANNED_SHARE = 0.3
_MARGINS = {ASSISTANT: 2.0, USER: 4.0}  # logits by which the right reply should beat a rewording of a turn
_MASKED = -1e4
_EMOJI_SHARE, _EMAIL_SHARE = 0.03, 0.02  # of all texts; of the user's turns
_REFUSED_SHARE = 0.5  # of the agreements and requests in logs of canned replies
_SHORTEST_ECHO = 5  # words of an opening message; a shorter one may be the very title of its reply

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
        email_share: float = _EMAIL_SHARE,
    ) -> None:
        self.tokens, self.email_share = tokens, email_share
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
        labels = [columns[example.reply] for example in examples]
        refusals = self._refusals(windows) if self.augment and self.rows.canned and not self.teacher else {}

        turns, numbers = share_turns([*windows, *refusals.values()])
        texts = [text for _, text in turns] + replies
        glossaries = [self.model.glossary]
        if self.augment:
            disguise = Disguise()
            if self.model.config.use_knowledge:
                texts = [text if self._recurs(text) else disguise(text) for text in texts]
            texts = self._dressed(texts, turns, numbers)
            repeats, repeat_offsets = self._repeats(rows)
            texts, offsets = texts + repeats, np.concatenate([offsets, repeat_offsets], 1)
            glossaries.append(Glossary(disguise.entries))
        refusal_offsets = np.full((len(refusals), offsets.shape[1]), _MASKED, np.float32)
        for row, number in enumerate(refusals):
            refusal_offsets[row, labels[number]] = offsets[number, labels[number]] + _MARGINS[USER]
        return {
            **self.model.inputs(self.model.tokenize(texts, self.tokens), turns, numbers, glossaries),
            "labels": torch.tensor(labels + [NO_REPLY] * len(refusals)),
            "logit_offsets": torch.from_numpy(np.concatenate([offsets, refusal_offsets])),
            **extra,
        }

    def _refusals(self, windows: Sequence[Sequence[Turn]]) -> dict[int, list[Turn]]:
        """By number, windows whose last turn now says no, which logs seldom hold. Their logged reply is then wrong."""
        opposites = (refused(window[-1][1], window[-2][1] if len(window) > 1 else "") for window in windows)
        return {
            number: [*windows[number][:-1], (USER, opposite)]
            for number, opposite in enumerate(opposites)
            if opposite and random.random() < _REFUSED_SHARE
        }

    def _dressed(self, texts: list[str], turns: list[Turn], windows: list[list[int]]) -> list[str]:
        """Some of the user's turns as e-mails, and emoji here and there."""
        threads = {turn: window[:place] for window in windows for place, turn in enumerate(window)}
        dressed = [with_emoji(text) if random.random() < _EMOJI_SHARE else text for text in texts]
        for number, (role, _) in enumerate(turns):
            if role == USER and random.random() < self.email_share:
                dressed[number] = as_email(dressed[number], [texts[turn] for turn in threads[number]], texts)
        return dressed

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
        """Rewordings of what either side has typed before, each a wrong candidate in its own conversation alone."""
        texts, owners = [], []
        for row in rows:
            said = [text for role, text in self.model.window(row[-1].context) if role == ASSISTANT]
            if said and not self._recurs(earlier := random.choice(said)):
                texts.append(reword(earlier))
                owners.append((row, (ASSISTANT, earlier)))
            context = random.choice(row).context
            asked = [text for role, text in context[-1:] if role == USER]
            if (
                asked
                and (len(context) > 1 or len(asked[0].split()) >= _SHORTEST_ECHO)
                and random.random() < len(row) / 3
            ):
                texts.append(random.choice([asked[0], reword(asked[0]), reword(asked[0])]))
                owners.append((row, (USER, asked[0])))
        offsets = [
            [
                _MARGINS[turn[0]] if row is own and turn in e.context and turn[1] != e.reply else _MASKED
                for own, turn in owners
            ]
            for row in rows
            for e in row
        ]
        return texts, np.array(offsets, np.float32)
