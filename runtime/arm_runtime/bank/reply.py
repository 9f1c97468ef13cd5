"""A reply is a string, or a dict with `text`. Its `id`, `title` and `examples` have a meaning."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

Reply = str | Mapping[str, Any]
_IMMUTABLE = frozenset([str, int, bool, type(None)])


def texts_of(replies: Sequence[Reply]) -> list[str]:
    texts = [
        reply if isinstance(reply, str) or not isinstance(reply, Mapping) else reply.get("text") for reply in replies
    ]
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(f"reply {number} must be a string or a dict with a string as its 'text'")
    return texts  # type: ignore[return-value]


def as_replies(replies: Iterable[Reply]) -> list[Reply]:
    if hasattr(replies, "iloc") and hasattr(replies, "columns"):  # a pandas DataFrame
        rows = replies.astype(object).where(replies.notna(), None).to_dict("records")  # type: ignore[attr-defined]
        return [{name: value for name, value in row.items() if value is not None} for row in rows]
    if isinstance(replies, str | bytes | Mapping) or not isinstance(replies, Iterable):
        raise ValueError(f"the replies must be a list or a bank, not {type(replies).__name__}")
    return list(replies)


def as_name(value: Any) -> str | None:
    """A value as text, so that 7, 7.0 and "7" are one id. None where it is empty."""
    if isinstance(value, float):
        return None if math.isnan(value) else str(int(value) if value.is_integer() else value)
    return None if value is None else str(value) or None


def id_of(reply: Reply) -> str | None:
    return None if isinstance(reply, str) else as_name(reply.get("id"))


def name_of(reply: Reply) -> str:
    """What `bank.learn` knows it by."""
    return id_of(reply) or texts_of([reply])[0]


def title_of(reply: Reply) -> str | None:
    title = None if isinstance(reply, str) else reply.get("title")
    return title if isinstance(title, str) and title.strip() else None


def detached(value: Any) -> Any:
    """A copy that shares no container with `value`, and has None for the numbers that JSON lacks."""
    if type(value) in _IMMUTABLE:
        return value
    if isinstance(value, Mapping):
        return {key: item if type(item) in _IMMUTABLE else detached(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(detached, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, np.integer | np.floating | np.bool):
        return detached(value.item())
    return deepcopy(value) if isinstance(value, list | set | bytearray | np.ndarray) else value
