"""Gives `arm-paper`, `arm-s`, `arm-k` and `smn` the same search on dev, and tests the best setting with several seeds.

Run it again to resume: finished runs are kept in runs.jsonl. It uses a GPU if there is one.
"""

import argparse
import math
import multiprocessing
import sys
import time
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from arm_hf.evaluation import figures
from arm_hf.trial.corpus import read_corpus
from arm_hf.trial.run import train
from arm_hf.trial.search import Search, finished
from arm_hf.trial.tables import tables

FILES = ("train_file", "validation_file", "test_file", "answers_file", "knowledge_file")


def arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("output_dir", type=Path)
    for name in FILES:
        parser.add_argument(f"--{name}", metavar="PATH", help="read once, into corpus.npz in the output folder")
    parser.add_argument("--dropouts", type=float, nargs="+", default=[0.5, 0.0], help="to search")
    parser.add_argument("--rates", type=float, nargs="+", default=[4e-3, 1.5e-3], help="to search")
    parser.add_argument("--seeds", type=int, default=3, help="of each system's best setting")
    parser.add_argument("--max_epochs", type=float, default=20, help="for a run that goes on improving")
    parser.add_argument("--processes", type=int, default=1, help="runs side by side; on a GPU each needs 6 GB")
    parser.add_argument("--seconds", type=float, default=math.inf, help="for all; a run that this cuts short says so")
    parser.add_argument("--record", action="store_true", help="keep the trial's tables in docs/results.json")
    args = parser.parse_args(argv)
    if args.seeds < 2:
        parser.error("a spread needs at least two --seeds")
    return args


def prepare(args: argparse.Namespace, path: Path) -> None:
    if missing := [f"--{name}" for name in FILES if name != "answers_file" and not getattr(args, name)]:
        raise ValueError(f"{path} is not made yet; give {', '.join(missing)}")
    corpus = read_corpus(*(getattr(args, name) for name in FILES))
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(unfinished := path.with_name(f".{path.name}"), allow_pickle=False, **corpus)
    unfinished.replace(path)


def make_runs(search: Search, args: argparse.Namespace, corpus_file: Path, end: float) -> None:
    """With a time limit, each wave of runs side by side gets its share of the time that is left."""
    folder, later = args.output_dir, search.size()
    job = partial(train, corpus_file=corpus_file, folder=folder, max_epochs=args.max_epochs, processes=args.processes)
    wave = args.processes if end < math.inf else later
    with multiprocessing.get_context("spawn").Pool(args.processes) as pool:
        pool.apply(int)  # the processes' start should not come out of the first wave's time
        for stage in search.stages(folder):
            runs, later = [run for run in stage if run not in finished(folder)], later - len(stage)
            while runs:
                part, runs, now = runs[:wave], runs[wave:], time.time()
                deadline = now + (end - now) * len(part) / (len(part) + len(runs) + later)
                pool.map(partial(job, deadline=deadline), part, chunksize=1)


def run(args: argparse.Namespace) -> None:
    end, search = time.time() + args.seconds, Search(list(product(args.dropouts, args.rates)), args.seeds)
    if not (corpus_file := args.output_dir / "corpus.npz").exists():
        prepare(args, corpus_file)
    make_runs(search, args, corpus_file, end)
    for name, rows in tables(search, finished(args.output_dir), dict(np.load(corpus_file))).items():
        figures.report(f"trial-{name}", rows, keep=args.record)


def main(argv: Sequence[str] | None = None) -> None:
    try:
        run(arguments(argv))
    except (OSError, ValueError) as error:
        sys.exit(f"trial.py: error: {error}")


if __name__ == "__main__":
    main()
