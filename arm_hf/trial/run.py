"""One run of the trial: a system with one setting and seed, trained until its dev MRR stops improving."""

import copy
import json
import time
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from arm_hf.baselines.modeling_smn import SmnModel
from arm_hf.evaluation.metrics import rank_of
from arm_hf.model.modeling_arm_paper import ArmPaperModel
from arm_hf.model.network import RankingOutput
from arm_hf.training.losses import ranking_loss
from arm_hf.training.presets import PRESETS
from arm_hf.trial.forward import Model, logits_of
from arm_hf.trial.layout import Batch, Corpus, measured_batches, steps_per_epoch, training_batches

CHECKS_PER_EPOCH, PATIENCE, LEAST_GAIN = 2, 3, 0.001
_WARMUP_STEPS, _AVERAGED_STEPS = 30, 100
_EVEN_ODDS = 5.0  # about where the models' logits start


class Run(NamedTuple):
    system: str
    loss: str
    dropout: float
    rate: float
    seed: int


def _ours(logits: Tensor, labels: Tensor, offsets: Tensor) -> Tensor:
    return ranking_loss(RankingOutput(logits=logits), labels, offsets, None)


def _binary(logits: Tensor, labels: Tensor, offsets: Tensor) -> Tensor:
    """SMN's cross-entropy with one wrong reply for each right one, averaged over the choice of the wrong one."""
    right = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    wrong = (offsets == 0) & ~right
    weights = right + wrong / wrong.sum(1, keepdim=True).clamp(min=1)
    return functional.binary_cross_entropy_with_logits(logits - _EVEN_ODDS, right.float(), weights) * logits.shape[1]


LOSSES = {"ours": _ours, "binary": _binary}


def new_model(run: Run, corpus: Corpus) -> Model:
    torch.manual_seed(run.seed)
    preset, vectors = PRESETS[run.system], torch.from_numpy(corpus["vectors"])
    config = preset.model_class.config_class(vocab_size=len(vectors), dropout=run.dropout, **preset.config)
    model = preset.model_class(config)
    assert isinstance(model, ArmPaperModel | SmnModel)
    model.get_input_embeddings().load_state_dict({"weight": vectors})
    return model


@torch.no_grad()
def ranks_in(model: Model, batches: list[tuple[np.ndarray, Batch]], right: np.ndarray) -> list[int]:
    logits = torch.cat([logits_of(model, batch) for _, batch in batches]).cpu().numpy()
    logits = logits[np.concatenate([examples for examples, _ in batches]).argsort()]
    return [int(rank_of(row, np.flatnonzero(marks).tolist())) for row, marks in zip(logits, right, strict=True)]


def stopped_improving(curve: list[float]) -> bool:
    return len(curve) > PATIENCE and max(curve[-PATIENCE:]) < max(curve[:-PATIENCE]) + LEAST_GAIN


def train(run: Run, corpus_file: Path, folder: Path, max_epochs: float, processes: int, deadline: float) -> None:
    """Adds a line to `checks.jsonl` at each check on dev, and one to `runs.jsonl` with the best check's test ranks.

    What is checked and tested is a running average of the weights, whose curve is smooth enough to stop by.
    """
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.backends.cuda.matmul.allow_tf32 = True
        torch.cuda.set_per_process_memory_fraction(0.8 / processes)  # or one process's cache would starve the others
    corpus, started = dict(np.load(corpus_file)), time.time()
    model = new_model(run, corpus)
    average, model = copy.deepcopy(model).to(device).eval(), model.to(device).train()
    learning, averaged = list(model.parameters()), [weight.detach() for weight in average.parameters()]
    optimizer = torch.optim.Adam(learning, run.rate, fused=True)
    warmup = torch.optim.lr_scheduler.LinearLR(optimizer, 1 / _WARMUP_STEPS, total_iters=_WARMUP_STEPS)
    knowledge, epoch = model.config.use_knowledge, steps_per_epoch(corpus)
    batches = training_batches(corpus, np.random.default_rng(run.seed), knowledge, device)
    dev = measured_batches(corpus, "dev", knowledge, device)

    curve: list[float] = []
    steps, stopped = 0, None
    while not stopped:
        for batch, offsets in islice(batches, -(-epoch // CHECKS_PER_EPOCH)):
            labels = torch.arange(len(offsets), device=device) % offsets.shape[1]
            loss = LOSSES[run.loss](logits_of(model, batch), labels, offsets)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(learning, 1.0)
            optimizer.step()
            warmup.step()
            steps += 1
            with torch.no_grad():
                torch._foreach_lerp_(averaged, learning, max(1 / _AVERAGED_STEPS, 4 / (steps + 3)))
            if time.time() > deadline:
                break
        curve.append(float(np.mean(1 / np.array(ranks_in(average, dev, corpus["dev_right"])))))
        if curve[-1] == max(curve):
            best, best_steps = copy.deepcopy(average.state_dict()), steps
        progress = {**run._asdict(), "epochs": steps / epoch, "seconds": round(time.time() - started, 1)}
        _append(folder / "checks.jsonl", progress | {"training_loss": loss.item(), "mrr": curve[-1]})
        ends = {"time": time.time() > deadline, "plateau": stopped_improving(curve), "cap": steps >= max_epochs * epoch}
        stopped = next(filter(ends.get, ends), None)

    average.load_state_dict(best)
    test = ranks_in(average, measured_batches(corpus, "test", knowledge, device), corpus["test_right"])
    outcome = {"stopped": stopped, "best_epoch": best_steps / epoch, "curve": curve, "test_ranks": test}
    _append(folder / "runs.jsonl", progress | outcome)
    print(
        *run, f"dev MRR {max(curve):.3f}, {stopped} at {steps / epoch:.1f} epochs, {progress['seconds']} s", flush=True
    )


def _append(path: Path, record: dict[str, Any]) -> None:
    """In one write, since runs side by side share the file."""
    with path.open("ab", buffering=0) as file:
        file.write(json.dumps(record).encode() + b"\n")
