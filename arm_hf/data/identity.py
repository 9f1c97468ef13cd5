"""Which approved reply each logged turn stands for, though the reply's wording may have changed since."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Indel

from arm_hf.data.approved import NEGATIONS, PLACEHOLDER, match_replies, words_of
from arm_runtime.readers.files import quoted

logger = logging.getLogger("arm_hf")

Sent = tuple[str, str]  # a logged reply, and the id or title of the macro that it came from, if the log says

_MIN_USES = 3  # of an earlier wording, to tell it from a reply that an agent typed
_MIN_LIKENESS, _MIN_LEAD = 0.6, 0.1  # the share of words in common, and its lead over any other approved reply
_MAX_PAIRS = 20_000_000  # of texts to compare


def sent_in(record: Mapping[str, Any], opening: bool = False) -> list[Sent]:
    """The replies in a row of `load_conversations`. One that opens the chat counts only with `opening`."""
    if "answers" in record:
        return [(text, "") for text in record["answers"]]
    messages = record["messages"]
    pairs = list(zip(messages, record.get("macro_ids") or [""] * len(messages), strict=True))[not opening :]
    return [(message["content"], macro) for message, macro in pairs if message["role"] == "assistant"]


def identify(sent: Sequence[Sent], replies: Sequence[str | Mapping[str, Any]]) -> dict[str, str]:
    """The approved text for each logged text that has one. `sent` is in the log's order."""
    approved = [reply if isinstance(reply, str) else reply["text"] for reply in replies]
    counts = Counter(text for text, _ in sent)
    found = _by_text(counts, {text: text for text in approved})
    by_macro = _by_macro(sent, replies, found)
    found |= by_macro
    edited = _earlier_wordings([text for text, _ in sent], found, approved)
    # A wording that the log ties to a macro, again and again, stands for it also where no macro is named.
    wordings = {text: right for text, right in by_macro.items() if counts[text] > 1}
    return _by_text([text for text in counts if text not in found] if wordings else (), wordings) | edited | found


def report(logged: Iterable[str], found: Mapping[str, str]) -> None:
    """Logs how many turns matched nothing, with the commonest."""
    counts = Counter(logged)
    missed = Counter({text: count for text, count in counts.items() if text not in found})
    common = "".join(f"\n  {count:>6,}  {quoted(text, 100)}" for text, count in missed.most_common(5) if count > 1)
    advice = f" The commonest (`arm-hf mine` lists them all):{common}" if common else ""
    logger.info(
        "%s of %s logged replies match no approved reply.%s", f"{missed.total():,}", f"{counts.total():,}", advice
    )


def _by_text(logged: Iterable[str], wordings: Mapping[str, str]) -> dict[str, str]:
    texts, rights = list(logged), list(wordings.values())
    matches = match_replies(texts, list(wordings))
    return {text: rights[match] for text, match in zip(texts, matches, strict=True) if match is not None}


def _by_macro(sent: Sequence[Sent], replies: Sequence[Any], by_text: Mapping[str, str]) -> dict[str, str]:
    named = [reply for reply in reversed(replies) if not isinstance(reply, str)]
    macros = {_key(reply[key]): reply["text"] for key in ("title", "id") for reply in named if key in reply}
    votes: dict[str, Counter[str]] = {text: Counter() for text, macro in sent if macro and _key(macro) in macros}
    for text, macro in sent:
        if text in votes and (right := macros.get(_key(macro)) or by_text.get(text)):
            votes[text][right] += 1
    return {text: counts.most_common(1)[0][0] for text, counts in votes.items()}


def _key(macro: object) -> str:
    """A column of numbers with gaps is often exported with 7 as 7.0."""
    return str(macro).strip().removesuffix(".0")


def _earlier_wordings(logged: Sequence[str], found: Mapping[str, str], approved: Sequence[str]) -> dict[str, str]:
    """Recurring texts that are much like one approved reply, and were never in use at the same time as it.

    The second test is what tells an edit from a sibling: "more flights" is sent beside "more hotels", not before it.
    """
    rights = list(dict.fromkeys(approved))
    turns, used = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    for number, text in enumerate(logged):
        (used[found[text]] if text in found else turns[text]).append(number)
    wordings = [words_of(PLACEHOLDER.sub(" ", text)) for text in rights]
    texts = sorted(turns, key=lambda text: -len(turns[text]))[: _MAX_PAIRS // max(100, len(rights))]
    if not texts or not rights:
        return {}
    words = [words_of(PLACEHOLDER.sub(" ", text)) for text in texts]
    likeness = process.cdist(words, [*wordings, [""]], scorer=Indel.normalized_similarity)
    edits = defaultdict(list)
    for row in np.flatnonzero(likeness.max(1) >= _MIN_LIKENESS):
        second, best = np.argsort(likeness[row])[-2:]
        old, new = set(words[row]), set(wordings[best])
        if likeness[row, best] - likeness[row, second] >= _MIN_LEAD and len(new) > 3 and not _is_reversed(old, new):
            # Filled-in values differ from turn to turn, but the words that the edit added don't.
            edits[best, frozenset(new - old or old - new)].append(texts[row])
    edited: dict[str, str] = {}
    for (best, _), group in edits.items():
        before, after = [number for text in group for number in turns[text]], used[rights[best]]
        if len(before) >= _MIN_USES and (not after or max(before) < after[0] or min(before) > after[-1]):
            edited |= dict.fromkeys(group, rights[best])
    if edited:
        text = next(iter(edited))
        logger.info(
            "Took %d texts for earlier wordings, such as %s for %s",
            len(edited),
            quoted(text, 100),
            quoted(edited[text], 100),
        )
    return edited


def _is_reversed(old: set[str], new: set[str]) -> bool:
    changed = old ^ new
    return bool(changed & NEGATIONS) or any(
        prefix + word in changed for word in changed for prefix in ("un", "in", "dis")
    )
