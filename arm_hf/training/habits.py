"""What people put around a message: emoji, signatures, the quoted thread, a "not"."""

import random
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from random import choice, randint

from arm_hf.training.augmentation import fill, invented_name

_EMOJI = [chr(code) for code in (*range(0x1F300, 0x1F650), *range(0x1F910, 0x1F930), *range(0x2600, 0x27B0, 3))]
_PHRASES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
AGREEMENT = re.compile(r"(yes|yeah|yep|sure|ok|okay|please do|go ahead|sounds (good|great)|that would be)\b", re.I)
_REQUEST = re.compile(r"(please,? |i (want|need|would like) to |i'd like to )(?!not\b|do(n['’]t| not)\b)", re.I)
_OFFER = re.compile(r"\b(?:(?:shall|should|can|may) (?:i|we)|(?:like|want)(?: me| us)? to) (\w+)", re.I)


def with_emoji(text: str) -> str:
    emoji = "".join(random.choices(_EMOJI[: choice([8, len(_EMOJI)])], k=choice([1, 1, 2, 3])))
    return choice([f"{text} {emoji}", f"{text} {emoji}", f"{text}{emoji}", f"{emoji} {text}"])


def _phrase(kind: str) -> str:
    return fill(f"{{{kind}}}", _PHRASES, word=invented_name, Word=lambda: invented_name().title())


def refused(text: str, asked: str) -> str | None:
    """The opposite of `text`, if that agrees to the question `asked` or is a request."""
    if asked.rstrip().endswith("?"):
        return _phrase("no") if AGREEMENT.match(text) else None
    request = _REQUEST.match(text)
    return request and f"{_phrase('not')} {text[request.end() :]}"


def negated(text: str, offer: str) -> str | None:
    """The opposite of `text`, if that asks for what the question `offer` offers, with the same verb."""
    wish = text[request.end() :] if (request := _REQUEST.match(text)) else text
    verb = _OFFER.search(offer)
    return f"{_phrase('not')} {wish}" if verb and wish.lower().startswith(f"{verb[1].lower()} ") else None


def signed(text: str, asides: Sequence[str]) -> str:
    """`asides` are other people's words. One may end up as the motto under a signature, where it means nothing."""
    if random.random() < 0.1:
        return f"{text}\n\n{_phrase('device')}"
    lines = [_phrase("bye")] * (random.random() < 0.85) + [_phrase("name")]
    details = [_phrase(kind) for kind in ("job", "firm", "contact", "contact") if random.random() < 0.5]
    lines.append(choice(["\n", "\n", " | ", ", "]).join(details))
    small_print = [_phrase("notice") for _ in range(choice([0, 0, 1, 2, 3]))] + [choice(asides)] * (
        random.random() < 0.4
    )
    lines.append("\n" + " ".join(random.sample(small_print, len(small_print))))
    greeting = _phrase("hello") + choice([" ", "\n\n"]) if random.random() < 0.4 else ""
    return greeting + text + choice(["\n\n", "\n\n", "\n", " "]) + "\n".join(lines).rstrip()


def quoting(text: str, thread: Sequence[str]) -> str:
    """`text` above the last few messages of `thread`, the newest first."""
    mark, quoted = choice([">", ">", ">", "", "", "|"]), []
    for depth, earlier in enumerate(reversed(thread[-randint(1, 3) :])):
        if not mark or random.random() < 0.8:
            quoted += [f"{mark * depth} {line}".lstrip() for line in _phrase("quote").splitlines()]
        quoted.append(f"{mark * (depth + 1)} {earlier}".lstrip())
    return text + "\n\n" + "\n".join(quoted)


def as_email(text: str, thread: Sequence[str], asides: Sequence[str]) -> str:
    if not thread or random.random() < 0.3:
        return signed(text, asides)
    return quoting(signed(text, asides) if random.random() < 0.3 else text, thread)
