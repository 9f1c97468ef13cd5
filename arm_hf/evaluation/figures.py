"""The one source of the project's figures: benchmarks record them, and the tables of the docs are made from them.

A page holds a table between `<!-- figures: NAME -->` and `<!-- end -->`. `NAME` may be followed by a colon and the
first cells of the rows to show, separated by semicolons. This works in a clone, not in an installed package.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from arm_hf.evaluation.report import table

ROOT = Path(__file__).parents[2]
_FIGURES = ROOT / "docs" / "results.json"
_PAGES = ("README.md", "docs/*.md", "model_cards/*.md", "runtime/arm_runtime/models/*/README.md")
_TABLE = re.compile(r"(<!-- figures: ([\w-]+)(?:: (.*?))? -->\n).*?(?=<!-- end -->)", re.DOTALL)


def recorded() -> dict[str, list[dict[str, Any]]]:
    return json.loads(_FIGURES.read_bytes())


def record(name: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Stores a table, as rows that map column titles to values, and rewrites the pages that show it."""
    _FIGURES.write_text(json.dumps({**recorded(), name: rows}, indent=1, ensure_ascii=False) + "\n", "utf-8")
    for page, text in list(stale_pages()):
        page.write_text(text, "utf-8")


def report(name: str, rows: Sequence[Mapping[str, Any]], keep: bool = True) -> None:
    """Prints a table, and records it if it is one to `keep`."""
    print(_markdown(rows), end="\n\n", flush=True)
    if keep:
        record(name, rows)


def updated(name: str, rows: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """The recorded table with these rows added, or in the place of those with the same first cell."""
    return list({next(iter(row.values())): row for row in (*recorded().get(name, ()), *rows)}.values())


def rounded(value: float) -> str:
    """To three significant digits."""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _markdown(rows: Sequence[Mapping[str, Any]]) -> str:
    header = list(dict.fromkeys(title for row in rows for title in row))
    return table(header, (map(row.get, header) for row in rows))


def stale_pages() -> Iterator[tuple[Path, str]]:
    """The pages whose tables differ from the recorded figures, with the text that they should have."""
    figures = recorded()

    def fresh(found: re.Match[str]) -> str:
        shown = found[3] and [name.strip() for name in found[3].split(";")]
        rows = [row for row in figures[found[2]] if not shown or next(iter(row.values())) in shown]
        return f"{found[1]}\n{_markdown(rows)}\n\n"

    for page in (page for pattern in _PAGES for page in sorted(ROOT.glob(pattern))):
        if (text := _TABLE.sub(fresh, old := page.read_text("utf-8"))) != old:
            yield page, text
