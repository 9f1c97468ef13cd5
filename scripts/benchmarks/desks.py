"""The default command and its peers on other people's support desks.

    python scripts/benchmarks/desks.py DATA runs/desks [--desks abcd star-300] [--systems arm svm] [--split dev]

Each desk and system is measured once, and kept under `runs/desks/DESK/`; delete its files there to measure it again.
With the split `test`, all that is kept is recorded in the tables "desks" and "desks-time", whose other cells stay.
"""

import argparse
import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import arm_hf
import arm_hf_cli
from arm_hf.data.conversations import load_conversations
from arm_hf.evaluation import figures, peers
from arm_hf.evaluation.examples import Example, load_examples
from arm_hf.evaluation.measure import model_logits, ranks_of
from arm_hf.evaluation.peers import Scorer
from arm_hf.training.languages import MULTILINGUAL_ENCODER
from arm_hf.training.start import ENCODER

BATCH, EPOCHS, MIN_STEPS = 32, 2, 150  # of the fine-tuned bi-encoder


@dataclass
class Desk:
    title: str
    folder: Path
    training: str = "train"
    encoder: str = ENCODER

    @property
    def train_file(self) -> str:
        return str(self.folder / f"{self.training}.jsonl.gz")

    @property
    def replies_file(self) -> str | None:
        return str(path) if (path := self.folder / "replies.txt").exists() else None

    def examples(self, split: str) -> list[Example]:
        """With the questions that no reply fits, which are those without an assistant turn."""
        path = str(next(self.folder.glob(f"{split}.json*.gz")))
        examples = [example for example in load_examples(path, None, self.replies_file) if example.right]
        if not self.replies_file or split == self.training:
            return examples
        alone = [record["messages"] for record in load_conversations(path) if len(record["messages"]) == 1]
        return examples + [examples[0]._replace(messages=messages, right=[]) for messages in alone]


def desks(data: Path) -> dict[str, Desk]:
    return {
        "banking77": Desk("BANKING77, 10 a reply", data / "desks/banking77"),
        "banking77-all": Desk("BANKING77, all", data / "desks/banking77", "train_full"),
        "curekart": Desk("Curekart", data / "desks/curekart"),
        "star-300": Desk("STAR, 300 chats", data / "star", "train_300"),
        "star-all": Desk("STAR, all", data / "star"),
        "abcd": Desk("ABCD", data / "desks/abcd"),
        "crosswoz": Desk("CrossWOZ", data / "desks/crosswoz", encoder=MULTILINGUAL_ENCODER),
    }


@contextmanager
def timed(folder: Path) -> Iterator[None]:
    started = time.process_time()
    yield
    folder.with_suffix(".seconds").write_text(f"{time.process_time() - started:.1f}")


def seconds(folder: Path) -> float | None:
    """The processor time of the training, if it has finished."""
    return float(path.read_text()) if (path := folder.with_suffix(".seconds")).exists() else None


def scorer(model: Any) -> Scorer:
    return lambda examples: [model.scores(row) for row in model_logits(model, examples)]


def trained(desk: Desk, folder: Path) -> Scorer:
    if seconds(folder) is None:
        replies = ["--replies_file", desk.replies_file] if desk.replies_file else []
        with timed(folder):
            if failed := arm_hf_cli.main(
                ["train", "--train_file", desk.train_file, "--output_dir", str(folder), *replies]
            ):
                raise SystemExit(failed)
    return scorer(arm_hf.load(folder))


def svm(desk: Desk, folder: Path) -> Scorer:
    with timed(folder):
        return peers.svm(desk.examples(desk.training), desk.examples("dev"))


def regression(desk: Desk, folder: Path) -> Scorer:
    with timed(folder):
        encoder = peers.bi_encoder(desk.encoder)
        return peers.logistic_regression(encoder, desk.examples(desk.training), desk.examples("dev"))


def fine_tuned(desk: Desk, folder: Path) -> Scorer:
    if seconds(folder) is None:
        with timed(folder):
            flags = {"per_device_train_batch_size": BATCH, "save_strategy": "no"}
            trainer = peers.fine_tuner(load_conversations(desk.train_file), folder, desk.encoder, **flags)
            trainer.args.num_train_epochs = max(EPOCHS, math.ceil(MIN_STEPS * BATCH / len(trainer.train_dataset)))
            trainer.train()
            trainer.model.save(str(folder))
    return partial(peers.bi_encoder_scores, peers.bi_encoder(folder))


def untrained(desk: Desk, _: Path) -> Scorer:
    """Reads the last turn or the last ten, whichever does better on `dev`."""
    encoder, dev = peers.bi_encoder(desk.encoder), desk.examples("dev")
    choices = [partial(peers.bi_encoder_scores, encoder, turns=turns) for turns in (1, 10)]
    return max(choices, key=lambda score: (ranks_of(score(dev), dev) == 1).mean())


SYSTEMS: dict[str, tuple[str, Callable[[Desk, Path], Scorer]]] = {
    "arm": ("`arm-hf train`", trained),
    "svm": ("TF-IDF, SVM", svm),
    "regression": ("MiniLM, logistic regression", regression),
    "fine-tuned": ("MiniLM, fine-tuned", fine_tuned),
    "arm-base": ("`arm-base`, no training", lambda *_: scorer(arm_hf.load())),
    "untrained": ("MiniLM, no training", untrained),
}
CLASSIFIERS = ("svm", "regression")  # they need a fixed list of replies


def measure(score: Scorer, examples: list[Example]) -> dict[str, float]:
    scores = score(examples)
    ranks, top = ranks_of(scores, examples), np.array([row.max() for row in scores])
    fits = np.isfinite(ranks)
    measured = {"examples": int(fits.sum()), "r@1": float((ranks[fits] == 1).mean())}
    return measured if fits.all() else measured | {"auc": float(roc_auc_score(fits, top))}


def record(known: dict[str, Desk], runs: Path) -> None:
    tables = {name: {row["Desk"]: row for row in figures.recorded()[name]} for name in ("desks", "desks-time")}
    for (name, desk), (system, (title, _)) in product(known.items(), SYSTEMS.items()):
        if (path := runs / name / f"{system}.test.json").exists():
            found, spent = json.loads(path.read_bytes()), seconds(runs / name / system)
            for table, row, value in (
                ("desks", desk.title, found["r@1"]),
                ("desks", f'{desk.title}, AUC for "nothing fits"', found.get("auc")),
                ("desks-time", desk.title, spent and round(spent)),
            ):
                if value is not None:
                    tables[table].setdefault(row, {"Desk": row})[title] = value
    columns = ["Desk", *(title for title, _ in SYSTEMS.values())]
    for table, rows in tables.items():
        used = [column for column in columns if any(column in row for row in rows.values())]
        ordered = [row for desk in known.values() for title, row in rows.items() if title.startswith(desk.title)]
        figures.record(table, [{column: row.get(column) for column in used} for row in ordered])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--desks", nargs="*", choices=desks(Path()), default=list(desks(Path())))
    parser.add_argument("--systems", nargs="*", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    args = parser.parse_args()
    known = desks(args.data)
    for name in args.desks:
        desk = known[name]
        (args.runs / name).mkdir(parents=True, exist_ok=True)
        for system in (system for system in args.systems if desk.replies_file or system not in CLASSIFIERS):
            if not (path := args.runs / name / f"{system}.{args.split}.json").exists():
                score = SYSTEMS[system][1](desk, args.runs / name / system)
                path.write_text(json.dumps(measure(score, desk.examples(args.split))))
            print(name, system, path.read_text(), flush=True)
    if args.split == "test":
        record(known, args.runs)


if __name__ == "__main__":
    main()
