"""Altered texts that teach what logs alone teach slowly: to read descriptions, and not to repeat oneself."""

import random
import re
from collections.abc import Callable, Mapping

DISGUISED_SHARE = 0.06
_ONSETS = "b bl br d dr f fl fr g gl gr j k kl kr m n p pl pr qu r s sk sn t tr v w x z".split()  # noqa: SIM905
_CODAS = "b ck ft g k l lk m mp n nd nk p r rb rk sh t tz x z".split()  # noqa: SIM905
FRAMES = ["{}", "try {}", "use {}", "{}?", "you could use {}", "have you tried {}?", "Install {}.", "{} can do that"]
_OPENINGS = ["well,", "so", "ok,", "again,", "like i said,", "maybe", "hmm,", "please", "just", "Right."]
_FILLERS = "the my your this really also still some would does please now it we there got".split()  # noqa: SIM905
_ENDINGS = ["", ".", "?", "!", " then", " now", " please", " :)", ", ok?"]
_SLOT, _CHOICE, _SPACES = re.compile(r"\{(\w+)\}"), re.compile(r"\(([^()]*)\)"), re.compile(r" +(?=[ ,.?!]|$)")


def fill(template: str, phrases: Mapping[str, str], **given: str | Callable[[], str]) -> str:
    """One of the texts that `template` stands for.

    `a|b` and `(a/b)` are choices, `#` is a digit, `#9` a number below 29, and `{name}` is one of `phrases` or `given`.

    >>> fill("{verb} (it/it), {who}!", {"verb": "Try|Try"}, who="Jo")
    'Try it, Jo!'
    """

    def slot(match: re.Match[str]) -> str:
        value = given[match[1]] if match[1] in given else fill(phrases[match[1]], phrases, **given)
        return value() if callable(value) else value

    text, choices = random.choice(template.split("|")), 1
    while choices:
        text, choices = _CHOICE.subn(lambda match: random.choice(match[1].split("/")), text)
    text = re.sub("#9?", lambda match: str(random.randint(1, 28) if match[0] == "#9" else random.randrange(10)), text)
    return _SPACES.sub("", _SLOT.sub(slot, text)).lstrip(" ")


def invented_name() -> str:
    syllables = "".join(random.choice(_ONSETS) + random.choice("aeiou") for _ in range(random.randint(2, 3)))
    return syllables + random.choice(_CODAS)


class Disguise:
    """Now and then moves words out of a text, into the glossary entry of an invented name that takes their place."""

    def __init__(self) -> None:
        self.entries: dict[str, str] = {}

    def __call__(self, text: str) -> str:
        if random.random() > DISGUISED_SHARE or len(words := text.split()) < 4:
            return text
        name = invented_name()
        if len(words) <= 16:
            self.entries[name] = text
            return random.choice(FRAMES).format(name)
        start = random.randrange(len(words) - 8)
        self.entries[name] = " ".join(words[start : start + 8])
        return " ".join([*words[:start], name, *words[start + 8 :]])


def reword(text: str) -> str:
    """A few words dropped, replaced or moved, another opening, ending or letter case."""
    loss = random.choice([0, 0.15, 0.25])
    words = [word for word in text.rstrip(".?!").split() if random.random() > loss] or [text]
    if random.random() < 0.3:
        words[random.randrange(len(words))] = random.choice(_FILLERS)
    if random.random() < 0.3:
        words.insert(random.randrange(len(words)), words.pop(random.randrange(len(words))))
    if random.random() < 0.5:
        words.insert(0, random.choice(_OPENINGS))
    changed = " ".join(words) + random.choice(_ENDINGS)
    return random.choice([changed, changed, changed.lower(), changed.capitalize()])
