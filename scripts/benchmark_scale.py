"""How time and memory grow, and training throughput beside the bi-encoder's.

    python scripts/benchmark_scale.py DATA/ubuntu-irc [--cases bank turns dialogues dstc7 throughput]

Each measurement has a process of its own. Larger inputs are made by numbering copies of the real ones.
"""

import argparse
import gzip
import itertools
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil
from benchmark import Arm, latency, logged_lines, workload
from transformers import TrainerCallback

from arm_hf.data.conversations import load_conversations
from arm_hf.training.run import Options, train

STEPS, WARM_STEPS = 25, 5
FLAGS = ["--num_train_epochs=1", "--disable_tqdm=true"]


def memory_mb() -> int:
    return psutil.Process().memory_info().rss >> 20


def bank(data: Path, size: int) -> dict[str, Any]:
    work, system = workload(data), Arm(None)
    texts = [f"{text} {n // len(work.large_bank)}" for n, text in zip(range(size), itertools.cycle(work.large_bank))]
    system.rank(*work.new[0])
    before, started = memory_mb(), time.perf_counter()
    indexed = system.index(texts)
    seconds = time.perf_counter() - started
    median = latency(system, ((chat, indexed) for chat in work.live_large), 5)["median"]
    return {"indexing s": seconds, "median ms": median, "added MB": memory_mb() - before}


def turns(data: Path, count: int) -> dict[str, Any]:
    system, lines, seen = Arm(None), logged_lines(data), {}
    indexed = system.index(lines[-100:])
    for n in range(1, count + 1):
        system.rank([{"role": "user", "content": f"{lines[n]} {n}"}], indexed)
        if n % (count // 5) == 0:
            seen[f"MB after {n:,}"] = memory_mb()
    return seen


class Stopwatch(TrainerCallback):
    """Times the steps after the first few, then ends the run before it validates."""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == WARM_STEPS:
            self.started = time.perf_counter()
        if state.global_step == STEPS:
            self.per_epoch = (time.perf_counter() - self.started) / (STEPS - WARM_STEPS) * state.max_steps
            raise TimeoutError


def _start_training(records: Iterator[dict[str, Any]]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, (path := Path(folder, "train.jsonl")).open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
        file.flush()
        watch, started = Stopwatch(), time.perf_counter()
        try:
            train(Options(str(path), f"{folder}/out"), FLAGS, callbacks=[watch])
        except TimeoutError:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return {"start-up s": watch.started - started, "epoch s, projected": watch.per_epoch, "peak MB": peak}


def dialogues(data: Path, count: int) -> dict[str, Any]:
    with gzip.open(data / "train.jsonl.gz") as file:
        real = [json.loads(line)["messages"] for line in file]
    return _start_training(
        {"messages": [{**m, "content": f"{m['content']} {n // len(real)}"} for m in real[n % len(real)]]}
        for n in range(count)
    )


def dstc7(data: Path, count: int) -> dict[str, Any]:
    with gzip.open(data / "dev.json.gz") as file:
        real = json.load(file)
    return _start_training({**real[n % len(real)], "example-id": n} for n in range(count))


def throughput(data: Path, system: str) -> dict[str, Any]:
    conversations, watch = load_conversations(data / "train.jsonl.gz"), Stopwatch()
    examples = sum(message["role"] == "assistant" for record in conversations for message in record["messages"][1:])
    with tempfile.TemporaryDirectory() as folder:
        try:
            if system == "bi-encoder":
                from arm_hf.evaluation.peers import fine_tuner

                trainer = fine_tuner(conversations, Path(folder), disable_tqdm=True)
                trainer.add_callback(watch)
                trainer.train()
            else:
                options = Options(str(data / "train.jsonl.gz"), folder, str(data / "dev.json.gz"), preset=system)
                train(options, FLAGS, callbacks=[watch])
        except TimeoutError:
            pass
    return {"examples a second": examples / watch.per_epoch}


CASES: dict[Any, list[Any]] = {
    bank: [120_000, 1_200_000],
    turns: [100_000],
    dialogues: [30_000, 300_000],
    dstc7: [100_000],
    throughput: ["arm", "bi-encoder"],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", nargs="+", default=[case.__name__ for case in CASES])
    args = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for case, sizes in CASES.items():
            for size in sizes if case.__name__ in args.cases else ():
                figures = pool.submit(case, args.data, size).result()
                print(
                    case.__name__, size, {name: round(float(value), 1) for name, value in figures.items()}, flush=True
                )
