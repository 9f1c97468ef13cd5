"""What training's safeguards cost and give, and a desk in Spanish. No run has a replies file, so none has a memory.

    python scripts/benchmarks/training.py DATA/star runs/training [--parts privacy forgetting spanish] [--split dev]

A model that is in the folder already is not trained again.
"""

import argparse
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfTransformer

import arm_hf
from arm_hf.data.conversations import load_conversations
from arm_hf.evaluation import figures
from arm_hf.evaluation.examples import Example, load_examples
from arm_hf.evaluation.measure import model_logits, ranks_of
from arm_hf.training.arguments import Options
from arm_hf.training.run import train

SPANISH = Path(__file__).parents[1] / "data" / "spanish_desk.jsonl"
DIALOGUES, CLUSTERS, OWN_SHARE = 300, 4, 0.75
Row = tuple[str, float, float]


def trained(folder: Path, logs: Path, **settings: Any) -> Path:
    if not (folder / "config.json").exists():
        train(Options(str(logs), str(folder), **settings))
    return folder


def accuracy(folder: Path, examples: Sequence[Example]) -> float:
    return float((ranks_of(model_logits(arm_hf.load(folder), examples), examples) == 1).mean())


def write_chats(path: Path, chats: Iterable[Any]) -> Path:
    path.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in chats))
    return path


def privacy(star: Path, runs: Path, split: str) -> Iterator[Row]:
    examples = load_examples(str(star / f"{split}.jsonl.gz"), None, str(star / "replies.txt"))
    exempt, private = (
        accuracy(trained(runs / name, star / "train_300.jsonl.gz", private=name == "private"), examples)
        for name in ("exempt", "private")
    )
    yield "STAR, 300 chats: the ten-conversation rule", exempt, private


def forgetting(star: Path, runs: Path, split: str) -> Iterator[Row]:
    """Dialogues are clustered by their canned replies. Those that use replies of both halves are left out."""
    replies = (star / "replies.txt").read_text("utf-8").splitlines()
    chats = {name: list(load_conversations(star / f"{name}.jsonl.gz")["messages"]) for name in ("train", split)}
    said = {name: [{message["content"] for message in chat} for chat in part] for name, part in chats.items()}
    uses = {name: np.array([[reply in texts for reply in replies] for texts in part]) for name, part in said.items()}
    clusters = KMeans(CLUSTERS, n_init=3, random_state=0).fit_predict(TfidfTransformer().fit_transform(uses["train"]))
    in_old = np.isin(clusters, np.bincount(clusters).argsort()[CLUSTERS // 2 :])
    share = uses["train"][in_old].sum(0) / uses["train"].sum(0)
    own = {"old": share > OWN_SHARE, "new": share < 1 - OWN_SHARE}

    def logs(name: str, group: str, other: str) -> Path:
        pure = uses[name][:, own[group]].any(1) & ~uses[name][:, own[other]].any(1)
        return write_chats(runs / f"{name}-{group}.jsonl", (chats[name][n] for n in np.flatnonzero(pure)[:DIALOGUES]))

    first = trained(runs / "old", logs("train", "old", "new"))
    again = trained(runs / "again", month := logs("train", "new", "old"), model_name_or_path=str(first))
    old, new = (load_examples(str(logs(split, *pair)), None, str(star / "replies.txt")) for pair in permutations(own))
    sent = {message["content"] for record in load_conversations(month) for message in record["messages"]}
    absent = [example for example in old if example.candidates[example.right[0]] not in sent]
    for title, examples in (("old subjects", old), ("replies that the new logs lack", absent), ("new subjects", new)):
        yield f"Training again on STAR: {title}", accuracy(first, examples), accuracy(again, examples)


def spanish(_: Path, runs: Path, __: str) -> Iterator[Row]:
    desk = [json.loads(line) for line in SPANISH.read_text("utf-8").splitlines()]
    replies = [reply["text"] for reply in desk]
    asked = [(n, [{"role": "user", "content": q}]) for n, reply in enumerate(desk) for q in reply["test"]]
    examples = [Example(messages, replies, [number]) for number, messages in asked]
    pairs = [(question, reply["text"]) for reply in desk for question in reply["train"]]
    chats = ([{"role": "user", "content": q}, {"role": "assistant", "content": reply}] for q, reply in pairs)
    logs, english = write_chats(runs / "spanish.jsonl", chats), runs / "english"
    arm_hf.load().save_pretrained(english)  # a copy counts as the user's own model, and gets no new language
    without = trained(runs / "spanish-without", logs, model_name_or_path=str(english), retain=0)
    both = accuracy(without, examples), accuracy(trained(runs / "spanish", logs), examples)
    yield "Spanish: the multilingual encoder", *both


if __name__ == "__main__":
    parts = {part.__name__: part for part in (privacy, forgetting, spanish)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("star", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    args = parser.parse_args()
    args.runs.mkdir(parents=True, exist_ok=True)
    for name in args.parts:
        found = parts[name](args.star, args.runs, args.split)
        rows = [dict(zip(("R@1", "Before, or without", "After, or with"), row, strict=True)) for row in found]
        figures.report("training", figures.updated("training", rows), keep=args.split == "test")
