"""Which approved reply a logged one was made from.

A match needs every meaningful word of the approved reply, in order. Similarity alone would not do: "is available" and
"is not available", or "more hotels" and "more flights", are near in any such measure.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise

from rapidfuzz import fuzz
from rapidfuzz.distance import OSA

from arm_hf.data.mail import own_words

PLACEHOLDER = re.compile(r"\{\{[^{}]{1,60}\}\}|\{[^{}]{0,60}\}|\[[^\W\d][\w .-]{0,40}\]|<[^\W\d][\w .-]{0,40}>")
# Chinese and Japanese have no spaces, so each character counts as a word. Indic and Thai vowel signs are not in \w.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|(?:[^\W\u3040-\u30ff\u3400-\u9fff]|[\u0900-\u0963\u0966-\u0e7f])+")
_SPELLINGS = {
    **dict.fromkeys(["can't", "cant", "cannot"], "can not"),
    **dict.fromkeys(["won't", "wont"], "will not"),
    **{f"{verb}n{end}": f"{verb} not" for verb in ("do", "does", "did", "is", "are", "was") for end in ("'t", "t")},
    **{"i'm": "i am", "im": "i am", "i've": "i have", "ive": "i have", "you're": "you are", "youre": "you are"},
    **{f"good {time}": "hello" for time in ("morning", "afternoon", "evening")},
}
_SPELLING = re.compile(rf"\b({'|'.join(_SPELLINGS)})\b")
_GREETINGS = {"hi", "hello", "hey", "dear", "hallo", "hola", "bonjour"}
_SIGN_OFFS = {"thank", "thanks", "cheers", "regards", "sincerely"}
_INTERJECTIONS = {"ok", "okay", "alright", "sure", "so", "great", "perfect", "please", "just"}
_FILLERS = _GREETINGS | _SIGN_OFFS | _INTERJECTIONS | {"a", "an", "the", "and"}
NEGATIONS = {"no", "not", "never"}
_MAX_PARAGRAPHS = 20
_OTHER_WORD = rf"(?:(?!(?:{'|'.join(sorted(NEGATIONS))}) )\S+ )"


def match_replies(logged: Sequence[str], approved: Sequence[str]) -> list[int | None]:
    """For each logged reply, the index of the approved reply that it is, or None if it was typed freely.

    Placeholders (`{name}`, `{{name}}`, `[NAME]`, `<name>`) may be filled in, with three words, or more in a longer
    reply; a lone placeholder matches only itself. Case, punctuation, a greeting, a sign-off and a typo or two don't
    matter. Exact text always wins.
    """
    matcher = Matcher(approved)
    matches = {text: matcher.match(text) for text in set(logged)}
    return [matches[text] for text in logged]


class _Template:
    """An approved reply, as the runs of meaningful words between its placeholders."""

    def __init__(self, index: int, text: str) -> None:
        self.index, self.text = index, text
        runs = [words_of(part) for part in PLACEHOLDER.split(text)]
        self.words = set(chain(*runs))
        self.runs = [_sentence(run) for run in runs]
        self.required = set("".join(self.runs).split())
        self.length = sum(run.count(" ") for run in self.runs)
        self.typos = 1 if self.length < 8 else 2
        # A filled-in value may be about as long as the fixed text: the less is fixed, the less a match proves.
        self.longest_value = max(3, self.length * 3 // 2 - 2)
        self.longest = self.length + (len(runs) - 1) * self.longest_value + 8  # with two names and mistyped fillers

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        value = rf"(?!not )(?:\S+ ){{1,{self.longest_value}}}"
        first, *middle = self.runs
        last = [value + middle.pop()] if middle else []
        # Atomic groups keep a failing match from trying every way to fill every placeholder.
        body = "".join([first, *(f"(?>{value}?{run})" for run in middle if run), *last])
        return re.compile(rf"(?P<before>{_OTHER_WORD}{{0,2}}?){body}(?P<after>{_OTHER_WORD}{{0,3}}?)")

    def fits(self, words: list[str], unknown: set[str]) -> bool:
        """Whether `words` are this reply. Only `unknown` words can be typos."""
        missing = self.words.difference(words)
        if not all(any(_is_typo(word, right) for word in unknown) for right in missing & self.required):
            return False
        fixes = {word: right for word in sorted(unknown) for right in sorted(self.words) if _is_typo(word, right)}
        fixes |= {word: right for word in fixes for right in sorted(missing) if _is_typo(word, right)}
        for attempt in (words, [fixes.get(word, word) for word in words]) if fixes else (words,):
            if match := self.pattern.fullmatch(_sentence(attempt)):
                # Extra words pass only as the name in a greeting or a sign-off.
                before, after = match["before"].count(" "), match["after"].count(" ")
                greeted, signed = not _GREETINGS.isdisjoint(words[:2]), not _SIGN_OFFS.isdisjoint(words[-after - 2 :])
                if (greeted or not before) and (signed or not after) and before + after <= self.length:
                    return True
        return False


class Matcher:
    """`match_replies`, one text at a time."""

    def __init__(self, approved: Sequence[str]) -> None:
        self.exact = {text: index for index, text in reversed(list(enumerate(approved)))}
        # Logs lose their signatures when they are read, and an approved reply may have one.
        self.exact = {own_words(text): index for text, index in self.exact.items()} | self.exact
        templates = [_Template(index, text) for text, index in self.exact.items()]
        self.by_letters: dict[str, list[_Template]] = defaultdict(list)
        self.by_rare_word: dict[str, list[_Template]] = defaultdict(list)
        self.uses = Counter(word for template in templates for word in template.words)
        for template in templates:
            self.by_letters[_letters(words_of(template.text))].append(template)
            if template.length >= min(2, len(template.runs)):
                # One rare word more than there may be typos, so that at least one is intact.
                for word in sorted(template.required, key=lambda word: (self.uses[word], word))[: template.typos + 1]:
                    self.by_rare_word[word].append(template)

    def match(self, text: str) -> int | None:
        if text in self.exact:
            return self.exact[text]
        fitting = self._fitting(text)
        if not fitting and (body := text.rpartition("\n\n")[0].strip()) and text.count("\n\n") <= _MAX_PARAGRAPHS:
            return self.match(body)  # a footer, or a signature that was not recognised
        best = max(fitting, key=lambda one: (one.length, fuzz.ratio(text, one.text), -one.index), default=None)
        return best.index if best else None

    def fitting(self, text: str) -> list[int]:
        """Every approved reply that the text could have been made from."""
        return [template.index for template in self._fitting(text, every=True)]

    def _fitting(self, text: str, every: bool = False) -> list[_Template]:
        if not (words := words_of(text)):
            return []
        same = self.by_letters.get(_letters(words), [])
        if same and not every:
            return same
        present = set(words)
        unknown = {word for word in present if word not in self.uses and word.isalpha()} - NEGATIONS
        nearby = set(chain.from_iterable(self.by_rare_word.get(word, ()) for word in present))
        length = _sentence(words).count(" ")
        nearby = {
            one
            for one in nearby
            if length <= one.longest and len(one.required - present) <= min(len(unknown), one.typos)
        }
        return same + [template for template in nearby if template.fits(words, unknown)]


def words_of(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    return _WORD.findall(_SPELLING.sub(lambda match: _SPELLINGS[match[0]], text).replace("'", ""))


def _letters(words: list[str]) -> str:
    """Without spaces, which typing often shifts. Numbers stay apart, so that 1.5 is not 15."""
    return "".join(word if word.isalpha() else f" {word} " for word in words)


def _sentence(words: list[str]) -> str:
    """The meaningful words, each followed by a space."""
    pairs = pairwise(["", *words])
    return "".join(f"{word} " for before, word in pairs if word not in _FILLERS and (before, word) != ("thank", "you"))


def _is_typo(word: str, right: str) -> bool:
    return max(len(word), len(right)) >= 3 and right.isalpha() and OSA.distance(word, right, score_cutoff=1) == 1
