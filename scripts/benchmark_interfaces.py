"""The same work through Python, the pipeline and the command line. `load_test.py` times HTTP.

python scripts/benchmark_interfaces.py DATA/ubuntu-irc
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from benchmark import TOP_K, WARM_UP, workload
from transformers import pipeline

import arm_hf
from arm_hf.evaluation.report import table

FEW, MANY = 5, 20_000  # replies in the command line's file


def seconds(call: Callable[..., Any], *args: Any, **options: Any) -> float:
    started = time.perf_counter()
    call(*args, **options)
    return time.perf_counter() - started


def command_seconds(*args: str | Path) -> float:
    return seconds(subprocess.run, [sys.executable, "-m", "arm_hf_cli", *args], capture_output=True, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    work = workload(parser.parse_args().data)
    model, pipe = arm_hf.load(), pipeline("response-ranking")  # type: ignore[call-overload]
    bank, pipe_bank = model.index(work.small_bank), pipe.model.index(work.small_bank)
    turns = [  # by turns, so that both meet the same machine; each has a model and a cache of its own
        (
            seconds(model.rank, chat, bank, TOP_K),
            seconds(pipe, {"messages": chat, "candidates": pipe_bank}, top_k=TOP_K),
        )
        for chat in work.live
    ]
    batches = (
        seconds(model.rank_batch, work.live_large, bank, TOP_K),
        seconds(pipe, work.live_large, candidates=pipe_bank, top_k=TOP_K),
    )
    rows = [
        [name, f"{1000 * turn:.1f} ms a turn", f"{batch:.2f} s for {len(work.live_large)} conversations"]
        for name, turn, batch in zip(["Python", "Pipeline"], np.median(turns[WARM_UP:], 0), batches, strict=True)
    ]
    with tempfile.TemporaryDirectory() as folder:
        chat, replies, cells = Path(folder, "chat.json"), Path(folder, "replies.txt"), []
        chat.write_text(json.dumps(work.live[0]), "utf-8")
        for count in (FEW, MANY):
            replies.write_text("\n".join(work.large_bank[:count]), "utf-8")
            cells.append(f"{command_seconds('rank', chat, replies, f'--top-k={TOP_K}'):.1f} s for {count:,} replies")
    rows += [["`arm-hf rank`", *cells], ["`arm-hf --help`", f"{command_seconds('--help'):.2f} s", ""]]
    print(table(["Interface", "Small input", "Large input"], rows))


if __name__ == "__main__":
    main()
