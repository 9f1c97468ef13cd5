"""The kinds of batch that arm-base trains on."""

import random
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.cluster import MiniBatchKMeans
from torch import Tensor

import arm_hf
from arm_hf.data.conversations import load_conversations
from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.model.network import share_turns
from arm_hf.pretraining.lessons import Lessons, example
from arm_hf.pretraining.material import CORPORA, UBUNTU, Material, sentence_vectors
from arm_hf.training import vocabulary
from arm_hf.training.augmentation import FRAMES, invented_name
from arm_hf.training.batches import TRAINING_TOKENS, Collator, Example, Rows
from arm_hf.training.distillation import Imitation
from arm_hf.training.losses import ranking_loss
from arm_runtime.text.conversation import USER, Turn
from arm_runtime.text.glossary import Glossary

LESSONS = {  # share of the steps
    **{"vectors": 12, "titles": 22, "intents": 1.5, "tools": 4, "commands": 1.5, "support": 3.5, "yes_or_no": 2},
    **{"refusals": 3, "opposites": 7, "numbers": 1.5, "topics": 12, "emails": 2, "letters": 1, "foreign": 1.5},
    **{"descriptions": 5, "answers": 5},
}
_CLUSTERS, _COSINE_SCALE, _VECTOR_WEIGHT = 160, 18, 6


class Steps:
    """The loss of a new batch of each kind: `chats` for a corpus, and a method for each of `LESSONS`."""

    def __init__(self, model: RankerModel, material: Material, work: Path) -> None:
        self.model, self.material, self.ubuntu = model, material, arm_hf.load("arm-ubuntu")
        self.lessons = Lessons(material.templates, material.verbs())
        self.rows = {name: Rows(load_conversations(str(material.paths[name])), {}) for name in CORPORA}
        for rows in self.rows.values():
            rows.canned = False  # how often a corpus sends a reply says nothing of another desk
        self.orders: dict[str, list[int]] = {name: [] for name in CORPORA}
        self.manual = Glossary({command["keyword"]: command["description"] for command in material.commands})
        pieces = vocabulary.pieces_of(model.tokenizer)
        words = [piece[1:] for piece in pieces if re.fullmatch("▁[a-z]{3,}", piece)]
        late = set(words[-4000:])  # not the encoder's own words, which mostly mean something else
        self.entries = [entry for entry in material.commands if entry["keyword"] in late]
        self.entries += material.glossary
        self.texts = sorted({*material.titles, *material.questions, *words}.union(*material.texts.values()))
        self.places = {text: row for row, text in enumerate(self.texts)}
        self.encoded = sentence_vectors(self.texts, work / "vectors.pt")
        self.imitation = Imitation(model, self.texts, self.encoded)
        kmeans = MiniBatchKMeans(_CLUSTERS, random_state=0).fit(self._encoded(material.questions))
        self.clusters: list[tuple[list[str], list[str]]] = [([], []) for _ in range(_CLUSTERS)]
        for side, texts in enumerate([material.questions, material.titles + material.texts["answers"]]):
            for text, cluster in zip(texts, kmeans.predict(self._encoded(texts)), strict=True):
                self.clusters[cluster][side].append(text)
        self.clusters = [cluster for cluster in self.clusters if min(map(len, cluster)) >= 24]
        described = self._encoded([tool["description"] for tool in material.tools])
        self.alike = (described @ described.T).topk(9).indices[:, 1:].tolist()

    def _encoded(self, texts: Sequence[str]) -> Tensor:
        return self.encoded[[self.places[text] for text in texts]].float()

    @torch.no_grad()
    def _ubuntu_logits(self, windows: Sequence[Sequence[Turn]], replies: Sequence[str]) -> Tensor:
        (turns, numbers), model = share_turns(windows), self.ubuntu
        tokens = model.tokenize([*(text for _, text in turns), *replies], TRAINING_TOKENS)
        return model(**model.inputs(tokens, turns, numbers, [model.glossary])).logits

    def _loss(self, rows: list[list[Example]], glossary: Glossary | None = None, **options: Any) -> Tensor:
        self.model.glossary = glossary or Glossary({})
        batch = Collator(self.model, options.pop("corpus", self.rows[UBUNTU]), augment=True, **options)(rows)
        targets = batch.pop("labels"), batch.pop("logit_offsets"), batch.pop("teacher_logits", None)
        return ranking_loss(self.model(**batch), *targets)

    def chats(self, name: str) -> Tensor:
        corpus, order, size = self.rows[name], self.orders[name], CORPORA[name][1]
        if len(order) < size:
            order += random.sample(range(len(corpus)), len(corpus))
        rows = [corpus[order.pop()] for _ in range(size)]
        if name != UBUNTU:
            return self._loss(rows, corpus=corpus)
        # Many commands are ordinary words too, from which the gate learns when to leave a word alone.
        return self._loss(rows, random.choice([self.manual, None, None]), teacher=self._ubuntu_logits, tokens=80)

    def vectors(self) -> Tensor:
        return _VECTOR_WEIGHT * self.imitation.loss(np.random.randint(len(self.texts), size=256))

    def titles(self) -> Tensor:
        """Questions against titles on nearby subjects, ranked as the encoder ranks them."""
        clusters = random.choices(self.clusters, [len(questions) for questions, _ in self.clusters], k=4)
        questions, titles = ([t for c in clusters for t in random.sample(c[side], 20)] for side in (0, 1))
        return self._as_encoder(questions, titles, disguised=0.15)

    def descriptions(self) -> Tensor:
        """Any questions against the descriptions that come nearest to them, behind invented names."""
        questions = random.sample(self.material.questions, 48) + [
            t["question"] for t in random.sample(self.material.tools, 16)
        ]
        pool = random.sample(self.material.texts["commands"], 500) + random.sample(
            self.material.texts["tools"][::2], 1000
        )
        nearest = (self._encoded(questions) @ self._encoded(pool).T).argmax(1)
        return self._as_encoder(questions, [pool[row] for row in nearest.unique()], disguised=0.9)

    def answers(self) -> Tensor:
        """A few desks' questions against their approved replies, or against the titles of those."""
        replies = [reply for desk in random.sample(list(self.material.desks.values()), 3) for reply in desk]
        questions, field = [random.choice(reply["examples"]) for reply in replies], random.choice(["title", "text"])
        return self._as_encoder(questions, [reply[field] for reply in replies], 0.1, 4 * torch.eye(len(replies)))

    def _as_encoder(self, questions: list[str], titles: list[str], disguised: float, bonus: Any = 0) -> Tensor:
        wanted = _COSINE_SCALE * self._encoded(questions) @ self._encoded(titles).T + bonus
        entries = {invented_name(): title for title in titles} if random.random() < disguised else {}
        replies = [random.choice(FRAMES).format(name) for name in entries] if len(entries) == len(titles) else titles
        typed = [random.choice([text, text.capitalize() + random.choice("?.")]) for text in questions]
        turns, windows = [(USER, text) for text in typed], [[row] for row in range(len(typed))]
        output = self.model(
            **self.model.inputs(self.model.tokenize(typed + replies), turns, windows, [Glossary(entries)])
        )
        return ranking_loss(output, wanted.argmax(1), torch.zeros_like(wanted), wanted)

    def intents(self) -> Tensor:
        drawn = random.sample(self.material.intents, 64)
        return self._loss([[example([r["text"], r["intent"].replace("_", " ")])] for r in drawn if r["intent"]])

    def tools(self) -> Tensor:
        """Names that are known from the glossary alone."""
        tools = {invented_name(): tool for tool in random.sample(self.material.tools, 48)}
        rows = [[example([tool["question"], random.choice(FRAMES).format(name)])] for name, tool in tools.items()]
        return self._loss(rows, Glossary({name: tool["description"] for name, tool in tools.items()}))

    def commands(self) -> Tensor:
        entries = random.sample(self.entries, 48)
        asked = (self.lessons.asking(entry["description"]) for entry in entries)
        replies = (random.choice(FRAMES).format(entry["keyword"]) for entry in entries)
        return self._loss([[example(pair)] for pair in zip(asked, replies, strict=True)])

    def _drawn(self, lesson: Callable[[], list[Example]], count: int, **options: Any) -> Tensor:
        return self._loss([lesson() for _ in range(count)], **options)

    def support(self) -> Tensor:
        return self._drawn(self.lessons.support_chat, 7)

    def yes_or_no(self) -> Tensor:
        return self._drawn(self.lessons.yes_or_no, 16)

    def refusals(self) -> Tensor:
        return self._drawn(self.lessons.refusal, 20)

    def opposites(self) -> Tensor:
        return self._drawn(self.lessons.opposites, 20)

    def numbers(self) -> Tensor:
        return self._drawn(self.lessons.numbers, 10)

    def _exchange(self) -> Example:
        """A question that stands alone, its answer, and another reply on the same subject."""
        source = random.choice(["tools", "tools", "desks", UBUNTU, UBUNTU, "pretraining/schema-guided"])
        if source == "desks":
            reply, other = random.sample(random.choice(list(self.material.desks.values())), 2)
            return example([random.choice(reply["examples"]), reply["text"]], [other["text"]])
        if source != "tools":
            texts = random.choice(self.material.openings[source])
            return example(texts[:2], texts[3:])
        tools, number = self.material.tools, random.randrange(len(self.alike))
        right, near = (
            self.lessons.advice(tools[n]["description"]) for n in (number, random.choice(self.alike[number]))
        )
        return example([tools[number]["question"], right], [near])

    def _plain(self) -> list[Example]:
        return [self._exchange()._replace(wrong=())]

    def topics(self) -> Tensor:
        def lesson() -> list[Example]:
            return self.lessons.new_topic(self._exchange(), self._exchange())

        return self._drawn(lesson, 14, email_share=0.6, tokens=192)

    def emails(self) -> Tensor:
        return self._drawn(self._plain, 28, email_share=0.9, tokens=192)

    def letters(self) -> Tensor:
        """A question, or now and then the answer, within a page of small talk."""
        long_replies = random.random() < 0.25

        def lesson() -> list[Example]:
            exchange = self._exchange()
            texts, talk = [exchange.context[0][1], exchange.reply], random.sample(self.material.small_talk, 8)
            talk += random.sample(self.material.texts["pretraining/self-dialogue"], random.randint(0, 8))
            parts = random.choices(talk, k=random.randint(3, 30))
            parts.insert(random.choice([0, len(parts), len(parts), random.randrange(len(parts))]), texts[long_replies])
            texts[long_replies] = " ".join(parts)
            return [example(texts)]

        return self._drawn(lesson, 16, tokens=512)

    def foreign(self) -> Tensor:
        cipher, exchanges = self.lessons.foreign(), (self._exchange() for _ in range(32))
        cut = (
            [" ".join(text.split()[: random.randint(3, 10)]) for text in (e.context[0][1], e.reply)] for e in exchanges
        )
        return self._loss([[example(list(map(cipher, pair)))] for pair in cut])
