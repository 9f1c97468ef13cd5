"""The model card that a training run writes from its own measurements."""

from typing import Any, NamedTuple

from arm_hf.model.ranker import Ranker


class Facts(NamedTuple):
    preset: str
    examples: int
    epochs: float
    seconds: float
    resumed: bool


def model_card(model: Ranker, facts: Facts, measured: dict[str, Any]) -> str:
    return f"# {facts.preset}\n\n{facts}\n\n{measured}\n"
