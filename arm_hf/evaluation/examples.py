"""Conversations to examples with candidates."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from datasets import Dataset

from arm_hf.data.conversations import load_conversations
from arm_hf.data.identity import identify, report, sent_in
from arm_runtime.bank.reply import texts_of
from arm_runtime.readers.files import located
from arm_runtime.readers.replies import read_replies
from arm_runtime.text.conversation import ASSISTANT, Turn, to_turns

Replies = Sequence[Mapping[str, Any]]
CANDIDATES = 100
LONGEST_CONTEXT = 32  # turns; more than any model reads


class Example(NamedTuple):
    messages: list[dict[str, str]]
    candidates: Sequence[str]  # the same object in all examples where one list serves them all
    right: list[int]  # empty where no candidate is right
    replies: Replies | None = None  # the candidates with their ids, titles and examples, where a file gave them


def examples_in(record: Mapping[str, Any], approved: Mapping[str, str]) -> list[tuple[list[Turn], list[str]]]:
    """Contexts with their right replies: a DSTC7 record's one, or one for each assistant turn of a chat.

    `approved` maps logged replies to the approved ones that they stand for.
    """
    turns = to_turns(record["messages"])
    if "answers" in record:
        return [(turns, record["answers"])] if record["answers"] else []
    return [
        (turns[max(0, number - LONGEST_CONTEXT) : number], [approved.get(text, text)])
        for number, (role, text) in enumerate(turns)
        if role == ASSISTANT and number
    ]


def match_approved(conversations: Dataset, replies: Sequence[str | Mapping[str, Any]]) -> dict[str, str]:
    """The text of the approved reply that each logged one stands for, where there is one. Reports the others."""
    sent = [pair for record in conversations for pair in sent_in(record)]
    found = identify(sent, replies)
    report((text for text, _ in sent), found)
    return found


def load_examples(
    source: str,
    answers_file: str | None = None,
    replies_file: str | None = None,
    mapping: Mapping[str, str] | None = None,
) -> list[Example]:
    conversations = load_conversations(source, answers_file, mapping)
    examples = build_examples(source, conversations, replies := required_replies(replies_file, mapping))
    if replies is None or "answers" in conversations.column_names:
        return examples
    firsts = {reply["text"]: reply for reply in reversed(replies)}
    replies = [firsts[text] for text in examples[0].candidates]
    return [example._replace(replies=replies) for example in examples]


def required_replies(replies_file: str | None, mapping: Mapping[str, str] | None = None) -> Replies | None:
    if replies_file is None:
        return None
    if not (replies := read_replies(replies_file, mapping)):
        raise ValueError(f"{replies_file}: holds no replies")
    return replies


def build_examples(
    source: str, conversations: Dataset, replies: Replies | None = None, limit: int | None = None
) -> list[Example]:
    """The examples to measure on, at most `limit` of them, always the same for the same data.

    With `replies`, those are the candidates, and turns that match none of them are left out. Otherwise a DSTC7 example
    has its own, and a chat's turn competes with 99 other replies of the file, drawn by how often they were sent.
    """
    with located(source):
        examples = _examples(conversations, replies, limit)
        if not any(example.right for example in examples):
            raise ValueError(
                "holds no reply " + ("that matches the replies file" if replies else "that follows a message")
            )
    return examples


def _examples(conversations: Dataset, replies: Replies | None, limit: int | None) -> list[Example]:
    random = np.random.default_rng(0)

    def some(count: int) -> np.ndarray:
        return np.sort(random.choice(count, limit, replace=False)) if limit and count > limit else np.arange(count)

    shared = list(dict.fromkeys(texts_of(replies or ())))
    numbers = {text: number for number, text in enumerate(shared)}
    conversations = conversations.select(some(len(conversations)))
    if "answers" in conversations.column_names:
        if not all(conversations["labelled"]):
            raise ValueError("this DSTC7 file has no answers in it; give its answers file with --answers_file")
        pool = {str(reply.get("id")).upper(): numbers[reply["text"]] for reply in replies or ()}
        return [_from_pool(record, shared, pool) if replies else _own_candidates(record) for record in conversations]
    approved = match_approved(conversations, replies) if replies else {}
    found = [(r["group"], context, text) for r in conversations for context, (text,) in examples_in(r, approved)]
    if replies is None:
        counts = Counter(text for _, _, text in found)
        return [_drawn_candidates(found, number, counts, random) for number in some(len(found))]
    examples = [Example(_messages(context), shared, [numbers[text]]) for _, context, text in found if text in numbers]
    return [examples[number] for number in some(len(examples))]


def _from_pool(record: Mapping[str, Any], texts: list[str], pool: Mapping[str, int]) -> Example:
    if absent := [name for name in record["answer_ids"] if name.upper() not in pool]:
        raise ValueError(f"example {record['id']}: no reply in the replies file has the id {absent[0]!r}")
    return Example(record["messages"], texts, [pool[name.upper()] for name in record["answer_ids"]])


def _messages(turns: Sequence[Turn]) -> list[dict[str, str]]:
    return [{"role": "assistant" if role == ASSISTANT else "user", "content": text} for role, text in turns]


def _own_candidates(record: Mapping[str, Any]) -> Example:
    if not record["candidates"]:
        raise ValueError(f"example {record['id']} has no candidates; give the pool with --replies_file")
    ids = record["candidate_ids"]
    return Example(record["messages"], record["candidates"], [ids.index(i) for i in record["answer_ids"] if i in ids])


def _drawn_candidates(
    found: list[tuple[str, list[Turn], str]], number: int, counts: Counter[str], random: np.random.Generator
) -> Example:
    group, context, right = found[number]
    drawn = map(found.__getitem__, random.choice(len(found), min(len(found), 10 * CANDIDATES), replace=False).tolist())
    # A reply of the same thread may be right as well, unless it is a canned one that other threads use too.
    others = dict.fromkeys(text for g, _, text in drawn if text != right and (g != group or counts[text] > 1))
    return Example(_messages(context), [right, *list(others)[: CANDIDATES - 1]], [0])
