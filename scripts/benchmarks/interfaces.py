"""The same work through Python, the pipeline and the command line. `load.py` times HTTP.

python scripts/benchmarks/interfaces.py DATA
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
from transformers import pipeline

import arm_hf
from arm_hf.evaluation import figures, workloads
from arm_hf.evaluation.workloads import TOP_K

FEW, MANY = 5, 20_000  # replies in the command line's file


def seconds(call: Callable[..., Any], *args: Any, **options: Any) -> float:
    started = time.perf_counter()
    call(*args, **options)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    irc = parser.parse_args().data / "ubuntu-irc"
    conversations, lines = workloads.dialogues(workloads.held_out(irc)), workloads.logged_lines(irc)
    live, batch = workloads.turns_of(conversations[::2]), workloads.turns_of(conversations[1::2])[:500]
    model, pipe = arm_hf.load(), pipeline("response-ranking")  # type: ignore[call-overload]
    bank, pipe_bank = (ranker.index(workloads.distinct_replies(irc)[:100]) for ranker in (model, pipe.model))
    turns = [  # by turns, so that both meet the same machine; each has a model and a cache of its own
        (seconds(model.rank, chat, bank, TOP_K), seconds(pipe, chat, candidates=pipe_bank, top_k=TOP_K))
        for chat in live
    ]
    batches = seconds(model.rank_batch, batch, bank, TOP_K), seconds(pipe, batch, candidates=pipe_bank, top_k=TOP_K)
    rows = [
        [name, f"{1000 * turn:.2f} ms a turn", f"{whole:.2f} s for {len(batch)} conversations"]
        for name, turn, whole in zip(["Python", "The pipeline"], np.median(turns, 0), batches, strict=True)
    ]
    with tempfile.TemporaryDirectory() as folder:
        chat, replies, cells = Path(folder, "chat.json"), Path(folder, "replies.txt"), []
        chat.write_text(json.dumps(live[0]), "utf-8")
        command = [sys.executable, "-m", "arm_hf_cli", "rank", chat, replies, f"--top-k={TOP_K}"]
        for count in (FEW, MANY):
            replies.write_text("\n".join(lines[:count]), "utf-8")
            cells.append(
                f"{seconds(subprocess.run, command, capture_output=True, check=True):.2f} s for {count:,} replies"
            )
    header = "Interface", "Small input", "Large input"
    figures.report("interfaces", [dict(zip(header, row, strict=True)) for row in [*rows, ["`arm-hf rank`", *cells]]])


if __name__ == "__main__":
    main()
