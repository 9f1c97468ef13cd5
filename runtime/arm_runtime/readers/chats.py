"""Conversations as JSON: OpenAI messages and ShareGPT."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arm_runtime.readers.files import located, quoted, read_json
from arm_runtime.readers.tables import Columns, fold, folded
from arm_runtime.text.conversation import ROLES, USER, to_turns

Message = dict[str, str]

_MESSAGES = {"messages": ("messages", "conversations", "conversation")}
_LABELS = {"id": ("id",), "thread": ("thread",)}
_ROLE = {"role": ("role", "from", "speaker")}
_CONTENT = {"content": ("content", "value", "text", "utterance")}
_OTHER_ROLES = {
    **dict.fromkeys(["enduser", "contact", "visitor", "requester", "participant1", "student"], "user"),
    **dict.fromkeys(["admin", "operator", "agentbot", "chatgpt", "participant2", "advisor"], "assistant"),
    **dict.fromkeys(["functioncall", "observation"], "tool"),
}


def read_conversation(path: str | Path, mapping: Mapping[str, str] | None = None) -> list[Message]:
    """The turns of a JSON list of messages, or of an object with `messages`."""
    value = read_json(Path(path))
    with located(path):
        return chat_row(value, 1, None if mapping is None else folded(mapping))["messages"]


def chat_row(record: Any, number: int, mapping: Mapping[str, str] | None = None) -> dict[str, Any]:
    """The `id`, `group` and `messages` of a log's `number`th record."""
    fields = {"messages": record} if isinstance(record, list) else Columns(_MESSAGES, _LABELS, mapping).pick(record)
    name, thread = fields.get("id"), fields.get("thread")
    return {
        "id": str(number if name is None else name),
        "group": f"#{number}" if thread in (None, "") else str(thread),
        "messages": clean_messages(fields["messages"], mapping),
    }


def clean_messages(messages: Any, mapping: Mapping[str, str] | None = None) -> list[Message]:
    """Alternating `user` and `assistant` messages, as the model reads them."""
    if not isinstance(messages, list):
        raise ValueError("the messages must be a list")
    renamed = []
    for number, message in enumerate(messages, 1):
        with located(f"message {number}"):
            renamed.append(_rename(message, mapping))
    # JSON can spell half an emoji, which neither Arrow nor a tokenizer accepts.
    return [
        {"role": "user" if role == USER else "assistant", "content": text.encode(errors="replace").decode()}
        for role, text in to_turns(renamed)
    ]


def known_role(name: object, mapping: Mapping[str, str] | None) -> str:
    """The key of `ROLES` that a file's role stands for."""
    if role := role_of(name, mapping or {}):
        return role
    fix = "use" if mapping is None else "add --map ROLE=TO, where TO is"
    raise ValueError(f"unknown role {quoted(name)}; {fix} user, assistant or system (left out)")


def role_of(name: object, mapping: Mapping[str, str]) -> str | None:
    """As `known_role`, but None if unknown. A mapping to anything but a role is about a column, and is passed over."""
    key = fold(str(name))
    for word in (mapping.get(key, ""), key):
        if (role := _OTHER_ROLES.get(word, word)) in ROLES:
            return role
    return None


def _rename(message: Any, mapping: Mapping[str, str] | None) -> dict[str, Any]:
    if not isinstance(message, dict):
        raise ValueError("expected an object with 'role' and 'content'")
    if mapping or message.keys() != {"role", "content"}:
        fields = Columns(_ROLE, _CONTENT, mapping).pick(message)
        if (
            "content" not in fields
            and "tool_calls" not in message
            and ROLES[known_role(fields["role"], mapping)] is not None
        ):
            Columns(_CONTENT, mapping=mapping).find(list(message))
        message = fields
    return {"role": known_role(message["role"], mapping), "content": message.get("content")}
