"""Builds a trained model's memory of examples."""

import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from datasets import Dataset

from arm_hf.evaluation.examples import Example, examples_in
from arm_hf.training.opposites import refusals
from arm_runtime.bank.lessons import lessons_in
from arm_runtime.bank.reply import Reply, texts_of
from arm_runtime.memory.features import features_for
from arm_runtime.memory.regression import MAX_EXAMPLES, Table
from arm_runtime.memory.trained import UNKNOWN_REPLY, Memory, key_of
from arm_runtime.text.conversation import Turn, to_turns

_MOST_UNUSED = 5_000  # of a longer list, only the replies that have examples are remembered

logger = logging.getLogger("arm_hf")


class Remembering:
    """`memory` has the training examples, and `with_held_out` adds those of the validation."""

    def __init__(
        self,
        replies: Sequence[Reply],
        conversations: Dataset,
        approved: Mapping[str, str],
        validation: Sequence[Example],
        earlier: Memory | None,
    ) -> None:
        """`approved` maps logged replies to the texts of `replies`. `earlier` is the starting model's memory."""
        texts = texts_of(replies)
        lessons = [lesson for row, reply in enumerate(replies) for lesson in lessons_in(reply, row)]
        logged = deque(_sent(conversations, approved, set(texts)), MAX_EXAMPLES)
        if len(logged) == MAX_EXAMPLES:
            logger.warning("The memory keeps only the last %d examples; the weights learn from all", MAX_EXAMPLES)
        questions = [turns[-1][1] for turns, _ in logged] + [lesson.turns[-1][1] for lesson in lessons]
        features = earlier.features if earlier and earlier.features.sentences else features_for(questions, texts)

        taught = [*((lesson.content(), texts[lesson.row]) for lesson in lessons), *logged]
        if len(replies) > _MOST_UNUSED:
            used = {text for _, text in taught}
            replies = [reply for reply, text in zip(replies, texts, strict=True) if text in used]
        if declined := list(islice(refusals(turns for turns, _ in logged), max(0, MAX_EXAMPLES - len(taught)) // 2)):
            replies, taught = [*replies, UNKNOWN_REPLY], taught + [(turns, UNKNOWN_REPLY) for turns in declined]
        self._labels = {text: label for label, text in reversed(list(enumerate(texts_of(replies))))}
        self.memory = Memory(features, Table.empty(), list(map(key_of, replies)))
        self.memory = replace(self.memory, table=self._table([*((text, text) for text in self._labels), *taught]))
        held_out = ((to_turns(e.messages), e.candidates[right]) for e in validation for right in e.right)
        self._held_out = self._table([(turns, text) for turns, text in held_out if turns and text in self._labels])
        if earlier:
            self.memory = self._with_earlier(earlier, replies)

    def with_held_out(self, memory: Memory) -> Memory:
        return replace(memory, table=memory.table.plus(self._held_out))

    def _table(self, taught: Sequence[tuple[Sequence[Turn] | str, str]]) -> Table:
        return Table(
            self.memory.features.examples(content for content, _ in taught),
            np.array([self._labels[text] for _, text in taught], np.int64),
            np.array([isinstance(content, str) for content, _ in taught], bool),
        )

    def _with_earlier(self, earlier: Memory, replies: Sequence[Reply]) -> Memory:
        """Keeps its replies, and those of its examples that the new data doesn't repeat."""
        keys, table, labels = list(self.memory.keys), self.memory.table, np.full(len(earlier.keys), -1)
        for text, old in zip(texts_of(replies), earlier.link(replies, as_whole=True).labels, strict=True):
            if old >= 0:
                labels[old] = self._labels[text]
        retired = labels < 0
        labels[retired] = len(keys) + np.arange(retired.sum())
        keys += [earlier.keys[old] for old in np.flatnonzero(retired)]
        repeated = {*_spellings(table), *_spellings(self._held_out)}
        fresh = np.array([spelling not in repeated for spelling in _spellings(earlier.table)], bool)
        titles = earlier.table.titles
        rows = np.flatnonzero(fresh & ~titles)[::-1][: max(0, MAX_EXAMPLES - len(table))]
        rows = np.union1d(rows, np.flatnonzero(titles & retired[earlier.table.labels]))
        table = table.plus(earlier.table.select(rows, labels[earlier.table.labels[rows]]))
        return replace(self.memory, table=table, keys=keys)


def _sent(conversations: Dataset, approved: Mapping[str, str], texts: set[str]) -> Iterator[tuple[list[Turn], str]]:
    for record in conversations:
        for context, answers in examples_in(record, approved):
            yield from ((context, text) for text in answers if context and text in texts)


def _spellings(table: Table) -> Iterator[int]:
    """Tell conversations apart, whichever encoder read them."""
    return (hash(vectors[1::2].tobytes()) for vectors in table.vectors)
