"""Measurements beyond the mean: unknown tools, repeating oneself, long texts, and a bank of 120,000."""

import json
import random
from collections.abc import Callable, Sequence

import numpy as np

from arm_hf.evaluation.examples import Example
from arm_hf.evaluation.figures import ROOT
from arm_runtime.ranker import Ranker

Score = Callable[[Sequence[Example]], list[np.ndarray]]
SYNONYMS = {
    "you": "u", "u": "you", "try": "attempt", "use": "go with", "can": "could", "run": "execute", "need": "have",
    "what": "which", "is": "would be", "should": "ought to", "just": "simply", "check": "look at", "get": "grab",
    "do": "did", "install": "set up", "problem": "issue", "think": "guess", "the": "that", "a": "some", "it": "this",
}  # fmt: skip


def invented_tools(split: str) -> list[dict[str, str]]:
    lines = (ROOT / "scripts/data" / f"invented_tools_{split}.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines]


def tool_examples(tools: list[dict[str, str]], reply: str) -> list[Example]:
    """Each question against the 20 tools of its block. `reply` is a format string."""
    return [
        Example(
            [{"role": "user", "content": tool["question"]}],
            [reply.format(**t) for t in tools[n - n % 20 :][:20]],
            [n % 20],
        )
        for n, tool in enumerate(tools)
    ]


def reworded(text: str, draw: random.Random) -> str:
    """Other edits than those of training: synonyms, a typo, swapped halves, other phrases around it."""
    words = text.split()
    kind, at = draw.randrange(4), draw.randrange(len(words))
    if kind == 0:
        words = [SYNONYMS.get(word.lower(), word) for word in words]
    elif kind == 1:
        words[at] = words[at][:1] + words[at][2:]
    elif kind == 2:
        words = words[at:] + words[:at]
    return draw.choice(["as I said, {}", "I think {}", "{} if you can", "{}, I believe", "anyway {}", "{} .."]).format(
        " ".join(words)
    )


def repeat_examples(examples: Sequence[Example]) -> list[Example]:
    """The right reply against one light rewording of each of the helper's earlier turns, a pair at a time."""
    draw = random.Random(0)
    return [
        Example(example.messages, [example.candidates[example.right[0]], reworded(message["content"], draw)], [0])
        for example in examples
        for message in example.messages[-10:]
        if message["role"] == "assistant"
    ]


def email_examples(examples: Sequence[Example]) -> list[Example]:
    """Opening questions, at the start or the end of 400 words of small talk."""
    sentences = [
        "I hope that you and your family had a lovely holiday.", "We spent ours by the sea, and it rained all week.",
        "My sister sends her regards and asks after your garden.", "The children have gone back to school at last.",
        "Our neighbours are building a shed, and the dog barks at them.", "I have taken up baking bread on Sundays.",
    ]  # fmt: skip
    filler = " ".join(random.Random(0).choices(sentences, k=40))
    openings = [example for example in examples if len(example.messages) == 1]
    return [
        example._replace(
            messages=[{"role": "user", "content": " ".join([example.messages[0]["content"], filler][:: (-1) ** n])}]
        )
        for n, example in enumerate(openings)
    ]


def pool(examples: Sequence[Example], lines: Sequence[str], size: int) -> list[Example]:
    """The same examples against one bank: every right reply, and other messages of the channel."""
    rights = [example.candidates[example.right[0]] for example in examples]
    texts = list(dict.fromkeys([*rights, *lines]))[:size]
    rows = {text: row for row, text in enumerate(texts)}
    return [Example(example.messages, texts, [rows[right]]) for example, right in zip(examples, rights, strict=True)]


def shortlist_hits(model: Ranker, examples: Sequence[Example]) -> np.ndarray:
    """Whether the right reply is among the ten that `rank` returns from the bank."""
    found = model.rank_batch([example.messages for example in examples], model.index(examples[0].candidates), top_k=10)
    return np.array([e.right[0] in [hit["corpus_id"] for hit in hits] for e, hits in zip(examples, found, strict=True)])


def full_matching_hits(model: Ranker, examples: Sequence[Example]) -> np.ndarray:
    """The same with every reply matched. An example drops out once ten replies have beaten its right one."""
    texts, chats = examples[0].candidates, [example.messages for example in examples]
    right = model.scores(np.concatenate(model.logits_batch(chats, [[texts[e.right[0]]] for e in examples])))
    ahead = np.zeros(len(examples), int)
    for start in range(0, len(texts), 2000):
        left = np.flatnonzero(ahead < 10).tolist()
        for n, hits in zip(
            left, model.rank_batch([chats[n] for n in left], texts[start : start + 2000], 11), strict=True
        ):
            ahead[n] += sum(
                hit["score"] >= right[n] and start + hit["corpus_id"] != examples[n].right[0] for hit in hits
            )
    return ahead < 10
