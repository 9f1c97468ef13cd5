"""Which runs the trial makes: first for the loss, then for each system's dropout and rate, then for more seeds."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from arm_hf.trial.run import LOSSES, Run

SYSTEMS = ("arm-paper", "arm-s", "arm-k", "smn")

Results = dict[Run, dict[str, Any]]


def finished(folder: Path) -> Results:
    path = folder / "runs.jsonl"
    records = map(json.loads, path.read_bytes().splitlines() if path.exists() else ())
    return {Run(*map(record.get, Run._fields)): record for record in records}


class Search(NamedTuple):
    """Every choice is made by the best dev MRR of runs with the seed 0."""

    settings: Sequence[tuple[float, float]]  # dropout and rate; the losses are compared at the first
    seeds: int

    def size(self) -> int:
        return len(SYSTEMS) * (len(LOSSES) + len(self.settings) + self.seeds - 2)

    def stages(self, folder: Path) -> Iterator[list[Run]]:
        """The runs of a stage must be finished before the next stage is asked for."""
        yield [run for loss in LOSSES for run in self.for_loss(loss)]
        yield [run for system in SYSTEMS for run in self.grid(system, finished(folder))[1:]]
        yield [run for system in SYSTEMS for run in self.final(system, finished(folder))[1:]]

    def for_loss(self, loss: str) -> list[Run]:
        return [Run(system, loss, *self.settings[0], 0) for system in SYSTEMS]

    def grid(self, system: str, results: Results) -> list[Run]:
        loss = max(LOSSES, key=lambda loss: sum(max(results[run]["curve"]) for run in self.for_loss(loss)))
        return [Run(system, loss, *setting, 0) for setting in self.settings]

    def final(self, system: str, results: Results) -> list[Run]:
        best = max(self.grid(system, results), key=lambda run: max(results[run]["curve"]))
        return [best._replace(seed=seed) for seed in range(self.seeds)]
