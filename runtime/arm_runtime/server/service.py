"""The model and the banks in service. A swap or a lesson never makes a request wait or fail."""

import copy
import json
import logging
import math
import threading
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from arm_runtime.bank.bank import ReplyBank
from arm_runtime.bank.lessons import example_turns
from arm_runtime.bank.reply import name_of, texts_of
from arm_runtime.ranker import Ranker
from arm_runtime.server.feedback import Example, Feedback, as_example, digests
from arm_runtime.text.conversation import Conversation, to_turns

MODEL = ""  # stands for the model where banks go by name

logger = logging.getLogger("arm_hf")


class NotFound(Exception):
    """The request names something that this server lacks."""


class Live(NamedTuple):
    """A request keeps the one that it began with."""

    model: Ranker
    banks: Mapping[str, ReplyBank]

    def bank(self, name: str) -> ReplyBank:
        if name not in self.banks:
            raise NotFound(f"no such bank; this server has {', '.join(self.banks) or 'none'}")
        return self.banks[name]

    def teach(self, name: str, examples: Sequence[Example]) -> int:
        """Passes over the examples of replies that the bank has lost, and returns their number."""
        if (bank := self.banks.get(name)) is None:
            return len(examples)
        catalogue, known = bank.contents(self.model).catalogue, set()
        for reply in {reply for _, reply in examples}:
            with suppress(ValueError):
                catalogue.row_of(reply)
                known.add(reply)
        bank.learn_all(usable := [example for example in examples if example[1] in known])
        return len(examples) - len(usable)

    def forget(self, name: str | None, conversation: Conversation) -> Counter[str]:
        return Counter({key: bank.forget(conversation) for key, bank in self.banks.items() if name in (None, key)})


class Service:
    """One thread swaps at a time. Any number may rank, teach and erase meanwhile."""

    def __init__(self, model: Ranker, banks: Mapping[str, ReplyBank], feedback: Feedback | None = None) -> None:
        self.live, self.feedback, self._lock = Live(model, {}), feedback, threading.Lock()
        self._missed: list[Callable[[Live], Any]] | None = None
        self._own: dict[str, set[bytes]] = {}
        self._facts: dict[str, dict[str, Any]] = {}
        self.swap_model(model)
        for name, bank in banks.items():
            self.swap_bank(name, bank)

    def swap_model(self, model: Ranker) -> None:
        """The banks go over to it with all that they have learned."""
        facts = _facts(model.fingerprint())
        with self._noting() as missed:
            with self._lock:
                old = {name: copy.copy(bank) for name, bank in self.live.banks.items()}
                missed.clear()
            new = _tried(Live(model, {name: model.index(bank) for name, bank in old.items()}))
            with self._lock:
                for change in missed:
                    change(new)
                self.live, self._facts[MODEL] = new, facts
        logger.info("The model %s is live", facts["fingerprint"])

    def swap_bank(self, name: str, bank: ReplyBank) -> None:
        """It is taught the feedback that is stored under its name."""
        new = Live(self.live.model, {name: bank})
        contents = bank.contents(new.model)
        facts = _facts(f"{zlib.crc32(json.dumps(contents.replies).encode()):08x}") | {"replies": len(bank)}
        own = {digests(item.turns)[-1]: item for item in contents.lessons.items if item.kind != "title"}
        with self._noting() as missed:
            if self.feedback:
                with self._lock:
                    examples, erased = self.feedback.examples(name), self.feedback.erased(name)
                    missed.clear()
                    self._own[name] = self._own.get(name, set()) | own.keys()
                for digest in erased & own.keys():
                    bank.forget(own[digest].conversation())
                if waiting := new.teach(name, examples):
                    logger.warning("Bank '%s' lacks the replies of %d examples, which are kept for them", name, waiting)
                # The first example fetches the sentence encoder, and no request should have to wait for that.
                with suppress(ValueError):
                    copy.copy(bank).learn(texts_of(contents.replies[:1])[0], name_of(contents.replies[0]))
            _tried(new)
            with self._lock:
                for change in missed:
                    change(new)
                self._facts[name], self.live = facts, Live(new.model, {**self.live.banks, name: bank})
        logger.info("Bank '%s' now has %d replies", name, len(bank))

    def mark_stale(self, name: str) -> None:
        """Its files have changed, and could not be used."""
        self._facts[name] = self._facts[name] | {"stale": True}

    def status(self) -> dict[str, Any]:
        counts = self.feedback.counts if self.feedback else None
        banks = {
            name: self._facts[name] | {"feedback": None if counts is None else counts[name]} for name in self.live.banks
        }
        return {"model": self._facts[MODEL], "banks": banks}

    def learn(self, name: str, conversation: Conversation, reply: str | int) -> int:
        """When it returns, the example is on the disk and in effect. Returns how many the bank has been sent."""
        with self._lock:
            feedback, bank = self._feedback(), self.live.bank(name)
            contents = bank.contents(self.live.model)
            try:
                found = contents.replies[contents.catalogue.row_of(reply)]
            except ValueError:  # its message quotes the request
                raise ValueError("reply: give the id, or else the text, of exactly one reply of this bank") from None
            turns = example_turns(conversation, found)
            example, before = as_example(turns, name_of(found)), copy.copy(bank)
            try:
                with feedback.adding(name, turns, example[1]):
                    bank.learn(*example)
            except OSError:
                self.live = self.live._replace(banks={**self.live.banks, name: before})
                raise
            self._note(lambda live: live.teach(name, [example]))
            return feedback.counts[name]

    def forget(self, name: str | None, conversation: Conversation) -> int:
        """As `ReplyBank.forget`, in one bank or in all, and for good."""
        wanted = set(digests(to_turns(conversation)))
        with self._lock:
            feedback = self._feedback()
            if name is not None:
                self.live.bank(name)
            stored = feedback.erase(wanted, name, self._own)
            self._note(lambda live: live.forget(name, conversation))
            return (stored | self.live.forget(name, conversation)).total()

    def _feedback(self) -> Feedback:
        if self.feedback is None:
            raise NotFound("feedback is off; start the server with --feedback_file")
        return self.feedback

    @contextmanager
    def _noting(self) -> Iterator[list[Callable[[Live], Any]]]:
        """Gathers the changes that something misses while it is made ready."""
        self._missed = []
        try:
            yield self._missed
        finally:
            self._missed = None

    def _note(self, change: Callable[[Live], Any]) -> None:
        if (missed := self._missed) is not None:
            missed.append(change)


def _facts(fingerprint: str) -> dict[str, Any]:
    return {"fingerprint": fingerprint, "since": datetime.now(UTC).isoformat(timespec="milliseconds"), "stale": False}


def _tried(live: Live) -> Live:
    """Also fills the caches before a request has to."""
    for replies in (["hello"], *live.banks.values()):
        if not all(math.isfinite(hit["score"]) for hit in live.model.rank("hello", replies, top_k=1)):
            raise ValueError("the model's scores are not numbers")
    return live
