"""Works out what the page shows. A tab sends all that it knows each time, so a restart loses nothing."""

import copy
import json
import threading
from collections import Counter
from functools import lru_cache
from typing import Any

from arm_hf.demo.fragments import heat_map, hint, ranked_list
from arm_runtime.bank.bank import ReplyBank
from arm_runtime.bank.catalogue import MAX_WHERE_VALUES
from arm_runtime.bank.reply import Reply, id_of, name_of, texts_of, title_of
from arm_runtime.ranker import Ranker
from arm_runtime.text.glossary import Glossary

SHOWN, MAX_CHARACTERS, MAX_TAUGHT = 6, 100_000, 200
NO_MESSAGE, NO_SELECTION = (
    "The best replies appear here.",
    "A heat map shows here why the selected reply got its score.",
)


class View:
    def __init__(self, model: Ranker, bank: ReplyBank | None) -> None:
        self._model, self._base, self._lock = model, model.glossary, threading.Lock()
        if bank is not None and (distinct := _told_apart(given := list(bank))) != given:
            bank = model.index(distinct)
        self._given = bank
        self._glossary, self._bank = lru_cache(8)(self._new_glossary), lru_cache(8)(self._new_bank)

    def show(self, tab: dict[str, Any]) -> dict[str, Any]:
        """`tab` has `chat`, `taught` (pairs of a chat and a reply's name) and the boxes' texts."""
        try:
            with self._lock:  # each tab has its own glossary, and the model holds one at a time
                return self._shown(**tab)
        except (OSError, ValueError) as error:
            return {"error": str(error)}

    def _shown(self, chat: list[Any], taught: list[Any], replies: str, glossary: str, search: str) -> dict[str, Any]:
        if max(map(len, [replies, glossary, search, *(message["content"] for message in chat)])) > MAX_CHARACTERS:
            raise ValueError(f"A text is above the limit of {MAX_CHARACTERS:,} characters.")
        if len(taught) > MAX_TAUGHT:
            raise ValueError(f"A tab can teach {MAX_TAUGHT} examples. Put more into the file of replies.")
        self._model.glossary = self._glossary(glossary)
        if not chat:
            return _nothing(NO_MESSAGE)
        if not (bank := self._bank(replies, json.dumps(taught))):
            return _nothing("There is nothing to rank. Write one reply a line under Candidates.")
        where = {"text": _texts_with(search, bank)} if search.strip() else None
        if not (hits := self._model.rank(chat, bank, SHOWN, where=where, diverse=True)):
            return _nothing("No reply has those words.")
        return {
            "hits": [{"name": name_of(hit), "text": hit["text"]} for hit in hits],
            "ranked": ranked_list(hits),
            "picture": "".join(heat_map(self._model.explain(chat, hit, bank)) for hit in hits),
        }

    def _new_glossary(self, lines: str) -> Glossary:
        entries = {}
        for number, line in enumerate(lines.splitlines(), 1):
            keyword, colon, description = line.partition(": " if ": " in line else ":")
            if colon and keyword.strip():
                entries[keyword] = description.strip() or None
            elif line.strip():
                raise ValueError(f"Glossary, line {number}: write it as keyword: description")
        return self._base.merged(entries) if entries else self._base

    def _new_bank(self, lines: str, taught: str) -> ReplyBank:
        if not (lessons := json.loads(taught)):
            return self._given or self._model.index(_told_apart(list(filter(None, map(str.strip, lines.splitlines())))))
        bank = copy.copy(self._bank(lines, "[]"))
        names = set(map(name_of, bank))
        for chat, name in lessons:
            if name in names:  # the visitor may have deleted that candidate since
                bank.learn(chat, name)
        return bank


def _nothing(why: str) -> dict[str, Any]:
    return {"hits": [], "ranked": hint(why), "picture": hint(NO_SELECTION)}


def _told_apart(replies: list[Any]) -> list[Reply]:
    """Equal replies get ids, so that one of them can be explained or taught."""
    texts = texts_of(replies)
    uses = Counter(texts)
    return [
        {**({} if isinstance(reply, str) else reply), "text": text, "id": f"{text} ({row})"}
        if uses[text] > 1 and id_of(reply) is None
        else reply
        for row, (reply, text) in enumerate(zip(replies, texts, strict=True))
    ]


def _texts_with(search: str, bank: ReplyBank) -> list[str]:
    replies, words = list(bank), search.casefold().split()
    known = (
        (text, f"{title_of(r) or ''} {text}".casefold()) for r, text in zip(replies, texts_of(replies), strict=True)
    )
    if len(found := [text for text, whole in known if all(word in whole for word in words)]) > MAX_WHERE_VALUES:
        raise ValueError(f"Over {MAX_WHERE_VALUES:,} replies have those words. Type more.")
    return found
