"""Measures accuracy on Ubuntu IRC, for the tables of docs/results.md.

    python scripts/benchmarks/ubuntu_irc.py DATA runs [--split dev] [--tables main abilities pool] [--only arm-base ...]

`runs` holds the folders that docs/results.md says how to make. A system whose folder is missing, or that `--only`
leaves out, keeps its recorded row. The peers' scores are kept in `runs/scores`. Only `test` is recorded.
"""

import argparse
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

import arm_hf
from arm_hf.evaluation import abilities, figures, peers, workloads
from arm_hf.evaluation.examples import Example
from arm_hf.evaluation.measure import abstention_auc, model_logits, ranks_of, summarise, tfidf_scores
from arm_hf.evaluation.metrics import bootstrap_interval
from arm_runtime.checkpoint_format import MODELS
from arm_runtime.ranker import Ranker

UNTRAINED, TUNED = "MiniLM, untrained", "MiniLM, fine-tuned bi-encoder"
load, encoder = cache(arm_hf.load), cache(peers.bi_encoder)


def with_interval(hits: np.ndarray) -> str:
    return "{:.3f} ({:.3f}–{:.3f})".format(hits.mean(), *bootstrap_interval(hits))


def calibrated(model: Ranker, examples: Sequence[Example]) -> list[np.ndarray]:
    return [model.scores(row) for row in model_logits(model, examples)]


def cost(folder: Path) -> list[str]:
    """Training time and size."""
    if (folder / "training.json").exists():
        time = f"{json.loads((folder / 'training.json').read_bytes())['minutes']:.0f} min"
    else:
        found = re.search(r"^\| Time +\| (.+?) +\|", (folder / "README.md").read_text("utf-8"), re.MULTILINE)
        time = found[1] if found else ""
    return [time, f"{(folder / 'model.safetensors').stat().st_size / 1e6:.0f} MB"]


class Results:
    def __init__(self, data: Path, runs: Path, split: str, only: list[str] | None) -> None:
        self.irc, self.runs, self.split = data / "ubuntu-irc", runs, split
        self.ubuntu = workloads.held_out(self.irc, split)
        folders = [*sorted(MODELS.iterdir()), runs / "arm-minilm"]
        self.models = {f"`{f.name}`": f for f in folders if (f / "config.json").exists() and f.name in (only or f.name)}
        self.peers = [] if only else [UNTRAINED, TUNED] if (runs / "bi-encoder").exists() else [UNTRAINED]

    def peer(
        self, name: str, examples: Sequence[Example], reduce: Callable[..., Any] = lambda scores, _: scores
    ) -> Any:
        source = self.runs / "bi-encoder" if name == TUNED else peers.ENCODER
        lists = {id(example.candidates): example.candidates for example in examples}
        key = sha256(ascii((name, [e.messages for e in examples], list(lists.values()))).encode()).hexdigest()[:16]
        if not (path := self.runs / "scores" / f"{key}.npy").exists():
            path.parent.mkdir(exist_ok=True)
            np.save(path, reduce(peers.bi_encoder_scores(encoder(source), examples), examples))
        return np.load(path)

    def main(self) -> Iterator[list[Any]]:
        def row(name: str, scores: Any, *more: str) -> list[Any]:
            ranks = ranks_of(scores, self.ubuntu)
            return [name, *map(with_interval, (ranks == 1, ranks <= 10, 1 / ranks)), *more]

        yield ["System", "R@1", "R@10", "MRR", "Training", "Weights"]
        if self.peers:
            yield row("Character TF-IDF", tfidf_scores(self.ubuntu), "none", "")
            yield row(UNTRAINED, self.peer(UNTRAINED, self.ubuntu), "none", "")
        if TUNED in self.peers:
            yield row(TUNED, self.peer(TUNED, self.ubuntu), *cost(self.runs / "bi-encoder"))
        for name, folder in self.models.items():
            yield row(name, model_logits(load(folder), self.ubuntu), *cost(folder))

    def abilities(self) -> Iterator[list[Any]]:
        tools = abilities.invented_tools(self.split)
        named, described = (
            abilities.tool_examples(tools, reply) for reply in ("try {keyword}", "try {keyword}. {description}")
        )
        repeats, emails = abilities.repeat_examples(self.ubuntu), abilities.email_examples(self.ubuntu)

        def row(name: str, score: abilities.Score, tool_ranks: np.ndarray) -> list[Any]:
            others = [ranks_of(score(examples), examples) == 1 for examples in (repeats, emails)]
            return [
                name,
                *map(with_interval, (tool_ranks == 1, *others)),
                abstention_auc(score(self.ubuntu), self.ubuntu),
            ]

        yield ["System", "Invented tools", "Right over reworded", "R@1 in an e-mail", "AUC", "Calibration error"]
        if TUNED in self.peers:
            yield [*row(TUNED, partial(self.peer, TUNED), ranks_of(self.peer(TUNED, described), described)), None]
        for name, folder in self.models.items():
            model, informed = load(folder), arm_hf.load(folder)
            informed.add_knowledge(tools)
            error = summarise(calibrated(model, self.ubuntu), self.ubuntu)["calibration_error"]
            yield [*row(name, partial(model_logits, model), ranks_of(model_logits(informed, named), named)), error]

    def pool(self) -> Iterator[list[Any]]:
        examples, model = (
            abilities.pool(self.ubuntu, workloads.logged_lines(self.irc), workloads.LARGE_BANK),
            load(MODELS / "arm-ubuntu"),
        )
        yield ["System", "R@10 of 120,000"]
        if TUNED in self.peers:
            yield [f"{TUNED}, exact search", with_interval(self.peer(TUNED, examples, ranks_of) <= 10)]
        for name in sorted(self.models.keys() - {"`arm-minilm`"}):
            yield [f"{name}, shortlist", with_interval(abilities.shortlist_hits(load(self.models[name]), examples))]
        if self.peers:  # as slow as they are
            yield ["`arm-ubuntu`, every reply matched", with_interval(abilities.full_matching_hits(model, examples))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--tables", nargs="+", default=["main", "abilities", "pool"])
    parser.add_argument("--only", nargs="+", help="models to measure, without the peers")
    args = parser.parse_args()
    results = Results(args.data, args.runs, args.split, args.only)
    for wanted in args.tables:
        header, *cells = getattr(results, wanted)()
        rows, name = [dict(zip(header, row, strict=True)) for row in cells], f"ubuntu-{wanted}"
        figures.report(name, figures.updated(name, rows) if args.split == "test" else rows, keep=args.split == "test")
