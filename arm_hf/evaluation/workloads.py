"""What the benchmarks rank: real conversations and replies, as plain lists."""

import gzip
import random
from pathlib import Path

from arm_hf.data.conversations import load_conversations
from arm_hf.evaluation.examples import Example, load_examples

Chat = list[dict[str, str]]
LARGE_BANK, SMALL_BANK, TOP_K = 120_000, 100, 10


def held_out(folder: Path, split: str = "test") -> list[Example]:
    """A split in DSTC7's format, whose answers may lie beside it."""
    answers = folder / f"{split}_answers.tsv"
    return load_examples(str(folder / f"{split}.json.gz"), str(answers) if answers.exists() else None)


def logged_lines(irc: Path) -> list[str]:
    """The distinct messages of Ubuntu IRC's training days, shuffled."""
    with gzip.open(irc / "train_text.txt.gz", "rt", encoding="utf-8") as file:
        lines = list(dict.fromkeys(line.strip() for line in file))
    random.Random(0).shuffle(lines)
    return lines


def distinct_replies(folder: Path) -> list[str]:
    """Those of the training dialogues, shuffled."""
    messages = (message for record in load_conversations(folder / "train.jsonl.gz") for message in record["messages"])
    replies = list(dict.fromkeys(message["content"] for message in messages if message["role"] == "assistant"))
    random.Random(0).shuffle(replies)
    return replies


def dialogues(examples: list[Example]) -> list[list[Chat]]:
    """Whole conversations, each as the calls that a bot would make: one after every turn of the user."""
    chats = sorted((example.messages for example in examples), key=len, reverse=True)
    seen: set[str] = set()
    found = []
    for chat in chats:
        if repr(chat) not in seen:
            found.append(calls := [chat[:end] for end, m in enumerate(chat, 1) if m["role"] == "user"] or [chat])
            calls[:] = [call for call in calls if repr(call) not in seen]  # several helpers may answer one question
            seen.update(map(repr, calls))
    random.Random(0).shuffle(found)
    return [calls for calls in found if calls]


def turns_of(conversations: list[list[Chat]]) -> list[Chat]:
    return [chat for calls in conversations for chat in calls]
