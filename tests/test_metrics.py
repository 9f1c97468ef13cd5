import math

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from arm_hf.evaluation import metrics

NAN = math.nan


@pytest.mark.parametrize(
    ("scores", "right", "rank"),
    [
        ([0.1, 0.9, 0.5], [1], 1),
        ([0.1, 0.9, 0.5], [0, 2], 2),
        ([1, 1, 1], [0], 3),
        ([1, 1, 1], [0, 1], 2),
        ([NAN, 0.2, 0.1], [0], 3),
        ([0.9, NAN, 0.1], [0], 2),
        ([NAN, 0.9, 0.1], [0, 1], 1),
        ([0.9, 0.1], [], math.inf),
    ],
)
def test_ties_and_nan_count_against_the_model(scores, right, rank):
    assert metrics.rank_of(scores, right) == rank


def test_ranking_metrics():
    expected = {"r@1": 0.25, "r@5": 0.5, "r@10": 0.5, "r@50": 0.75, "mrr": (1 + 1 / 5 + 1 / 20) / 4}
    assert metrics.ranking_metrics([1, 5, 20, math.inf]) == pytest.approx(expected)


def test_average_precision_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    for _ in range(30):
        scores, right = random.random(20), random.choice(20, random.integers(1, 6), replace=False)
        expected = average_precision_score(np.isin(np.arange(20), right), scores)
        assert metrics.average_precision(scores, right) == pytest.approx(expected)


def test_official_average_precision_depends_on_the_answers_order():
    assert metrics.official_average_precision([0.5, 0.9, 0.1], [0, 1]) == 1.25
    assert metrics.official_average_precision([0.5, 0.9, 0.1], [1, 0]) == 1.0


def test_bootstrap_interval_is_seeded_and_near_the_normal_one():
    values = np.arange(400) % 2
    assert metrics.bootstrap_interval(values) == metrics.bootstrap_interval(values)
    assert metrics.bootstrap_interval(values) == pytest.approx((0.451, 0.549), abs=0.006)


def test_expected_calibration_error():
    assert metrics.expected_calibration_error([0.75] * 4, [1, 1, 1, 0]) == 0
    assert metrics.expected_calibration_error([1.0, 0.9, 0.2], [1, 0, 1]) == pytest.approx((0.9 + 0.8) / 3)


def test_meaningless_input_is_refused():
    with pytest.raises(ValueError, match="no examples"):
        metrics.ranking_metrics([])
    with pytest.raises(ValueError, match="within"):
        metrics.rank_of([1.0], [-1])
    with pytest.raises(ValueError, match="between 0 and 1"):
        metrics.expected_calibration_error([2.0], [1])


def test_evaluate_metric_takes_rows_of_unequal_length():
    result = metrics.load_metric().compute(predictions=[[0.9, 0.1], [0.5, 0.5, 0.1]], references=[0, 0])
    assert result == {"r@1": 0.5, "r@5": 1.0, "r@10": 1.0, "r@50": 1.0, "mrr": 0.75}
