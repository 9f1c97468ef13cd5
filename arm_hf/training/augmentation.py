"""Altered texts that teach what logs alone teach slowly: to read descriptions, and not to repeat oneself."""

import random

DISGUISED_SHARE = 0.06
_ONSETS = "b bl br d dr f fl fr g gl gr j k kl kr m n p pl pr qu r s sk sn t tr v w x z".split()  # noqa: SIM905
_CODAS = "b ck ft g k l lk m mp n nd nk p r rb rk sh t tz x z".split()  # noqa: SIM905
FRAMES = ["{}", "try {}", "use {}", "{}?", "you could use {}", "have you tried {}?", "Install {}.", "{} can do that"]
_OPENINGS = ["well,", "so", "ok,", "again,", "like i said,", "maybe", "hmm,", "please", "just", "Right."]
_ENDINGS = ["", ".", "?", "!", " then", " now", " please", " :)", ", ok?"]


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
    """A few words dropped or moved, another opening, ending or letter case."""
    words = [word for word in text.rstrip(".?!").split() if random.random() > 0.15] or [text]
    if random.random() < 0.3:
        words.insert(random.randrange(len(words)), words.pop(random.randrange(len(words))))
    if random.random() < 0.5:
        words.insert(0, random.choice(_OPENINGS))
    changed = " ".join(words) + random.choice(_ENDINGS)
    return random.choice([changed, changed, changed.lower(), changed.capitalize()])
