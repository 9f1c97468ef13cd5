"""Given a conversation and candidate replies, says which reply should come next."""

from typing import TYPE_CHECKING, Any

from arm_hf.loading import load
from arm_hf.model.configuration_arm import ArmConfig
from arm_hf.model.modeling_arm import ArmModel
from arm_hf.pipeline import ResponseRankingPipeline
from arm_runtime.bank.bank import ReplyBank

if TYPE_CHECKING:
    from arm_hf.training.stock import RankingCollator, from_preset

__all__ = ["ArmConfig", "ArmModel", "RankingCollator", "ReplyBank", "ResponseRankingPipeline", "from_preset", "load"]


def __getattr__(name: str) -> Any:
    """Ranking should not wait for the imports of training."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from arm_hf.training import stock

    return getattr(stock, name)
