"""What a bank was taught: its replies' titles and examples. It keeps their words, so that any encoder can read them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from arm_runtime.bank.reply import Reply, detached, texts_of, title_of
from arm_runtime.memory.features import Features, features_for
from arm_runtime.memory.regression import Table, check_count
from arm_runtime.text.conversation import ASSISTANT, USER, Conversation, Turn, to_turns

MAX_EXAMPLE_CHARACTERS = 1_000_000


class Lesson(NamedTuple):
    row: int
    kind: Literal["title", "given", "learned"]
    turns: tuple[Turn, ...]

    def content(self) -> str | tuple[Turn, ...]:
        """As `Features.examples` takes it."""
        return self.turns[0][1] if self.kind == "title" else self.turns

    def conversation(self) -> Conversation:
        if len(self.turns) == 1 and self.turns[0][0] == USER:
            return self.turns[0][1]
        return [{"role": ("user", "assistant")[role], "content": text} for role, text in self.turns]


def example_turns(conversation: Conversation, reply: Reply) -> tuple[Turn, ...]:
    """The turns before `reply`, whether or not the conversation ends with it."""
    turns = to_turns(conversation)
    if turns and turns[-1] == (ASSISTANT, texts_of([reply])[0]):
        turns.pop()
    if not any(text.strip() for _, text in turns):
        raise ValueError("an example must hold a message")
    if (size := sum(len(text) for _, text in turns)) > MAX_EXAMPLE_CHARACTERS:
        raise ValueError(f"an example of {size:,} characters is above the limit of {MAX_EXAMPLE_CHARACTERS:,}")
    return tuple(turns)


def lessons_in(reply: Reply, row: int) -> list[Lesson]:
    if isinstance(reply, str):
        return []
    lessons = [Lesson(row, "title", ((USER, title),))] if (title := title_of(reply)) else []
    examples = reply.get("examples")
    examples = examples.tolist() if isinstance(examples, np.ndarray) else examples
    if not isinstance(examples, list | tuple):
        if not isinstance(examples := detached(examples), str | None):
            raise ValueError(f"reply {row}: 'examples' must be a list of strings or of conversations")
        examples = [examples] if examples else []
    for number, example in enumerate(examples):
        try:
            lessons.append(Lesson(row, "given", example_turns(example, reply)))
        except ValueError as error:
            raise ValueError(f"reply {row}, example {number}: {error}") from None
    return lessons


@dataclass(frozen=True, eq=False)
class Lessons:
    """Never changes. `table` has a row for each of `items`."""

    items: list[Lesson] = field(default_factory=list)
    table: Table = field(default_factory=Table.empty)
    features: Features | None = None

    @classmethod
    def of(cls, items: list[Lesson], features: Features, vectors: np.ndarray | None = None) -> Lessons:
        vectors = features.examples(map(Lesson.content, items)) if vectors is None else vectors
        rows, titles = np.array([i.row for i in items], np.int64), np.array([i.kind == "title" for i in items], bool)
        return cls(items, Table(vectors, rows, titles), features)

    def plus(self, items: list[Lesson], replies: Sequence[Reply], features: Features | None) -> Lessons:
        """`features` are those of the model's memory. Without them, the first lessons choose the encoder."""
        if not items:
            return self
        check_count(len(self.items) + len(items))
        features = self.features or features or features_for([i.turns[-1][1] for i in items], texts_of(replies))
        return Lessons(self.items + items, self.table.plus(Lessons.of(items, features).table), features)

    def without(self, unwanted: Callable[[Lesson], bool]) -> Lessons:
        kept = [number for number, item in enumerate(self.items) if not unwanted(item)]
        if len(kept) == len(self.items):
            return self
        items = [self.items[number] for number in kept]
        return Lessons(items, self.table.select(np.array(kept)), self.features) if kept else Lessons()

    def of_rows(self, rows: Iterable[int]) -> Lessons:
        """For a bank that keeps only these rows."""
        moved = {old: new for new, old in enumerate(rows)} if self.items else {}
        kept = self.without(lambda item: item.row not in moved)
        items = [item._replace(row=moved[item.row]) for item in kept.items]
        return Lessons.of(items, kept.features, kept.table.vectors) if kept.features else kept

    def read_by(self, features: Features | None) -> Lessons:
        """With the vectors of `features`, if they are given."""
        if features is None or self.features is None:
            return self
        return (
            replace(self, features=features) if features.name == self.features.name else self.of(self.items, features)
        )

    @cached_property
    def examples(self) -> dict[int, list[Lesson]]:
        """By row, without titles."""
        found: dict[int, list[Lesson]] = {}
        for item in self.items:
            if item.kind != "title":
                found.setdefault(item.row, []).append(item)
        return found
