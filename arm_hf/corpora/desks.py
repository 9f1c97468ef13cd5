"""Other people's support desks. They stand for unseen data, so none may go into a bundled model."""

import csv
import io
import json
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from arm_hf.corpora.records import Chat, Files, alternating, chat, chat_lines, dstc7_example, json_lines, letters, lines
from arm_hf.corpora.sources import Repository, archive

Questions = Sequence[tuple[str, str | None]]  # each with its intent, or None if no reply answers it
_STAR_SPLITS = {"dev": slice(200), "test": slice(200, 500), "train": slice(800, None)}
_SMALL_LOG = 300


def star(clones: Path) -> Files:
    """Where the agent picked a canned reply, the turn holds that reply's template. Typed replies stay as typed."""
    source = Repository(clones, "RasaHQ/STAR")
    chats = {
        record["DialogueID"]: [event for event in record["Events"] if event["Action"] in ("utter", "pick_suggestion")]
        for record in map(json.loads, source.contents(r"dialogues/[^/]*\.json"))
        if record["CompletionLevel"] == "Complete"
    }
    wordings: dict[str, Counter[str]] = defaultdict(Counter)
    for event in (event for events in chats.values() for event in events if event["Action"] == "pick_suggestion"):
        wordings[event["ActionLabel"]][event["Text"]] += 1
    templates = {label: said.most_common(1)[0][0] for label, said in wordings.items()}
    for task in source.contents(r"tasks/[^/]*/responses\.json"):
        templates |= json.loads(task)
    canned = {label: " ".join(templates[label].split()) for label in wordings}

    def message(event: dict[str, str]) -> dict[str, str]:
        text = canned[event["ActionLabel"]] if event["Action"] == "pick_suggestion" else event["Text"]
        return {"role": "user" if event["Agent"] == "User" else "assistant", "content": text}

    records = [{"id": number, "messages": list(map(message, events))} for number, events in chats.items()]
    random.Random(7).shuffle(records)
    yield "replies.txt", lines(sorted(set(canned.values())))
    for split, part in _STAR_SPLITS.items():
        yield f"{split}.jsonl.gz", json_lines(records[part])
    yield "train_300.jsonl.gz", json_lines(random.Random(0).sample(records[_STAR_SPLITS["train"]], _SMALL_LOG))


def banking77(clones: Path) -> Files:
    source = Repository(clones, "jianguoz/Few-Shot-Intent-Detection")

    def read(part: str) -> Questions:
        columns = (
            source.read(f"Datasets/BANKING77/{part}/{name}").decode().splitlines() for name in ("seq.in", "label")
        )
        return list(zip(*columns, strict=True))

    return _questions(train=read("train_10"), train_full=read("train"), dev=read("valid"), test=read("test"))


def curekart(clones: Path) -> Files:
    source = Repository(clones, "hellohaptik/HINT3")

    def read(part: str) -> Questions:
        rows = csv.DictReader(io.StringIO(source.read(f"dataset/v1/{part}/curekart_{part}.csv").decode()))
        return [(row["sentence"], None if row["label"] == "NO_NODES_DETECTED" else row["label"]) for row in rows]

    live = read("test")
    return _questions(train=read("train"), dev=live[::3], test=[pair for number, pair in enumerate(live) if number % 3])


def abcd(clones: Path) -> Files:
    source = Repository(clones, "boru-roylu/THETA")

    def read(part: str) -> list[Chat]:
        records = map(json.loads, source.read(f"project_dir/data/abcd/data/{part}.json").splitlines())
        return [
            chat((t["party"] == "agent", t["turn"]) for t in r["dialogue"] if t["party"] != "action") for r in records
        ]

    held = read("test")
    return _free_text(read("dev"), held[:200], held[200:600])


def crosswoz(clones: Path) -> Files:
    source = Repository(clones, "thu-coai/CrossWOZ")

    def read(part: str) -> list[Chat]:
        records = json.loads(archive(source.read(f"data/crosswoz/{part}.json.zip")).read(f"{part}.json")).values()
        return [chat((turn["role"] == "sys", turn["content"]) for turn in record["messages"]) for record in records]

    held = read("test")
    return _free_text(read("val"), held[:120], held[120:310])


def _questions(**splits: Questions) -> Files:
    """A conversation is one question, and the name of its intent as the reply."""

    def title(intent: str | None) -> str:
        return (intent or "").replace("_", " ").lower()

    for split, pairs in splits.items():
        chats = ((n, alternating([text, title(intent)])) for n, (text, intent) in enumerate(pairs) if text.strip())
        yield f"{split}.jsonl.gz", json_lines({"id": number, "messages": turns} for number, turns in chats)
    yield "replies.txt", lines(sorted({title(intent) for _, intent in splits["train"]}))


def _free_text(train: list[Chat], dev: list[Chat], test: list[Chat]) -> Files:
    """For dev and test, a sample of the agents' turns, each among agents' turns of other chats."""
    yield "train.jsonl.gz", chat_lines(train)
    for split, chats, limit in (("dev", dev, 1000), ("test", test, 2000)):
        places = [(n, k) for n, turns in enumerate(chats) for k in range(1, len(turns)) if turns[k]["role"] != "user"]
        pool, draw = [(n, chats[n][k]["content"]) for n, k in places], random.Random(1)
        examples = [
            {"example-id": number, **dstc7_example(chats[n][: k + 1], n, pool, draw, letters)}
            for number, (n, k) in enumerate(sorted(draw.sample(places, min(limit, len(places)))))
        ]
        yield f"{split}.json.gz", json.dumps(examples, ensure_ascii=False)
