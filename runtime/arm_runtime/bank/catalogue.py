"""Finds replies by id, by a field's value and by how they begin. Each index is built when it is first used."""

import unicodedata
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from arm_runtime.bank.reply import Reply, as_name, id_of, texts_of

Where = Mapping[str, Any]
MAX_WHERE_VALUES, MAX_PREFIX_CHARACTERS = 10_000, 10_000
_SEVERAL = list | tuple | set | frozenset | np.ndarray
_QUOTES = str.maketrans("‘’“”", "''\"\"")


class Catalogue:
    def __init__(self, replies: Sequence[Reply]) -> None:
        self._replies = replies
        self._fields: dict[str, dict[str | None, np.ndarray]] = {}

    def __reduce__(self) -> tuple:
        return Catalogue, (self._replies,)

    def row_of(self, name: Any) -> int:
        """The one reply with this id, or else with this text."""
        rows = self.rows_by_id.get(as_name(name)) or self._rows_by_text.get(as_name(name))
        if not rows:
            raise ValueError(f"the bank has no reply with the id or text {str(name)[:80]!r}")
        if len(rows) > 1:
            raise ValueError(f"replies {rows[0]} and {rows[1]} are both {str(name)[:80]!r}; give each an id of its own")
        return rows[0]

    def allowed(self, where: Where | None, prefix: str | None) -> np.ndarray | None:
        """Which replies pass, or None if nothing is asked of them."""
        passing = None
        for name, values in (where or {}).items():
            rows, matching = self._field(name), np.zeros(len(self._replies), bool)
            for value in _values(values):
                matching[rows.get(value, [])] = True
            passing = matching if passing is None else passing & matching
        if prefix and not prefix.isspace():
            texts, order = self._sorted
            typed, matching = _plain(prefix) + " " * prefix[-1].isspace(), np.zeros(len(self._replies), bool)
            matching[order[bisect_left(texts, typed) : bisect_left(texts, typed + "\U0010ffff")]] = True
            passing = matching if passing is None else passing & matching
        return passing

    @cached_property
    def rows_by_id(self) -> dict[str | None, list[int]]:
        return _rows([[name] if name else [] for name in map(id_of, self._replies)])

    @cached_property
    def _rows_by_text(self) -> dict[str | None, list[int]]:
        return _rows([[text] for text in texts_of(self._replies)])

    @cached_property
    def _names(self) -> set[str]:
        return {"text"}.union(*(reply for reply in self._replies if not isinstance(reply, str)))

    def _field(self, name: str) -> dict[str | None, np.ndarray]:
        if name not in self._names:
            return {None: np.arange(len(self._replies))}
        if name not in self._fields:
            values = [_values(({"text": r} if isinstance(r, str) else r).get(name)) for r in self._replies]
            self._fields[name] = {value: np.array(rows) for value, rows in _rows(values).items()}
        return self._fields[name]

    @cached_property
    def _sorted(self) -> tuple[list[str], np.ndarray]:
        texts = [_plain(text) + " " for text in texts_of(self._replies)]
        order = sorted(range(len(texts)), key=texts.__getitem__)
        return [texts[row] for row in order], np.array(order, np.int64)


def check_filters(where: Any, prefix: Any) -> None:
    if where is not None:
        if not isinstance(where, Mapping) or not all(isinstance(name, str) for name in where):
            raise ValueError("where maps a field to a value or a list of values, as in {'team': 'billing'}")
        values = [value for some in where.values() for value in (some if isinstance(some, _SEVERAL) else [some])]
        if any(isinstance(value, Mapping | _SEVERAL) for value in values):
            raise ValueError("a value in where is text, a number, true, false or null, or a list of those")
        if max(len(values), 100 * len(where)) > MAX_WHERE_VALUES:
            raise ValueError(
                f"where is above the limit of {MAX_WHERE_VALUES // 100} fields, {MAX_WHERE_VALUES:,} values"
            )
    if prefix is not None and (not isinstance(prefix, str) or len(prefix) > MAX_PREFIX_CHARACTERS):
        raise ValueError(f"prefix must be text of at most {MAX_PREFIX_CHARACTERS:,} characters")


def _values(value: Any) -> list[str | None]:
    """As text, since a table or a command line has nothing else."""
    names = map(as_name, value if isinstance(value, _SEVERAL) else [value])
    return [name.lower() if name in ("True", "False", "TRUE", "FALSE") else name for name in names]


def _rows(values: Sequence[Sequence[str | None]]) -> dict[str | None, list[int]]:
    rows: dict[str | None, list[int]] = {}
    for row, own in enumerate(values):
        for value in own:
            rows.setdefault(value, []).append(row)
    return rows


def _plain(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_QUOTES)
    return " ".join(text.casefold().split())
