"""The arithmetic of ranking metrics. Ties and NaN scores always count against the model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import evaluate

CUTOFFS = (1, 5, 10, 50)
_NONE_SHARE = 1 / 3  # of the examples whose top candidate is wrong, those assumed to have no right one


def rank_of(scores: ArrayLike, right_indices: Sequence[int]) -> float:
    """The rank of the best right candidate, from 1; infinite if there is none."""
    return float(_positions(scores, right_indices).min(initial=np.inf))


def with_none(scores: np.ndarray) -> np.ndarray:
    """Appends the score of "no reply is right" to calibrated scores. Only the top one is a true chance."""
    return np.append(scores, (1 - scores.max()) * _NONE_SHARE)


def ranking_metrics(ranks: ArrayLike) -> dict[str, float]:
    """Recall at 1, 5, 10 and 50, and the mean reciprocal rank."""
    values = _sample(ranks)
    return {**{f"r@{k}": float((values <= k).mean()) for k in CUTOFFS}, "mrr": float((1 / values).mean())}


def average_precision(scores: ArrayLike, right_indices: Sequence[int]) -> float:
    """Textbook average precision of one example; 0 if no candidate is right."""
    return _precision(np.sort(_positions(scores, right_indices)))


def official_average_precision(scores: ArrayLike, right_indices: Sequence[int]) -> float:
    """The DSTC7 scorer's variant, which takes `right_indices` in the answer file's order and can exceed 1."""
    return _precision(_positions(scores, right_indices))


def bootstrap_interval(values: ArrayLike, seed: int = 0) -> tuple[float, float]:
    """The 95% percentile interval of the mean of `values`, from 2,000 resamples."""
    from scipy.stats import bootstrap  # slow to import

    if (sample := _sample(values)).min() == sample.max():
        return float(sample[0]), float(sample[0])
    result = bootstrap((sample,), np.mean, n_resamples=2000, batch=100, method="percentile", random_state=seed)
    return float(result.confidence_interval.low), float(result.confidence_interval.high)


def share_interval(count: int, total: int) -> tuple[float, float]:
    """Wilson's 95% interval. Unlike the bootstrap's, it stays wide where a few examples are all right or all wrong."""
    z = 1.96
    middle, reach = count + z**2 / 2, z * (count * (total - count) / total + z**2 / 4) ** 0.5
    return max(0.0, (middle - reach) / (total + z**2)), min(1.0, (middle + reach) / (total + z**2))


def expected_calibration_error(confidence: ArrayLike, correct: ArrayLike, bins: int = 10) -> float:
    """The gap between confidence and accuracy, averaged over equally wide bins by their share of the examples."""
    claimed, actual = _sample(confidence), _sample(correct)
    if claimed.shape != actual.shape or not ((claimed >= 0) & (claimed <= 1)).all():
        raise ValueError("expected one confidence between 0 and 1 for each outcome")
    gaps = np.bincount(np.minimum((claimed * bins).astype(int), bins - 1), weights=claimed - actual)
    return float(np.abs(gaps).sum() / len(claimed))


def load_metric() -> evaluate.Metric:
    """`ranking_metrics` as an `evaluate` metric. Needs no network."""
    import evaluate  # takes seconds, and the functions above do without it

    return evaluate.load(str(Path(__file__).with_name("ranking_metric")))


def _positions(scores: ArrayLike, right_indices: Sequence[int]) -> NDArray[np.float64]:
    """Where each right candidate stands in the ranking, in the order given."""
    values = np.asarray(scores, dtype=np.float64)
    right = np.array(list(dict.fromkeys(map(int, right_indices))), dtype=int)
    if values.ndim != 1 or ((right < 0) | (right >= len(values))).any():
        raise ValueError("expected a flat list of scores, and right indices that lie within it")
    wrong = np.delete(values, right)
    # A comparison with NaN is false, so a NaN on either side puts the wrong candidate ahead.
    wrong_ahead = (~(wrong < values[right, None])).sum(axis=1)
    right_ahead = np.argsort(np.argsort(-values[right], kind="stable"))
    return 1.0 + wrong_ahead + right_ahead


def _precision(positions: NDArray[np.float64]) -> float:
    return float((np.arange(1, len(positions) + 1) / positions).mean()) if len(positions) else 0.0


def _sample(values: ArrayLike) -> NDArray[np.float64]:
    sample = np.asarray(values, dtype=np.float64)
    if not sample.size:
        raise ValueError("there are no examples to measure")
    return sample
