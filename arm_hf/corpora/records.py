"""The shapes that the built files have."""

import hashlib
import json
import random
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from arm_hf.evaluation.examples import CANDIDATES

Chat = list[dict[str, str]]
Files = Iterator[tuple[str, str]]  # each one's name and text
ROLES = ("user", "assistant")


def joined(messages: Iterable[tuple[int, str]], joint: str) -> Chat:
    """From pairs of whether the assistant speaks, and the text. A speaker's successive messages form one turn."""
    turns: Chat = []
    for assistant, text in messages:
        if not text:
            continue
        if turns and turns[-1]["role"] == ROLES[assistant]:
            turns[-1]["content"] += joint + text
        else:
            turns.append({"role": ROLES[assistant], "content": text})
    return turns


def chat(messages: Iterable[tuple[int, str]]) -> Chat:
    return joined(((assistant, " ".join(text.split())) for assistant, text in messages), " ")


def alternating(texts: Iterable[str]) -> Chat:
    return chat((number % 2, text) for number, text in enumerate(texts))


def letters(text: str) -> str:
    """What is left of a text when only its wording counts."""
    return re.sub(r"\W", "", text.lower())


def lines(texts: Iterable[str]) -> str:
    return "".join(f"{text}\n" for text in texts)


def json_lines(records: Iterable[Any]) -> str:
    return lines(json.dumps(record, ensure_ascii=False) for record in records)


def chat_lines(chats: Iterable[Chat]) -> str:
    return json_lines({"id": number, "messages": turns} for number, turns in enumerate(chats) if len(turns) > 1)


def dstc7_example(
    turns: Chat, group: Hashable, pool: Sequence[tuple[Hashable, str]], draw: random.Random, key: Callable[[str], str]
) -> dict[str, Any]:
    """The last turn among replies of the pool's other groups. No two candidates have the same `key`."""

    def option(text: str) -> dict[str, str]:
        return {"candidate-id": hashlib.sha1(text.encode()).hexdigest()[:12].upper(), "utterance": text}

    answer = turns[-1]["content"]
    texts = {key(answer): answer}
    while len(texts) < CANDIDATES:
        other, text = draw.choice(pool)
        if other != group:
            texts.setdefault(key(text), text)
    options = [option(text) for text in texts.values()]
    draw.shuffle(options)
    return {
        "options-for-correct-answers": [option(answer)],
        "options-for-next": options,
        "scenario": 1,
        "messages-so-far": [
            {"speaker": f"participant_{ROLES.index(turn['role']) + 1}", "utterance": turn["content"]}
            for turn in turns[:-1]
        ],
    }
