"""Given a conversation and candidate replies, says which reply should come next."""

from arm_hf.loading import load
from arm_hf.model.configuration_arm import ArmConfig
from arm_hf.model.modeling_arm import ArmModel
from arm_hf.pipeline import ResponseRankingPipeline
from arm_runtime.bank.bank import ReplyBank

__all__ = ["ArmConfig", "ArmModel", "ReplyBank", "ResponseRankingPipeline", "load"]
