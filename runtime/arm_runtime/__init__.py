"""Given a conversation and candidate replies, says which reply should come next. Needs no torch."""

from arm_runtime.bank.bank import ReplyBank
from arm_runtime.light_model import load

__all__ = ["ReplyBank", "load"]
