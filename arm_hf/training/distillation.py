"""arm-minilm as a teacher: it encodes each text once, and scores every batch that the student sees."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from tqdm.auto import tqdm

from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.model.network import Contexts, share_turns
from arm_hf.model.packed import Packed
from arm_hf.training.arguments import has_bfloat16
from arm_hf.training.batches import TRAINING_TOKENS
from arm_runtime.scoring import blocks
from arm_runtime.text.conversation import Turn
from arm_runtime.text.tokens import spans


class Teacher:
    """Keeps the token states of `texts` in `cache`, as float16: 0.8 kB a token."""

    def __init__(self, model: RankerModel, texts: Sequence[str], cache: Path) -> None:
        self.model = model.requires_grad_(False)
        self.autocast = torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16(use_cpu=True))
        self.texts = texts = sorted(set(texts), key=lambda text: (len(text), text))
        self.rows = {text: row for row, text in enumerate(texts)}
        self.tokens = model.tokenize(texts, TRAINING_TOKENS)
        self.starts = self.tokens.starts()
        path = cache / f"teacher-{model.fingerprint()[:12]}-{len(self.tokens.codes)}.npy"
        if not path.exists():
            self._encode(path)
        self.states = np.load(path, mmap_mode="r")

    def _encode(self, path: Path) -> None:
        partial, shape = path.with_suffix(".partial"), (len(self.tokens.codes), self.model.config.hidden_size)
        states, order = (
            np.lib.format.open_memmap(partial, "w+", np.float16, shape),
            self.tokens.lengths.argsort(kind="stable"),
        )
        for block in tqdm(list(blocks(self.tokens.lengths[order] + 2, 1024)), desc="Teacher"):
            tokens = self.tokens.select(order[block], self.starts)
            with torch.inference_mode(), self.autocast:
                encoded = self.model.represent(Packed.of(*map(torch.from_numpy, tokens)), None)
            states[spans(self.starts[order[block]], tokens.lengths)] = encoded.states.half().numpy()
        states.flush()
        partial.rename(path)

    def represented(self, texts: Sequence[str]) -> Packed:
        rows = np.array([self.rows[text] for text in texts])
        lengths = self.tokens.lengths[rows]
        places = spans(self.starts[rows], lengths)
        return Packed.of(
            torch.from_numpy(self.tokens.codes[places]),
            torch.from_numpy(lengths),
            torch.from_numpy(np.asarray(self.states).take(places, 0)).float(),
        )

    def _replies(self, texts: Sequence[str]) -> Packed:
        with self.autocast:
            return self.model.prepare_replies(self.represented(texts))

    @torch.no_grad()
    def vectors(self, texts: Sequence[str]) -> Tensor:
        parts = (self._replies(texts[start : start + 200]) for start in range(0, len(texts), 200))
        return torch.cat([self.model.keys(part.vectors).clone() for part in parts])

    @torch.no_grad()
    def __call__(self, windows: Sequence[Sequence[Turn]], replies: Sequence[str]) -> Tensor:
        model, (distinct, numbers) = self.model, share_turns(windows)
        roles, steps, prepared = (
            torch.tensor([role for role, _ in distinct]),
            torch.tensor(numbers),
            self._replies(replies),
        )
        with self.autocast:
            turns = model.prepare_turns(self.represented([text for _, text in distinct]), roles)
            matches = model.match(turns, roles, prepared)
        return model.logits(
            matches.float(), steps, model.queries(Contexts(roles, turns.vectors, steps)), prepared.vectors
        )


class Imitation:
    """How far a student's vectors for `texts` are from `targets`, which say far more than one right reply does."""

    def __init__(self, student: RankerModel, texts: Sequence[str], targets: Tensor) -> None:
        self.student, self.targets, self.tokens = student, targets, student.tokenize(texts, TRAINING_TOKENS)
        self.starts, sample = self.tokens.starts(), np.arange(0, len(texts), len(texts) // 5000 + 1)
        with torch.no_grad():  # turns the targets' space to where the student's vectors already lie
            some = targets[torch.from_numpy(sample)].float()
            self.centre = some.mean(0)
            left, _, right = torch.linalg.svd((some - self.centre).T @ self._vectors(sample), False)
            self.turn = left @ right

    def _vectors(self, rows: np.ndarray) -> Tensor:
        student, packed = self.student, Packed.of(*map(torch.from_numpy, self.tokens.select(rows, self.starts)))
        return student.keys(student.prepare_replies(student.represent(packed, None)).vectors)

    def loss(self, rows: np.ndarray) -> Tensor:
        """One less the mean cosine, over the texts at `rows`."""
        return 1 - (self._vectors(rows) * normalize((self.targets[rows] - self.centre) @ self.turn)).sum(1).mean()


def imitate_vectors(student: RankerModel, teacher: Teacher, epochs: int = 2, batch: int = 256) -> None:
    """Pre-trains the student to give each text the teacher's vector."""
    texts = teacher.texts
    imitation = Imitation(student.eval(), texts, teacher.vectors(texts))
    table = student.get_input_embeddings().weight
    others = [parameter for parameter in student.parameters() if parameter is not table]
    groups: list[dict[str, Any]] = [{"params": [table], "lr": 0.02}, {"params": others}]
    optimizer = torch.optim.Adam(groups, lr=2e-3, fused=True)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(texts)).split(batch)]
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 50, 1 - step / len(batches)))
    for rows in tqdm(batches, desc="Vectors"):
        with teacher.autocast:
            loss = imitation.loss(rows.numpy())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
