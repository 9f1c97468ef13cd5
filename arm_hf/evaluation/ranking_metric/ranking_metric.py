"""The module that `evaluate.load` reads. It must bear its folder's name."""

import datasets
import evaluate

from arm_hf.evaluation.metrics import rank_of, ranking_metrics


class RankingMetric(evaluate.Metric):
    """R@1, R@5, R@10, R@50 and MRR of ranked replies. Ties count against the model."""

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="R@1, R@5, R@10, R@50 and MRR of ranked replies. Ties count against the model.",
            citation="",
            inputs_description="predictions: a list of scores for each example. references: the right one's index.",
            features=datasets.Features(
                predictions=datasets.List(datasets.Value("float64")), references=datasets.Value("int64")
            ),
        )

    def _compute(self, predictions: list[list[float]], references: list[int]) -> dict[str, float]:
        return ranking_metrics([rank_of(row, [right]) for row, right in zip(predictions, references, strict=True)])
