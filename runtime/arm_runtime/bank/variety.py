"""Keeps near copies of one reply from filling the top of a ranking."""

import re
from collections.abc import Iterable

_FEW, MOST_COMPARED, _ALIKE = 20, 500, 0.75
_WORD = re.compile(r"[^\W_]+")
_NUMBER_WORDS = "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]+teen|twenty|thirty|forty|fifty"
_DECISIVE = re.compile(rf"\d+(?:[.,:]\d+)*|n['’]t\b|\b(?:no|not|never|cannot|{_NUMBER_WORDS})\b")


def varied(texts: Iterable[str], top_k: int | None) -> list[int]:
    """A new order for the first of the ranked `texts`: the best few that differ, and then their near copies."""
    kept: dict[int, tuple[list[str], set[str]]] = {}
    copies = []
    for place, text in enumerate(texts):
        decisive, grams = sketch = _sketch(text.casefold())
        if any(decisive == d and 2 * len(grams & g) >= _ALIKE * (len(grams) + len(g)) for d, g in kept.values()):
            copies.append(place)
        else:
            kept[place] = sketch
        if len(kept) == min(top_k or _FEW, _FEW):
            break
    return [*kept, *copies]


def _sketch(text: str) -> tuple[list[str], set[str]]:
    """The numbers and negations, in which copies must agree, and the character trigrams."""
    spaced = f" {' '.join(_WORD.findall(text)) or text} "[:2000]
    return _DECISIVE.findall(text), {spaced[start : start + 3] for start in range(len(spaced) - 2)}
