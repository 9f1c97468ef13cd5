"""Reply banks: replies that were tokenised and encoded once, with the examples that they were taught."""

import logging
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from arm_runtime.bank.bank_format import Stored, read_stored, write_stored
from arm_runtime.bank.catalogue import Catalogue
from arm_runtime.bank.lessons import Lesson, Lessons, example_turns, lessons_in
from arm_runtime.bank.reply import Reply, as_name, as_replies, detached, id_of, texts_of
from arm_runtime.bank.search import SearchIndex
from arm_runtime.memory.features import Features
from arm_runtime.memory.recall import Recall
from arm_runtime.memory.trained import Links, Memory
from arm_runtime.text.conversation import Conversation, to_turns
from arm_runtime.text.glossary import Glossary
from arm_runtime.text.tokens import Tokens

logger = logging.getLogger("arm_hf")


class Encoder(Protocol):
    """What a bank needs of its model."""

    glossary: Glossary
    memory: Memory | None

    def fingerprint(self) -> str: ...
    def tokenize(self, texts: Sequence[str]) -> Tokens: ...
    def bank_vectors(self, tokens: Tokens, glossary: Glossary) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Contents:
    """A bank at one moment. A change makes new contents, so readers need no lock and caches can't go stale."""

    replies: list[Reply]  # without their examples
    catalogue: Catalogue
    index: SearchIndex
    fingerprint: str
    glossary: Glossary
    lessons: Lessons
    memory: Memory | None
    links: Links
    key: object = field(default_factory=object)  # names these encodings in a cache without keeping them alive

    @property
    def tokens(self) -> Tokens:
        return self.index.tokens

    @cached_property
    def recall(self) -> Recall | None:
        """None where no reply has an example."""
        memory = self.memory if self.links.labels.max(initial=-1) >= 0 else None
        features = self.lessons.features or (memory.features if memory else None)
        return Recall(features, memory, self.links, self.lessons.table, as_whole=True) if features else None


class ReplyBank(Sequence[Reply]):
    """Made by `model.index` or `model.load_bank`. Safe to rank against while another thread changes it."""

    _contents: Contents

    def __init__(self, model: Encoder, replies: Iterable[Reply]) -> None:
        self._model, self._lock = model, threading.RLock()
        if isinstance(replies, ReplyBank):
            given = replies._contents
            self._contents = self._encoded(given.replies, given.lessons)
        else:
            self._contents = self._encoded([], Lessons())
            self.add(replies)

    def __len__(self) -> int:
        return len(self._contents.replies)

    def __getitem__(self, position: Any) -> Any:
        contents = self._contents
        rows = range(len(contents.replies))[position]
        return [_whole(contents, row) for row in rows] if isinstance(rows, range) else _whole(contents, rows)

    def __iter__(self) -> Iterator[Reply]:
        contents = self._contents
        return (_whole(contents, row) for row in range(len(contents.replies)))

    def __getstate__(self) -> tuple[Encoder, Contents]:
        return self._model, replace(self._contents)

    def __setstate__(self, state: tuple[Encoder, Contents]) -> None:
        (self._model, self._contents), self._lock = state, threading.RLock()

    def contents(self, model: Encoder) -> Contents:
        """The bank for `model` as it is now: replies that a change of glossary touches are encoded again."""
        contents, glossary, memory = self._contents, model.glossary, model.memory
        if contents.fingerprint != model.fingerprint():
            raise ValueError("this bank was encoded by other weights; rebuild it with model.index(bank)")
        if contents.glossary is glossary and contents.memory is memory:
            return contents
        with self._lock:
            contents = self._contents
            index = contents.index
            if len(rows := glossary.changed_texts(contents.tokens, contents.glossary.entries)):
                vectors = index.vectors.copy()
                vectors[rows] = model.bank_vectors(contents.tokens.select(rows), glossary)
                index = SearchIndex(contents.tokens, vectors)
            self._contents = _contents(model, contents.replies, index, glossary, contents.lessons)
            return self._contents

    def add(self, replies: Iterable[Reply]) -> None:
        """Appends replies; those already there keep their `corpus_id`."""
        replies = as_replies(replies)
        texts = texts_of(replies)
        with self._lock:
            old = self.contents(self._model)
            _check_ids(old, replies)
            rows = enumerate(replies, len(old.replies))
            taught = [lesson for row, reply in rows for lesson in lessons_in(reply, row)]
            kept = old.replies + list(map(_kept, replies))
            lessons = old.lessons.plus(taught, kept, _features(old.memory))
            self._contents = _contents(self._model, kept, self._appended(old, texts), old.glossary, lessons)

    def update(self, replies: Iterable[Mapping[str, Any]]) -> None:
        """Changes the given fields of the replies with these ids. What `learn` taught them stays."""
        replies = as_replies(replies)  # type: ignore[assignment]
        with self._lock:
            old, changes = self.contents(self._model), dict[int, dict[str, Any]]()
            for number, reply in enumerate(replies):
                if not isinstance(reply, Mapping) or (name := id_of(reply)) is None:
                    raise ValueError(f"reply {number} must be a dict with the 'id' of the reply to change")
                if name not in old.catalogue.rows_by_id:
                    raise ValueError(f"the bank has no reply with the id {name!r}; use add for a new one")
                changes.setdefault(old.catalogue.row_of(name), {}).update(reply)
            kept = list(old.replies)
            for row, fields in changes.items():
                kept[row] = {**kept[row], **_kept(fields)}  # type: ignore[dict-item]
            texts, order = texts_of(kept), np.arange(len(kept))
            order[list(changes)] = len(kept) + np.arange(len(changes))
            index = _selected(self._appended(old, [texts[row] for row in changes]), order)

            learned = {(item.row, item.turns) for item in old.lessons.items if item.kind == "learned"}
            given = (item for row in changes for item in lessons_in({**changes[row], "text": texts[row]}, row))
            taught = [item for item in given if item.kind == "title" or (item.row, item.turns) not in learned]
            fields_of = {"title": "title", "given": "examples", "learned": None}
            lessons = old.lessons.without(
                lambda item: item.row in changes and fields_of[item.kind] in changes[item.row]
            )
            lessons = lessons.plus(taught, kept, _features(old.memory) or old.lessons.features)
            self._contents = _contents(self._model, kept, index, old.glossary, lessons)

    def remove(self, corpus_ids: Iterable[int] = (), *, ids: Iterable[Any] = ()) -> None:
        """Removes replies, with their examples, by position or by the `id` that you gave them. Later ones move up."""
        if isinstance(ids, str):
            raise ValueError("ids must be a list")
        with self._lock:
            old, gone, ids = self.contents(self._model), set(corpus_ids), list(ids)
            named, positions = old.catalogue.rows_by_id, range(len(old.replies))
            if absent := [row for row in gone if row not in positions] + [i for i in ids if as_name(i) not in named]:
                raise ValueError(f"the bank has no reply {absent[0]!r}; give positions, or your own ids as ids=[...]")
            gone.update(row for name in ids for row in named[as_name(name)])
            rows = np.delete(np.arange(len(old.replies)), list(gone))
            replies, lessons = [old.replies[row] for row in rows], old.lessons.of_rows(rows.tolist())
            self._contents = _contents(self._model, replies, _selected(old.index, rows), old.glossary, lessons)

    def learn(self, conversation: Conversation, reply: Any) -> None:
        """Adds an example: the reply with this id, or else this text, was the right one after `conversation`."""
        self.learn_all([(conversation, reply)])

    def learn_all(self, examples: Iterable[tuple[Conversation, Any]]) -> None:
        """`learn` for many pairs of a conversation and a reply. If one is refused, none is learned."""
        with self._lock:
            old = self.contents(self._model)
            rows = ((conversation, old.catalogue.row_of(reply)) for conversation, reply in examples)
            taught = [Lesson(row, "learned", example_turns(chat, old.replies[row])) for chat, row in rows]
            self._contents = replace(old, lessons=old.lessons.plus(taught, old.replies, _features(old.memory)))

    def forget(self, conversation: Conversation) -> int:
        """Erases the examples that are this conversation, or the same one at an earlier turn. Returns their number."""
        turns = tuple(to_turns(conversation))
        with self._lock:
            old = self._contents
            lessons = old.lessons.without(lambda item: item.kind != "title" and item.turns == turns[: len(item.turns)])
            self._contents = replace(old, lessons=lessons)
            return len(old.lessons.items) - len(lessons.items)

    def save(self, folder: str | os.PathLike) -> None:
        """With examples, the files are for their owner alone."""
        held = self._contents
        write_stored(Path(folder), Stored(held.replies, held.index, held.fingerprint, held.glossary, held.lessons))

    @classmethod
    def load(cls, model: Encoder, folder: Path) -> ReplyBank:
        stored, bank = read_stored(folder, model.fingerprint(), _features(model.memory)), cls(model, [])
        if stored.index is None:
            logger.warning(f"{folder} was encoded by other weights; encoding it again. Save it to keep the result.")
            bank._contents = bank._encoded(stored.replies, stored.lessons)
        else:
            bank._contents = _contents(model, stored.replies, stored.index, stored.glossary, stored.lessons)
        return bank

    def _encoded(self, replies: list[Reply], lessons: Lessons) -> Contents:
        glossary = self._model.glossary
        return _contents(self._model, replies, self._index(texts_of(replies), glossary), glossary, lessons)

    def _index(self, texts: list[str], glossary: Glossary) -> SearchIndex:
        tokens = self._model.tokenize(texts)
        return SearchIndex(tokens, self._model.bank_vectors(tokens, glossary))

    def _appended(self, old: Contents, texts: list[str]) -> SearchIndex:
        new = self._index(texts, old.glossary)
        if not old.replies:
            return new
        return SearchIndex(Tokens.join([old.tokens, new.tokens]), np.concatenate([old.index.vectors, new.vectors]))


def _contents(
    model: Encoder, replies: list[Reply], index: SearchIndex, glossary: Glossary, lessons: Lessons
) -> Contents:
    memory = model.memory
    links = memory.link(replies, as_whole=True) if memory else Links.none(len(replies))
    lessons = lessons.read_by(_features(memory))
    return Contents(replies, Catalogue(replies), index, model.fingerprint(), glossary, lessons, memory, links)


def _features(memory: Memory | None) -> Features | None:
    return memory.features if memory else None


def _selected(index: SearchIndex, rows: np.ndarray) -> SearchIndex:
    return SearchIndex(index.tokens.select(rows), index.vectors[rows])


def _check_ids(old: Contents, replies: list[Reply]) -> None:
    first = {name: rows[0] for name, rows in old.catalogue.rows_by_id.items()}
    for row, name in enumerate(map(id_of, replies), len(old.replies)):
        if name and first.setdefault(name, row) != row:
            raise ValueError(f"replies {first[name]} and {row} have the same id, {name!r}; give each its own")


def _kept(reply: Reply) -> Reply:
    return reply if isinstance(reply, str) else detached({k: v for k, v in reply.items() if k != "examples"})


def _whole(contents: Contents, row: int) -> Reply:
    if isinstance(reply := contents.replies[row], str):
        return reply
    examples = [lesson.conversation() for lesson in contents.lessons.examples.get(row, ())]
    return detached(reply) | ({"examples": examples} if examples else {})
