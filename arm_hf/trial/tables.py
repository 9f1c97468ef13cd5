"""The trial's results as tables, with a verdict on each of the paper's claims."""

from typing import Any

import numpy as np
from scipy.stats import ttest_rel

from arm_hf.evaluation.significance import LEVEL, METRICS, System
from arm_hf.trial.layout import Corpus
from arm_hf.trial.run import LOSSES, Run
from arm_hf.trial.search import SYSTEMS, Results, Search

Table = list[dict[str, Any]]
_COMMON_SHARE = 0.005  # of all texts; a keyword that more of them use is mostly an everyday word, like "install"


def keyword_turns(corpus: Corpus) -> np.ndarray:
    """Marks the test examples whose last turn or right reply names a keyword that is not an everyday word."""
    mentions, windows = corpus["mentions"], corpus["test_windows"]
    entries, counts = np.unique(mentions[mentions >= 0], return_counts=True)
    naming = np.isin(mentions, entries[counts <= max(1, _COMMON_SHARE * len(mentions))]).sum(1) > 0
    last_turns = windows[np.arange(len(windows)), (windows >= 0).sum(1) - 1] // 2
    return naming[last_turns] | (naming[corpus["test_candidates"]] & corpus["test_right"]).any(1)


def verdict(own: np.ndarray, other: np.ndarray) -> dict[str, str]:
    """From a metric's values, (seeds, examples). A lead must be significant and hold for any two seeds."""
    ours, theirs = own.mean(1), other.mean(1)
    p = ttest_rel(own.mean(0), other.mean(0)).pvalue if np.ptp(own.mean(0) - other.mean(0)) else 1.0
    lead = (p < LEVEL) * (int(ours.min() > theirs.max()) - int(ours.max() < theirs.min()))
    outcome = {1: "reproduced", 0: "not reproduced", -1: "contradicted"}[lead]
    return {"Verdict": outcome, "MRR": f"{ours.mean() - theirs.mean():+.3f}", "p": f"{p:.2g}"}


def tables(search: Search, results: Results, corpus: Corpus) -> dict[str, Table]:
    finals, keyword = {system: search.final(system, results) for system in SYSTEMS}, keyword_turns(corpus)

    def values(system: str, metric: str = "mrr") -> np.ndarray:
        return np.array([System(system, results[run]["test_ranks"], 0, 0, 0).values(metric) for run in finals[system]])

    def spread(seeds: np.ndarray) -> str:
        return f"{seeds.mean():.3f}±{seeds.mean(1).std(ddof=1):.3f}"

    def mark(run: Run) -> str:
        return "" if results[run]["stopped"] == "plateau" else "†"

    def on_dev(run: Run) -> str:
        return f"{max(results[run]['curve']):.3f}{mark(run)}"

    tested = [
        {
            "System": system,
            **{metric.upper(): spread(values(system, metric)) for metric in METRICS},
            f"MRR, {keyword.sum():,} keyword turns": spread(values(system)[:, keyword]),
            "Best epochs": ", ".join(f"{results[run]['best_epoch']:.1f}{mark(run)}" for run in runs),
        }
        for system, runs in finals.items()
    ]
    searched = []
    for number, system in enumerate(SYSTEMS):
        runs = dict.fromkeys([*(search.for_loss(loss)[number] for loss in LOSSES), *search.grid(system, results)])
        searched.append({"System": system} | {f"{r.loss}, {r.dropout:g}, {r.rate:g}": on_dev(r) for r in runs})
    arm = values("arm-paper")
    claims = {
        "ARM beats SMN": verdict(arm, values("smn")),
        "Separate encoders help": verdict(arm, values("arm-s")),
        "Knowledge helps": verdict(arm, values("arm-k")),
        "Knowledge helps on keyword turns": verdict(arm[:, keyword], values("arm-k")[:, keyword]),
    }
    return {"search": searched, "test": tested, "claims": [{"Claim": name} | row for name, row in claims.items()]}
