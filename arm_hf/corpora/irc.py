"""A day of an IRC channel to dialogues: its messages, which one answers which, and who helps whom."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from arm_hf.corpora.records import Chat, joined

_LINE = re.compile(r"\[(\d\d):(\d\d)\] <([^>]+)> ?(.*)")
_NICK = re.compile(r"[\w\-\[\]\\`^{}|]+")
_ADDRESSEE = re.compile(rf"@?({_NICK.pattern})\s*[:,;>]+\s*")
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+\.[a-z]{2,}\b")
_is_bot = re.compile(r"ubot|floodbot|^chanserv$", re.IGNORECASE).search
_REACH = 60  # messages; how far back an answer's parent is looked for
_COMMON_LOGS = 8

Links = dict[int, int]  # each message's parent, by number; a thread's first message is its own


class Message(NamedTuple):
    line: int
    minute: int
    nick: str
    text: str  # without nicknames and e-mail addresses
    to: set[str]
    words: set[str]  # the rarer ones


def common_words(logs: Iterable[str]) -> set[str]:
    """Words that many logs use although nobody there has that name, and that so are not taken for nicknames."""
    counts: Counter[str] = Counter()
    for log in logs:
        texts = (found[4].lower() for found in map(_LINE.match, log.split("\n")) if found)
        nicks = {nick.lower() for nick in re.findall(r"\] <([^>]+)>", log)}
        counts.update({word for text in texts for word in _NICK.findall(text)[1:]} - nicks)
    return {word for word, count in counts.items() if count >= _COMMON_LOGS}


def read_messages(log: str, common: set[str]) -> list[Message]:
    rows = [(line, row) for line, row in enumerate(map(_LINE.match, log.split("\n"))) if row and row[4].strip()]
    nicks = {row[3].lower() for _, row in rows}
    messages = []
    for line, row in rows:
        nick, (text, to) = row[3].lower(), _without_names(row[4].strip(), nicks, common)
        words = set(re.findall(r"[a-z]{3,}", text.lower())) - common
        messages.append(Message(line, int(row[1]) * 60 + int(row[2]), nick, text, to - {nick}, words))
    return messages


def _without_names(text: str, nicks: set[str], common: set[str]) -> tuple[str, set[str]]:
    named = {word for word in _NICK.findall(text.lower()) if word in nicks and word not in common}
    if head := _ADDRESSEE.match(text):
        name, like_an_address = head[1].lower(), head[0].rstrip().endswith(":") and head[0].endswith(" ")
        if name in nicks or (like_an_address and name not in common):
            named.add(name)
            text = text[head.end() :]
    text = _EMAIL.sub("user@example.org", _NICK.sub(lambda word: "" if word[0].lower() in named else word[0], text))
    return re.sub(r"\s+", " ", text).strip(" ,:|@\ufeff"), named


def read_links(annotation: str, messages: Sequence[Message]) -> Links:
    """The annotation pairs line numbers. Of several parents, the latest counts."""
    numbers = {message.line: number for number, message in enumerate(messages)}
    links: Links = {}
    for parent, child in (sorted(map(int, row.split()[:2])) for row in annotation.split("\n") if row.strip()):
        if parent in numbers and child in numbers:
            links[numbers[child]] = max(links.get(numbers[child], -1), numbers[parent])
    return links


def _features(messages: Sequence[Message], number: int) -> np.ndarray:
    """A row for each possible parent of a message: itself first, then ever earlier ones."""
    new, before = messages[number], messages[max(0, number - _REACH) : number]
    parents = [new, *before[::-1]][:_REACH]
    own = next((old for old in parents[1:] if old.nick == new.nick), None)
    partners = {nick for old in before if old.nick == new.nick for nick in old.to}
    callers = {old.nick for old in before if new.nick in old.to}
    since: Counter[str] = Counter()
    rows, called = [], 0
    for distance, old in enumerate(parents):
        rows.append(
            (
                *(distance, (new.minute - old.minute) % 720),
                *(old.nick == new.nick, old.nick in new.to, new.nick in old.to, len(new.to), len(old.to)),
                *(bool(new.to & old.to), since[old.nick], called, old.nick in partners, old.nick in callers),
                *((False, old.nick in own.to, new.line - own.line) if own else (True, False, 999)),
                *(len(new.words & old.words), len(new.text), len(old.text), "?" in new.text, "?" in old.text),
                *(bool(_is_bot(new.nick)), old.text.startswith("!"), len(callers)),
            )
        )
        since[old.nick] += distance > 0
        called += new.nick in old.to
    return np.array(rows, np.float32)


class Linker:
    """Boosted trees that learn from annotated logs which message answers which."""

    def __init__(self, annotated: Iterable[tuple[Sequence[Message], Links]]) -> None:
        pairs = [(_features(log, n), n - parent) for log, links in annotated for n, parent in links.items()]
        self.trees = HistGradientBoostingClassifier(max_iter=150, random_state=0)
        self.trees.fit(np.concatenate([x for x, _ in pairs]), np.concatenate([x[:, 0] == gap for x, gap in pairs]))

    def links(self, messages: Sequence[Message], known: Collection[int]) -> Links:
        """For all messages but the `known`."""
        features = {number: _features(messages, number) for number in range(len(messages)) if number not in known}
        if not features:
            return {}
        scores = self.trees.decision_function(np.concatenate(list(features.values())))
        parts = np.split(scores, np.cumsum([len(rows) for rows in features.values()])[:-1])
        return {number: number - int(part.argmax()) for number, part in zip(features, parts, strict=True)}


def dialogues(messages: Sequence[Message], links: Links) -> Iterator[tuple[int, Chat]]:
    """For each thread and each of its helpers: the thread's first message, and what the two said to one another."""
    roots: Links = {}
    threads: dict[int, set[int]] = defaultdict(set)
    for number in sorted(links):
        roots[number] = roots.get(links[number], links[number])
        threads[roots[number]].add(number)
    for first, thread in threads.items():
        asker = messages[first].nick
        for helper in sorted({messages[number].nick for number in thread} - {asker}):
            kept, partner = [first], {asker: helper, helper: asker}
            for number in sorted(thread - {first}):
                message, parent = messages[number], links[number]
                other, answered = partner.get(message.nick), messages[parent].nick
                goes_on = answered == message.nick and parent in kept and (not message.to or other in message.to)
                if other and (answered == other or goes_on):
                    kept.append(number)
            turns = joined(((messages[number].nick == helper, messages[number].text) for number in kept), ". ")
            if len(turns) > 1 and turns[0]["role"] == "user" and not (_is_bot(asker) or _is_bot(helper)):
                yield first, turns
