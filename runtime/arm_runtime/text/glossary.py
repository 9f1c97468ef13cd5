"""Keywords with descriptions, and where they occur in packed texts."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from arm_runtime.text.tokens import WORD_SHIFT, WORD_START, Tokens, spans, split_words, word_hash

Keyword = tuple[int, ...]
_FILTER_SIZE = 1 << 18


class Mentions(NamedTuple):
    """One row for each token that is part of a keyword."""

    positions: np.ndarray
    entries: np.ndarray


def _key(keyword: str) -> Keyword:
    return tuple(word_hash(word.lstrip(" ")) for word in split_words(keyword))


class Glossary:
    """An unchanging set of entries. Keywords match whole words in any letter case; the longest wins."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        self.entries = dict(entries)
        self.keywords, self.descriptions = list(entries), list(entries.values())
        self._rows = {_key(keyword): row for row, keyword in enumerate(entries)}
        self._prefixes = {key[:size] for key in self._rows for size in range(1, len(key) + 1)}
        # Rules out most words in one array operation.
        self._may_start = np.zeros(_FILTER_SIZE, bool)
        self._may_start[[key[0] % _FILTER_SIZE for key in self._rows]] = True

    def merged(self, changes: Mapping[str, str | None]) -> Glossary:
        """A glossary with entries added, replaced or, where the description is None, removed."""
        entries = {key: (self.keywords[row], self.descriptions[row]) for key, row in self._rows.items()}
        for keyword, description in changes.items():
            if not isinstance(keyword, str) or not split_words(keyword):
                raise ValueError(f"a keyword must be text and not blank, got {keyword!r}")
            if description is None:
                entries.pop(_key(keyword), None)
            elif isinstance(description, str) and description.strip():
                entries[_key(keyword)] = (keyword.strip(), description.strip())
            else:
                raise ValueError(f"the description of {keyword!r} must be text, or None to remove the entry")
        return Glossary(dict(entries.values()))

    def find(self, tokens: Tokens, without: int | None = None) -> Mentions:
        """`without` is the row of an entry to overlook."""
        found: list[tuple[int, int, int]] = []
        first_tokens = np.flatnonzero(tokens.codes & WORD_START)
        words = tokens.codes[first_tokens] >> WORD_SHIFT
        starts = np.flatnonzero(self._may_start[words & (_FILTER_SIZE - 1)])
        if not len(starts):
            return Mentions(starts, starts)
        text_ends = first_tokens.searchsorted(tokens.lengths.cumsum())
        covered = 0
        for start, limit in zip(
            starts.tolist(), text_ends[text_ends.searchsorted(starts, "right")].tolist(), strict=True
        ):
            if start < covered:
                continue
            key: Keyword = ()
            row = None
            for end in range(start, limit):
                key += (words.item(end),)
                if key not in self._prefixes:
                    break
                if self._rows.get(key, without) != without:
                    row, covered = self._rows[key], end + 1
            if row is not None:
                found.append((start, covered, row))
        begin, stop, rows = np.array(found, np.int64).reshape(-1, 3).T
        edges = np.append(first_tokens, len(tokens.codes))
        sizes = edges[stop] - edges[begin]
        return Mentions(spans(edges[begin], sizes), rows.repeat(sizes))

    def changed_texts(self, tokens: Tokens, earlier: Mapping[str, str]) -> np.ndarray:
        """The rows of the texts that mention a keyword whose entry differs in `earlier`."""
        changed = Glossary(dict(self.entries.items() ^ earlier.items()))
        return np.unique(tokens.lengths.cumsum().searchsorted(changed.find(tokens).positions, "right"))
