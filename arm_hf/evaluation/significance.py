"""Several models on the same examples: intervals, and the paper's paired t-test."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import ttest_rel
from torch import nn

from arm_hf.evaluation.examples import CANDIDATES, Example
from arm_hf.evaluation.measure import model_logits, ranks_of
from arm_hf.evaluation.metrics import bootstrap_interval
from arm_hf.evaluation.report import plain, table, with_interval
from arm_hf.model.modeling_ranker import RankerModel

METRICS = ("r@1", "r@5", "r@10", "mrr")
LEVEL = 0.05
_TIMED_EXAMPLES = 20


class System(NamedTuple):
    """One model's measurements, as plain values."""

    name: str
    ranks: list[float]  # of the right reply, in each example that has one
    parameters: int
    parameters_without_embeddings: int
    latency_ms: float

    def values(self, metric: str) -> np.ndarray:
        """The metric for each example."""
        ranks = np.array(self.ranks)
        return 1 / ranks if metric == "mrr" else (ranks <= int(metric.removeprefix("r@"))).astype(float)


def measure_system(name: str, model: RankerModel, examples: Sequence[Example]) -> System:
    examples = [example for example in examples if example.right]
    latency = _latency_ms(model, examples)  # first, while the model has no turn in its cache
    total = sum(parameter.numel() for parameter in model.parameters())
    tables = sum(module.weight.numel() for module in model.modules() if isinstance(module, nn.Embedding))
    return System(name, ranks_of(model_logits(model, examples), examples).tolist(), total, total - tables, latency)


def _latency_ms(model: RankerModel, examples: Sequence[Example]) -> float:
    model.rank("warm", ["up"])
    seconds = []
    for example in examples[:: max(1, len(examples) // _TIMED_EXAMPLES)][:_TIMED_EXAMPLES]:
        started = time.perf_counter()
        model.rank(example.messages, example.candidates[:CANDIDATES])
        seconds.append(time.perf_counter() - started)
    return 1000 * float(np.median(seconds))


def versus(system: System, others: Sequence[System]) -> dict[str, dict[str, Any]]:
    """For each metric, a two-sided paired t-test against whichever of `others` is best at it."""
    tests = {}
    for metric in METRICS:
        best = others[int(np.argmax([other.values(metric).mean() for other in others]))]
        own, theirs = system.values(metric), best.values(metric)
        gaps = own - theirs
        # Without variance there is no t: equal gaps are certain, unless they are zero or there is only one.
        p = ttest_rel(own, theirs).pvalue if np.ptp(gaps) else len(gaps) == 1 or not gaps[0]
        tests[metric] = {
            "against": best.name,
            "difference": float(gaps.mean()),
            "interval": bootstrap_interval(gaps),
            "p": float(p),
        }
    return tests


def compare(systems: Sequence[System]) -> dict[str, Any]:
    """Each system's figures with 95% intervals, and the first one's tests against the others."""
    models = [
        {
            **{field: value for field, value in system._asdict().items() if field != "ranks"},
            **{metric: float(system.values(metric).mean()) for metric in METRICS},
            "intervals": {metric: bootstrap_interval(system.values(metric)) for metric in METRICS},
        }
        for system in systems
    ]
    tests = versus(systems[0], systems[1:]) if len(systems) > 1 else {}
    return {"examples": len(systems[0].ranks), "models": models, "tests": tests}


def comparison_markdown(comparison: dict[str, Any]) -> str:
    models, tests = comparison["models"], comparison["tests"]
    rows = [
        [
            plain(model["name"]),
            *(with_interval(model[metric], model["intervals"][metric]) for metric in METRICS),
            model["parameters"],
            model["parameters_without_embeddings"],
            f"{model['latency_ms']:.1f}",
        ]
        for model in models
    ]
    parts = [
        table(["Model", *map(str.upper, METRICS), "Parameters", "Without embeddings", "Latency, ms"], rows),
        f"{comparison['examples']:,} examples. Brackets hold 95% bootstrap intervals. "
        f"Latency is the median time to rank up to {CANDIDATES} new candidates.",
    ]
    if tests:
        rows = [
            [
                metric.upper(),
                plain(test["against"]),
                with_interval(test["difference"], test["interval"], "+"),
                f"{test['p']:.2g}",
                "yes" if test["p"] < LEVEL else "no",
            ]
            for metric, test in tests.items()
        ]
        parts.append(f"{plain(models[0]['name'])} minus the best of the others, by a paired t-test:")
        parts.append(table(["Metric", "Best other", "Difference", "p", f"p < {LEVEL}"], rows))
    return "\n\n".join(parts)
