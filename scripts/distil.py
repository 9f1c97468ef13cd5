"""arm-minilm as a teacher: it encodes each text once, and scores every batch that the student sees."""

import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from arm_hf.model.conversation import Turn
from arm_hf.model.network import Contexts, share_turns
from arm_hf.model.packed import Packed
from arm_hf.model.ranker import Ranker
from arm_hf.model.scoring import blocks
from arm_hf.model.tokens import spans
from arm_hf.training.batches import TRAINING_TOKENS
from arm_hf.training.run import has_bfloat16

MINED, STRETCH = 48, 8000


class Teacher:
    """Keeps the token states of `texts` in `cache`, as float16: 0.8 kB a token."""

    def __init__(self, model: Ranker, texts: Sequence[str], cache: Path) -> None:
        self.model = model.requires_grad_(False)
        self.autocast = torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16(use_cpu=True))
        texts = sorted(set(texts), key=lambda text: (len(text), text))
        self.rows = {text: row for row, text in enumerate(texts)}
        self.tokens = model.tokenize(texts, TRAINING_TOKENS)
        self.starts = self.tokens.starts()
        path = cache / f"teacher-{model.fingerprint()[:12]}-{len(self.tokens.codes)}.npy"
        if not path.exists():
            self._encode(path)
        self.states = np.load(path, mmap_mode="r")
        self.pool: list[str] = []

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
            torch.from_numpy(self.states[places]).float(),
        )

    def _replies(self, texts: Sequence[str]) -> Packed:
        with self.autocast:
            return self.model.prepare_replies(self.represented(texts))

    @torch.no_grad()
    def mine_from(self, texts: Sequence[str]) -> None:
        """Makes `texts` the source of the replies that the teacher adds to batches."""
        self.pool = sorted(set(texts))
        random.shuffle(self.pool)
        parts = (self._replies(self.pool[start : start + 200]) for start in range(0, len(self.pool), 200))
        self.keys = torch.cat([self.model.keys(part.vectors).clone() for part in parts])

    def _mine(self, queries: Tensor, present: Sequence[str]) -> list[str]:
        """For some contexts, the likeliest reply in a random stretch of the pool: new and plausible in every epoch."""
        if not self.pool:
            return []
        start = random.randrange(max(1, len(self.pool) - STRETCH))
        chosen = queries[random.sample(range(len(queries)), min(len(queries), MINED))]
        rows = (chosen @ self.keys[start : start + STRETCH].T).numpy().argmax(1) + start
        return sorted({self.pool[row] for row in rows}.difference(present))

    @torch.no_grad()
    def __call__(self, windows: Sequence[Sequence[Turn]], replies: Sequence[str]) -> tuple[list[str], Tensor]:
        model, (distinct, numbers) = self.model, share_turns(windows)
        roles, steps = torch.tensor([role for role, _ in distinct]), torch.tensor(numbers)
        with self.autocast:
            turns = model.prepare_turns(self.represented([text for _, text in distinct]), roles)
        queries = model.queries(Contexts(roles, turns.vectors, steps))
        assert queries is not None
        mined = self._mine(queries, replies)
        prepared = self._replies([*replies, *mined])
        with self.autocast:
            matches = model.match(turns, roles, prepared)
        return mined, model.logits(matches.float(), steps, queries, prepared.vectors)
