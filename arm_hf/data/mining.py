"""The replies that a desk's agents send again and again.

Names, numbers, addresses and words that fewer than ten conversations use become placeholders. An ordinary word does if
six or more others take its place.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from datasets import Dataset

from arm_hf.data.approved import Matcher
from arm_hf.data.identity import identify, sent_in
from arm_hf.data.wordings import SLOT, Wording, Wordings, framed, is_impersonal
from arm_hf.training.vocabulary import MIN_CONVERSATIONS, common_words

MAX_REPLIES, MAX_LENGTH = 5_000, 5_000  # rows; characters of one reply

_MIN_USES = 3  # of a wording, before its near copies are counted
_SAMPLES = 2_000  # texts that a template is made from
_MINOR = 0.35  # a wording with up to this share of a wider one's uses is that one, filled in


def mine(conversations: Dataset, known: Sequence[str | Mapping[str, Any]] = ()) -> list[dict[str, Any]]:
    """The `id`, `text` and `count` of each reply that ten conversations hold, commonest first, less the `known` ones.

    Near copies count as one reply, and what varies becomes a placeholder. So does any word that fewer than ten
    conversations use.
    """
    sent = [(record["group"], *pair) for record in _records(conversations) for pair in sent_in(record, opening=True)]
    listed = identify([(text, macro) for _, text, macro in sent], known) if known else {}
    uses = defaultdict(list)
    for group, text, _ in sent:
        if text not in listed and len(text) <= MAX_LENGTH:
            uses[text].append(group)
    del sent
    common = common_words((record["group"], _texts(record)) for record in _records(conversations))
    wordings = Wordings(uses, common)
    rows = _merged(_candidates(wordings, uses), uses)
    counts = Counter({text: len(groups) for text, groups in rows.items() if len(set(groups)) >= MIN_CONVERSATIONS})
    return [
        {"id": f"r-{hashlib.sha256(text.encode()).hexdigest()[:10]}", "text": text, "count": count}
        for text, count in counts.most_common()
    ]


def _records(conversations: Dataset) -> Iterator[dict[str, Any]]:
    for batch in conversations.iter(1000):
        yield from (dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True))


def _texts(record: Mapping[str, Any]) -> list[str]:
    return [message["content"] for message in record["messages"]] + record.get("answers", [])


def _candidates(wordings: Wordings, uses: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Templates with their texts, commonest first."""

    def count(texts: Iterable[str]) -> int:
        return sum(len(uses[text]) for text in texts)

    members: dict[Wording, list[str]] = defaultdict(list)
    literal = {}
    for text, groups in uses.items():
        wording = wordings.of(text)
        if len(wording) - wording.count(SLOT) > wording.count(SLOT) or (wording and SLOT not in wording):
            members[wording].append(text)
        elif len(set(groups)) >= MIN_CONVERSATIONS and is_impersonal(text):
            literal[text] = [text]  # nearly all of it looks like values, but it never varies
    counts = {wording: count(texts) for wording, texts in members.items()}
    changed = counts
    for _ in range(2):  # a reply may have two such places
        wider = framed(changed)
        for wording, frame in wider.items():
            if frame != wording:
                members[frame] += members.pop(wording)
        changed = {frame: count(members[frame]) for frame in wider.values() if frame in members}
    common = Counter({wording: total for wording, texts in members.items() if (total := count(texts)) >= _MIN_USES})
    templates: dict[str, list[str]] = defaultdict(list, literal)
    for wording, _ in common.most_common(MAX_REPLIES):
        texts = sorted(members[wording], key=lambda text: -len(uses[text]))
        templates[wordings.template(wording, {text: uses[text] for text in texts[:_SAMPLES]})] += texts
    return dict(sorted(templates.items(), key=lambda item: -count(item[1]))[:MAX_REPLIES])


def _merged(candidates: Mapping[str, list[str]], uses: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The groups that use each template, once near copies have joined the commoner one."""
    templates = list(candidates)
    groups = [[group for text in texts for group in uses[text]] for texts in candidates.values()]
    sizes, matcher, kept = list(map(len, groups)), Matcher(templates), set[int]()
    for number, texts in enumerate(candidates.values()):
        options = {other for other in matcher.fitting(texts[0]) if other in kept}
        # "Please give your {value}" must not swallow a common "Please give your address".
        wider = [o for o in options if "{" not in templates[o] or sizes[number] <= max(_MINOR * sizes[o], _MIN_USES)]
        if wider:
            groups[min(wider)] += groups[number]
        else:
            kept.add(number)
    rows = [number for number in range(len(templates)) if number in kept]
    placed = {text for texts in candidates.values() for text in texts}
    matcher = Matcher([templates[number] for number in rows])
    for text, more in uses.items():
        if text not in placed and (match := matcher.match(text)) is not None:
            groups[rows[match]] += more
    return {templates[number]: groups[number] for number in rows}
