"""The recipe of the bundled arm-base, which goes on from arm-ubuntu.

    python scripts/recipes/base.py DATA runs/arm-base [--bundle]

DATA holds `pretraining/` and `ubuntu-irc/`. Each step trains on a batch of one kind: a corpus of chats, a made-up
lesson, or the imitation of a sentence encoder. The run resumes after an interruption.
"""

import argparse
import json
import math
import random
import re
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from tqdm.auto import trange

import arm_hf
from arm_hf.evaluation.examples import load_examples
from arm_hf.evaluation.measure import model_logits
from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.pretraining.bundling import bundle
from arm_hf.pretraining.material import CORPORA, DESK_CHATS, Material
from arm_hf.pretraining.steps import LESSONS, Steps
from arm_hf.training import vocabulary
from arm_hf.training.arguments import has_bfloat16
from arm_hf.training.calibration import calibrate
from arm_runtime.text.glossary import Glossary
from arm_runtime.text.tokens import ID_MASK

WRITTEN = Path(__file__).parents[1] / "data"
# From this step on the rates fall, and the encoder counts for more: chats and templates wear its meanings away.
LATE, LATE_WEIGHTS = 20_000, {"vectors": 4, "titles": 2, "descriptions": 1.5, "tools": 0.4, "commands": 0.5}
STEPS, VECTOR_STEPS, RATE, TABLE_RATE = 40_000, 3_000, 1.2e-3, 0.014
VOCABULARY = 29_600  # with this many rows, the model fits in 20 MB


def starting_model(material: Material) -> RankerModel:
    """arm-ubuntu with the scope layer. Everyday words take the rows of its non-Latin letters, which match by hash."""
    old = arm_hf.load("arm-ubuntu")
    pieces = vocabulary.pieces_of(old.tokenizer)
    kept = [piece for piece in pieces if re.fullmatch("▁?[\0-\u024f\u2010-\u2027€]*", piece)]
    spread = Counter[str]()
    for counts in material.counts:
        spread.update({vocabulary.START + word: math.log1p(count) for word, count in counts.items()})
    present = set(kept)
    new = [piece for piece, _ in spread.most_common() if piece not in present][: VOCABULARY - len(kept)]
    splitter, weights = old.tokenizer.backend_tokenizer.model, old.state_dict()
    numbers, table = {piece: row for row, piece in enumerate(pieces)}, weights["encoder.table.weight"]
    means = torch.stack([table[[token.id for token in splitter.tokenize(piece)]].mean(0) for piece in new])
    table = torch.cat([table[[numbers[piece] for piece in kept]], means / means.std(1, keepdim=True)])
    table[3 : 3 + len(vocabulary.BYTES)].normal_()
    changes = {"vocab_size": len(table), "match_words": True, "scope_size": 16, "format_version": 2}
    model = type(old)(type(old.config).from_dict(old.config.to_dict() | changes))
    model.tokenizer = vocabulary.piece_tokenizer(kept + new)
    tokens = model.tokenize([text for texts in material.texts.values() for text in texts])
    frequency = np.bincount(tokens.codes & ID_MASK, minlength=len(table)).clip(max=len(tokens.lengths) // 2)
    log_idf = torch.from_numpy(np.log(np.log(len(tokens.lengths) / (frequency + 10)))).float()
    log_idf[model.tokenizer.unk_token_id] = 0
    model.load_state_dict(weights | {"encoder.table.weight": table, "matcher.log_idf": log_idf}, strict=False)
    return model


def fit(model: RankerModel, steps: Steps, work: Path, total: int) -> float:
    """Trains, or goes on from the last checkpoint. Returns the processor's seconds, over all attempts."""
    kinds = {name: partial(steps.chats, name) for name in CORPORA} | {name: getattr(steps, name) for name in LESSONS}
    shares = {name: share for name, (share, _, _) in CORPORA.items()} | LESSONS
    late_shares = {name: shares[name] for name in ("descriptions", "answers", DESK_CHATS)}
    table: Any = model.get_input_embeddings()
    table.sparse = True  # dense Adam would be slower, and would move a rare word's row far on each sight of it
    optimizers = {
        RATE: torch.optim.AdamW(
            [p for p in model.parameters() if p is not table.weight], weight_decay=0.01, fused=True
        ),
        TABLE_RATE: torch.optim.SparseAdam([table.weight], betas=(0.0, 0.99)),
    }
    parts: list[Any] = [model, *optimizers.values()]
    path, done, seconds = work / "checkpoint.pt", 0, 0.0
    if path.exists():
        done, seconds, states = torch.load(path)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    random.seed(done)
    np.random.seed(done)
    started, losses = time.process_time() - seconds, dict[str, float]()
    for step in (progress := trange(done, total, mininterval=60)):
        shares |= {name: share * (step >= LATE) for name, share in late_shares.items()}
        name = "vectors" if step < VECTOR_STEPS and step % 4 else random.choices(list(kinds), list(shares.values()))[0]
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16(use_cpu=True)):
            loss = kinds[name]()
        weight = LATE_WEIGHTS.get(name, 1) if step >= LATE else 1
        (weight * loss).backward()
        nn.utils.clip_grad_norm_(optimizers[RATE].param_groups[0]["params"], 5.0 * weight)
        for rate, optimizer in optimizers.items():
            haste = 2 if rate == TABLE_RATE and step < VECTOR_STEPS else 1  # the table has far to go from Linux
            optimizer.param_groups[0]["lr"] = (
                rate * haste * min((step + 1) / 100, 1, (total - step) / max(1, total - LATE))
            )
            optimizer.step()
            optimizer.zero_grad()
        losses[name] = 0.97 * losses.get(name, loss.item()) + 0.03 * loss.item()
        if (step + 1) % 1000 == 0 or step + 1 == total:
            progress.write(" ".join(f"{Path(kind).name} {value:.2f}" for kind, value in sorted(losses.items())))
            torch.save(
                (step + 1, time.process_time() - started, [part.state_dict() for part in parts]), work / "new.pt"
            )
            (work / "new.pt").replace(path)
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--bundle", action="store_true", help="replace the package's model with the result")
    args = parser.parse_args()
    work = args.output_dir.with_name(args.output_dir.name + "-work")
    work.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    material = Material(args.data, WRITTEN)
    model = starting_model(material).eval()  # without dropout: most texts are seen once
    seconds = fit(model, Steps(model, material, work), work, args.steps)
    model.half().float().glossary = Glossary({})
    examples = load_examples(str(args.data / "ubuntu-irc/dev.json.gz"))
    calibrate(model, model_logits(model, examples), examples)
    model.save_pretrained(args.output_dir)
    (args.output_dir / "training.json").write_text(json.dumps({"minutes": seconds / 60}))
    if args.bundle:
        bundle(args.output_dir, "arm-base")


if __name__ == "__main__":
    main()
