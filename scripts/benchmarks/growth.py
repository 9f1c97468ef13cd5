"""How time and memory grow, and training throughput beside the bi-encoder's.

    python scripts/benchmarks/growth.py DATA [--cases bank turns dialogues dstc7 throughput]

Each measurement has a process of its own. Larger inputs are made by numbering copies of the real ones.
"""

import argparse
import gzip
import itertools
import json
import multiprocessing
import resource
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil
from transformers import TrainerCallback

import arm_runtime
from arm_hf.data.conversations import load_conversations
from arm_hf.evaluation import figures, workloads
from arm_hf.training.run import Options, train

STEPS, WARM_STEPS = 25, 5
FLAGS = ["--num_train_epochs=1", "--disable_tqdm=true"]


def memory_mb() -> int:
    return psutil.Process().memory_info().rss >> 20


def bank(data: Path, size: int) -> str:
    model, lines = arm_runtime.load(), workloads.logged_lines(data)[: workloads.LARGE_BANK]
    chats = workloads.turns_of(workloads.dialogues(workloads.held_out(data)))[:200]
    texts = [f"{text} {n // len(lines)}" for n, text in zip(range(size), itertools.cycle(lines))]
    before, times = memory_mb(), [time.perf_counter()]
    indexed = model.index(texts)
    for chat in chats:
        model.rank(chat, indexed, workloads.TOP_K)
        times.append(time.perf_counter())
    first, *later = (end - start for start, end in itertools.pairwise(times))
    return f"{first:.1f} s to index; {1000 * statistics.median(later):.1f} ms a turn; adds {memory_mb() - before:,} MB"


def turns(data: Path, count: int) -> str:
    model, lines, seen = arm_runtime.load(), workloads.logged_lines(data), []
    indexed, before = model.index(lines[-100:]), memory_mb()
    for n in range(1, count + 1):
        model.rank(f"{lines[n]} {n}", indexed, workloads.TOP_K)
        if n % (count // 5) == 0:
            seen.append(str(memory_mb() - before))
    return f"MB added after each fifth: {', '.join(seen)}"


class Stopwatch(TrainerCallback):
    """Times the steps after the first few, then ends the run before it validates."""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == WARM_STEPS:
            self.started = time.perf_counter()
        if state.global_step == STEPS:
            self.per_epoch = (time.perf_counter() - self.started) / (STEPS - WARM_STEPS) * state.max_steps
            raise TimeoutError


def _start_training(records: Iterator[dict[str, Any]]) -> str:
    with tempfile.TemporaryDirectory() as folder, (path := Path(folder, "train.jsonl")).open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
        file.flush()
        watch, started = Stopwatch(), time.perf_counter()
        try:
            train(Options(str(path), f"{folder}/out"), FLAGS, callbacks=[watch])
        except TimeoutError:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return f"{watch.started - started:.0f} s to start; {watch.per_epoch / 60:.0f} min an epoch; {peak:,} MB"


def dialogues(data: Path, count: int) -> str:
    with gzip.open(data / "train.jsonl.gz") as file:
        real = [json.loads(line)["messages"] for line in file]
    return _start_training(
        {"messages": [{**m, "content": f"{m['content']} {n // len(real)}"} for m in real[n % len(real)]]}
        for n in range(count)
    )


def dstc7(data: Path, count: int) -> str:
    with gzip.open(data / "dev.json.gz") as file:
        real = json.load(file)
    return _start_training({**real[n % len(real)], "example-id": n} for n in range(count))


def throughput(data: Path, system: str) -> str:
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
    return f"{examples / watch.per_epoch:.0f} examples a second"


CASES: dict[Any, tuple[str, list[Any]]] = {
    bank: ("A bank of {:,}", [120_000, 1_200_000]),
    turns: ("{:,} live turns", [100_000]),
    dialogues: ("Training on {:,} dialogues", [30_000, 300_000]),
    dstc7: ("Training on {:,} DSTC7 examples", [100_000]),
    throughput: ("Training `{}`", ["arm", "bi-encoder"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", nargs="+", default=[case.__name__ for case in CASES])
    args = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [
            {"Job": title.format(size), "Cost": pool.submit(case, args.data / "ubuntu-irc", size).result()}
            for case, (title, sizes) in CASES.items()
            for size in (sizes if case.__name__ in args.cases else ())
        ]
    figures.report("growth", figures.updated("growth", rows))
