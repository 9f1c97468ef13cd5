"""Logs seldom hold "don't cancel it". They do show which reply follows a "no" to "Shall I cancel it?"."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from datasets import Dataset, concatenate_datasets

from arm_hf.evaluation.examples import examples_in
from arm_hf.training.habits import AGREEMENT, negated, refused
from arm_hf.training.vocabulary import MIN_CONVERSATIONS
from arm_runtime.text.conversation import USER, Turn

_REFUSAL = re.compile(r"(no|nope|nah|not now)\b", re.I)
_AGREED, _USUAL_SHARE = 3, 0.75  # conversations; their share
_MOST = 40  # for each reply
_ENOUGH_REFUSALS, _FOR_A_YES = 10, 2


def with_opposites(conversations: Dataset, approved: Mapping[str, str]) -> Dataset:
    """Adds negated requests, each answered as the logs answer a "no" to the offer of the same thing."""
    offers, added, counts = dict(_offers(conversations, approved)), [], Counter[str]()
    random.seed(0)  # a resumed run must get the same data
    for group, _, said, reply in _exchanges(conversations, approved) if offers else ():
        if reply in offers and counts[reply] < _MOST and (request := negated(said, offers[reply][0])):
            counts[reply] += 1
            messages = [{"role": "user", "content": request}, {"role": "assistant", "content": offers[reply][1]}]
            record: dict[str, Any] = {"id": "", "group": group, "messages": messages, "macro_ids": []}
            added.append({name: record[name] for name in conversations.column_names})
    if not added:
        return conversations
    return concatenate_datasets([conversations, Dataset.from_list(added, conversations.features)])


def refusals(contexts: Iterable[list[Turn]]) -> Iterator[list[Turn]]:
    """Logged contexts with their "yes" made a "no", for the questions that the logs seldom show refused.

    Nobody knows their reply. But a memory without them would answer a "no" as it has seen the "yes" answered.
    """
    answers = [(context, context[-2][1]) for context in contexts if len(context) > 1]
    shown = Counter(asked for context, asked in answers if _REFUSAL.match(context[-1][1]))
    random.seed(0)
    for context, asked in answers:
        for _ in range(min(_FOR_A_YES, _ENOUGH_REFUSALS - shown[asked])):
            if asked.rstrip().endswith("?") and (refusal := refused(context[-1][1], asked)):
                shown[asked] += 1
                yield [*context[:-1], (USER, refusal)]


def _offers(conversations: Dataset, approved: Mapping[str, str]) -> Iterator[tuple[str, tuple[str, str]]]:
    """The usual reply to a "yes", with the question and the usual reply to a "no"."""
    groups: dict[tuple[str, bool], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for group, asked, said, reply in _exchanges(conversations, approved):
        if asked.rstrip().endswith("?") and ((agrees := bool(AGREEMENT.match(said))) or _REFUSAL.match(said)):
            groups[asked, agrees][reply].add(group)
    for asked in dict.fromkeys(asked for asked, _ in groups):
        # So many refusals, that copies of their reply can't make a private word a common one.
        granted, declined = _usual(groups[asked, True], _AGREED), _usual(groups[asked, False], MIN_CONVERSATIONS)
        if granted and declined and granted != declined:
            yield granted, (asked, declined)


def _usual(groups: Mapping[str, set[str]], least: int) -> str | None:
    """The reply that nearly all of these conversations got."""
    total = sum(map(len, groups.values()))
    return next((reply for reply, own in groups.items() if len(own) >= max(least, _USUAL_SHARE * total)), None)


def _exchanges(conversations: Dataset, approved: Mapping[str, str]) -> Iterator[tuple[str, str, str, str]]:
    """For each reply: its group, the assistant's turn before it, the user's, and the reply."""
    for record in conversations:
        for context, (reply,) in examples_in(record, approved):
            asked = context[-2][1] if len(context) > 1 else ""
            yield record["group"], approved.get(asked, asked), context[-1][1], reply
