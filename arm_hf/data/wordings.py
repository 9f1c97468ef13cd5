"""Logged replies that share a wording, and that wording with placeholders where they differ."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from unicodedata import normalize

from arm_hf.data.approved import NEGATIONS
from arm_hf.training.vocabulary import MIN_CONVERSATIONS, without_identifiers
from arm_runtime.text.tokens import WORD

Wording = tuple[str, ...]  # words in lower case, with `SLOT` for each run of values
Uses = Mapping[str, Collection[str]]  # the groups of conversations in which each text was sent
SLOT = "{}"

_TOKEN = re.compile(rf"\{{+[^{{}}]{{0,60}}\}}+|(?<![!-~])(?=[!-~]*?(?:\w@|://|\w\.[a-z]{{2}}))[!-~]*[\w/]|{WORD}")
_SEPARATOR = re.compile(r"([,;:!?.]\s+|\s*\n\s*|(?<=\d)[-–](?=\d))")
_LINK = re.compile(r"[^@\s]*(?:://|\w\.[a-z]{2})[^@\s]*")
_CONSTANT = 0.8  # the share of uses from which a value is part of the wording
# Ordinary words make a slot where many take turns in a long frame. Where few do, each makes a reply of its own.
_MIN_FILLERS, _MAX_SHARE, _MIN_FRAME, _LONGEST_FILLER, _LONGEST_FRAMED = 6, 0.35, 5, 3, 40


class Wordings:
    """Finds a text's values: numbers, addresses, names, and the words that are not among the `common` ones."""

    def __init__(self, texts: Iterable[str], common: Iterable[str]) -> None:
        self._common = {word: word for word in common}  # so that all wordings share one string for a word
        inside, opening = Counter[str](), Counter[str]()
        for text in texts:
            inside.update(filter(self._is_common, re.findall(r"(?<=[\w,] )[^\W\d]+", text)))
            opening.update(filter(self._is_common, re.findall(r"(?:^|[.!?] +)([^\W\d]+)", text)))
        # "May" and "Can" also have a capital inside a turn, where two messages were joined.
        self._openers = {word for word, count in opening.items() if count > inside[word]}
        self._names = {word for word, count in inside.items() if word.istitle() and count > inside[word.lower()]}
        # Agents who mostly write "account" mean no name by "Account".
        self._ordinary = {word.title() for word, count in inside.items() if count > 2 * inside[word.title()] + 10}
        self._word = lru_cache(maxsize=1 << 17)(self._word_of)

    def of(self, text: str) -> Wording:
        words: list[str] = []
        for word, _, _ in self._words(text):
            if word != SLOT or words[-1:] != [SLOT]:
                words.append(word)
        return tuple(words)

    def template(self, wording: Wording, uses: Uses) -> str:
        """The texts' commonest spelling of the `wording`, with a placeholder for each value that is not constant."""
        pattern = re.compile("".join(r"((?:\S+ )+?)" if word == SLOT else f"{re.escape(word)} " for word in wording))
        spellings: Counter[tuple[str, ...]] = Counter()
        values: list[dict[str, set[str]]] = [defaultdict(set) for word in wording if word == SLOT]
        for text, groups in uses.items():
            found = list(self._words(text))
            line = "".join(f"{word} " for word, _, _ in found)
            if not (match := pattern.fullmatch(line)):
                continue
            cuts = [0]
            for number, slot in enumerate(values, 1):
                first, end = (line.count(" ", 0, offset) for offset in match.span(number))
                cuts += [found[first][1], found[end - 1][2]]
                slot[text[cuts[-2] : cuts[-1]]].update(groups)
            bounds = zip(cuts[::2], [*cuts[1::2], None], strict=False)
            spellings[tuple(text[start:stop] for start, stop in bounds)] += len(groups)
        fixed = spellings.most_common(1)[0][0]
        return "".join(part + slot for part, slot in zip(fixed, [*map(_slot_text, values), ""], strict=True)).strip()

    def _is_common(self, word: str) -> bool:
        return word.lower() in self._common

    def _words(self, text: str) -> Iterator[tuple[str, int, int]]:
        opens = True
        for token in _TOKEN.finditer(text):
            if word := self._word(token[0], opens):
                yield word, token.start(), token.end()
            opens = token[0] in ".!?:" or text.startswith(("\n", ",\n"), token.end()) or (opens and not word)

    def _word_of(self, token: str, opens: bool) -> str:
        """The token in lower case, `SLOT` for a value, or nothing for punctuation."""
        if len(token) == 1 and not token.isalnum():
            return ""
        word = normalize("NFKC", token).lower()
        is_capital = len(token) > 1 and token.istitle() and token not in self._openers and token not in self._ordinary
        is_name = is_capital and (not opens or token in self._names)
        return SLOT if is_name or any(map(str.isdigit, word)) else self._common.get(word, SLOT)


def framed(counts: Mapping[Wording, int]) -> dict[Wording, Wording]:
    """A wider wording for those that differ only in one place, which many ordinary words fill."""
    wider: dict[Wording, Wording] = {}
    for side in (slice(3), slice(-3, None)):  # a frame that is long enough keeps three words at one end
        alike = defaultdict(list)
        for wording in counts:
            if _MIN_FRAME < len(wording) <= _LONGEST_FRAMED and wording not in wider:
                alike[wording[side]].append(wording)
        for group in (group for group in alike.values() if len(group) >= _MIN_FILLERS):
            sizes, members = Counter(hash(frame) for wording in group for frame in _frames(wording)), defaultdict(list)
            if max(sizes.values(), default=0) < _MIN_FILLERS:
                continue
            for wording in group:
                for frame in _frames(wording):
                    if sizes[hash(frame)] >= _MIN_FILLERS:
                        members[frame].append(wording)
            for frame in sorted(members, key=len, reverse=True):
                free = {wording: counts[wording] for wording in members[frame] if wording not in wider}
                if len(free) >= _MIN_FILLERS and max(free.values()) <= _MAX_SHARE * sum(free.values()):
                    wider |= dict.fromkeys(free, frame)
    return wider


def _frames(wording: Wording) -> set[Wording]:
    frames = set()
    for start in range(len(wording)):
        longest = _LONGEST_FILLER if start else 1  # several words that open a reply are a phrase, not a value
        for end in range(start + 1, min(start + longest, len(wording)) + 1):
            if wording[end - 1] in NEGATIONS or len(wording) - end + start < _MIN_FRAME:
                break
            if wording[start - 1 : start] != (SLOT,) != wording[end : end + 1]:
                frames.add((*wording[:start], SLOT, *wording[end:]))
    return frames


def _slot_text(values: Uses) -> str:
    """A run of values, such as "Friday, 9-11", in the shape that most of them have."""
    shapes: dict[tuple[str, ...], list[tuple[Sequence[str], Collection[str]]]] = defaultdict(list)
    for value, groups in values.items():
        parts = _SEPARATOR.split(value)
        shapes[tuple(parts[1::2])].append((parts[::2], groups))
    separators, rows = max(shapes.items(), key=lambda shape: sum(len(groups) for _, groups in shape[1]))
    text = ""
    for number, separator in enumerate([*separators, ""]):
        pieces: dict[str, set[str]] = defaultdict(set)
        for cells, groups in rows:
            pieces[cells[number]].update(groups)
        text += _value_text(pieces) + separator
    return text


def _value_text(values: Uses) -> str:
    value = max(values, key=lambda value: len(values[value]))
    count, is_link = len(values[value]), _LINK.fullmatch(value)
    if count >= max(MIN_CONVERSATIONS, _CONSTANT * sum(map(len, values.values()))) and (
        is_link or is_impersonal(value)
    ):
        return value
    kind = "link" if is_link else "email" if "@" in value else "number" if re.search(r"\d", value) else "name"
    return "{value}" if kind == "name" and value.islower() else f"{{{kind}}}"


def is_impersonal(text: str) -> bool:
    """Whether the text is free of addresses and long numbers."""
    return without_identifiers(text).split() == normalize("NFKC", text).split()
