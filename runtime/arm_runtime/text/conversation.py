"""Messages to turns, by one rule for training and ranking."""

from collections.abc import Mapping, Sequence
from typing import Any

USER, ASSISTANT = 0, 1
ROLE_NAMES = ("user", "assistant")
ROLES: dict[str, int | None] = {
    **dict.fromkeys(["user", "customer", "human"], USER),
    **dict.fromkeys(["assistant", "agent", "gpt", "bot"], ASSISTANT),
    **dict.fromkeys(["system", "developer", "tool", "function"]),
}

Conversation = str | Sequence[Mapping[str, Any]]
Turn = tuple[int, str]


def content_text(content: Any) -> str:
    """The text of a message's `content`: a string, None, or OpenAI content parts."""
    if isinstance(content, str):
        return content
    if content is None:
        return ""
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        return " ".join(content_text(part["text"]) for part in content if "text" in part)
    raise ValueError(f"'content' must be text or a list of content parts, not {type(content).__name__}")


def to_turns(conversation: Conversation) -> list[Turn]:
    """`(role, text)` pairs. Skips system, tool and empty messages, and joins a speaker's consecutive ones."""
    if isinstance(conversation, str):
        return [(USER, conversation)]
    if not isinstance(conversation, Sequence):
        raise ValueError(f"a conversation is a string or a list of messages, not {type(conversation).__name__}")
    runs: list[tuple[int, list[str]]] = []
    for number, message in enumerate(conversation, 1):
        try:
            role, text = _read(message)
        except ValueError as error:
            raise ValueError(f"message {number}: {error}") from None
        if role is None or not text or text.isspace():
            continue
        if runs and runs[-1][0] == role:
            runs[-1][1].append(text)
        else:
            runs.append((role, [text]))
    return [(role, " ".join(texts)) for role, texts in runs]


def _read(message: Any) -> tuple[int | None, str]:
    if not isinstance(message, Mapping) or "role" not in message:
        raise ValueError("expected an object with 'role' and 'content'")
    name = str(message["role"]).strip().lower()
    if name not in ROLES:
        raise ValueError(f"unknown role; use one of {', '.join(ROLES)}")
    if ROLES[name] is None:
        return None, ""
    if "content" not in message and "tool_calls" not in message:
        raise ValueError("'content' is missing")
    return ROLES[name], content_text(message.get("content"))
