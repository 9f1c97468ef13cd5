"""CSV files that a spreadsheet opens as they were meant."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from arm_runtime.readers.replies import FORMULA_STARTS

_CELL = 32_000  # characters; Excel spills a longer cell into the next row


def csv_bytes(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> bytes:
    """No cell becomes a formula. Excel needs the byte-order mark."""
    writer = csv.writer(table := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(header)
    writer.writerows(map(_cell, row) for row in rows)
    return table.getvalue().encode("utf-8-sig", "replace")


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    text = str(value)
    return "'" * text.lstrip().startswith(FORMULA_STARTS) + text[:_CELL] + "…" * (len(text) > _CELL)
