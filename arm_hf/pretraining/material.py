"""The texts that arm-base learns from, and a sentence encoder's vectors for them."""

import gzip
import json
import random
import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from arm_hf.training.arguments import has_bfloat16
from arm_hf.training.start import ENCODER

UBUNTU, DESK_CHATS = "ubuntu-irc/train", "desk_chats"
CORPORA = {  # share of the steps, rows in a batch, texts whose vectors are imitated
    "pretraining/schema-guided": (15, 7, 12_000),
    "pretraining/multiwoz": (4, 6, 6_000),
    "pretraining/taskmaster-4": (1.5, 16, 2_000),
    "pretraining/self-dialogue": (7, 7, 20_000),
    "pretraining/topical-chat": (1.5, 6, 6_000),
    "pretraining/casino": (1, 6, 3_000),
    UBUNTU: (17, 14, 25_000),
    "pretraining/ccpe": (0.3, 6, 0),
    DESK_CHATS: (3.5, 6, 8_000),
}
_TITLES = 50_000


def _read(path: Path) -> list[dict[str, Any]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


@torch.no_grad()
def sentence_vectors(texts: Sequence[str], cache: Path) -> Tensor:
    """The encoder's unit vectors, as float16. Texts of one length are encoded together, and only once."""
    known, vectors = torch.load(cache) if cache.exists() else ([], torch.empty(0, 384).half())
    if new := sorted(set(texts).difference(known)):
        encoder = AutoModel.from_pretrained(
            ENCODER, dtype=torch.bfloat16 if has_bfloat16(use_cpu=True) else torch.float32
        ).eval()
        ids = AutoTokenizer.from_pretrained(ENCODER)(new, truncation=True, max_length=48).input_ids
        sizes, found = torch.tensor(list(map(len, ids))), vectors.new_empty(len(new), vectors.shape[1])
        for size in sizes.unique().tolist():
            for rows in (sizes == size).nonzero()[:, 0].split(768 // size):
                states = encoder(torch.tensor([ids[row] for row in rows]))[0]
                found[rows] = nn.functional.normalize(states.float().mean(1)).half()
        known, vectors = known + new, torch.cat([vectors, found])
        torch.save((known, vectors), cache)
    rows = {text: row for row, text in enumerate(known)}
    return vectors[[rows[text] for text in texts]]


class Material:
    """`data` holds `pretraining/` and `ubuntu-irc/`; `written` is `scripts/data/`."""

    def __init__(self, data: Path, written: Path) -> None:
        random.seed(0)
        self.paths = {name: data / f"{name}.jsonl.gz" for name in CORPORA} | {DESK_CHATS: written / "desk_chats.jsonl"}
        self.intents = _read(data / "pretraining/clinc150.jsonl.gz")
        self.tools, self.commands = _read(written / "tool_questions.jsonl"), _read(data / "ubuntu-irc/commands.jsonl")
        self.small_talk = (written / "small_talk.txt").read_text("utf-8").splitlines()
        self.glossary = _read(written / "ubuntu_glossary.jsonl")
        self.templates = tomllib.loads((written / "lessons.toml").read_text("utf-8"))
        self.desks: dict[str, list[dict[str, Any]]] = {}
        for reply in (replies := _read(written / "desk_replies.jsonl")):
            self.desks.setdefault(reply["desk"], []).append(reply)
        self.texts = {
            "questions": [question for reply in replies for question in reply["examples"]],
            "answers": [reply[field] for reply in replies for field in ("title", "text")],
            "clinc150": [record["text"] for record in self.intents],
            "multidogo": [record["text"] for record in _read(data / "pretraining/multidogo.jsonl.gz")],
            "tools": [text for tool in self.tools for text in tool.values()],
            "commands": [command["description"] for command in self.commands],
        }
        self.openings: dict[str, list[list[str]]] = {}
        for name, (_, _, count) in CORPORA.items():
            chats = [record["messages"] for record in _read(self.paths[name])]
            usable = sorted({m["content"] for chat in chats for m in chat if 3 <= len(m["content"].split()) <= 30})
            self.texts[name] = random.sample(usable, min(count, len(usable)))
            starts = ([m["content"] for m in chat[:4]] for chat in chats if len(chat) > 1 and chat[0]["role"] == "user")
            self.openings[name] = [s for s in starts if all(4 <= len(text.split()) <= 30 for text in s[:2])]
        self.counts = [Counter(re.findall(r"[a-z]+", " ".join(texts).lower())) for texts in self.texts.values()]
        desks = (text for name in ("clinc150", "multidogo", "tools", "questions") for text in self.texts[name])
        others = [text for name in CORPORA for text in self.texts[name][:6000] if len(text.split()) <= 16]
        self.questions = sorted({text for text in (*desks, *others) if len(text.split()) >= 4})
        self.common = {word for word, _ in sum(self.counts, Counter()).most_common(70)}
        self.titles = sorted({self.title(text) for text in random.choices(self.questions, k=_TITLES)} - {""})

    def verbs(self) -> list[list[str]]:
        """Regular verbs with their participles, but for those that the behaviour benchmark asks about."""
        text = " ".join(text for texts in self.texts.values() for text in texts).lower()
        words, asked = set().union(*self.counts), Counter(re.findall(r"\b(?:to|please|can you) ([a-z]{3,})", text))
        pairs = ([verb, verb.removesuffix("e") + "ed"] for verb, count in sorted(asked.items()) if count >= 4)
        return [pair for pair in pairs if pair[1] in words and pair[0] not in ("install", "remove", "cancel")]

    def title(self, text: str) -> str:
        """A few of a question's words, as the name of a macro might have them."""
        words = re.findall(r"[a-z']+", text.lower())
        telling = [place for place, word in enumerate(words) if word.split("'")[0] not in self.common]
        places = sorted(random.sample(telling, min(len(telling), random.choice([2, 2, 3, 3, 4]))))
        if places and random.random() < 0.3:
            places = list(range(places[0], min(len(words), places[0] + random.randint(2, 5))))
        return " ".join(words[place] for place in places)
