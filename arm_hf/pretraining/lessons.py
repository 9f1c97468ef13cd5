"""Made-up examples of what public chats hold too little of. Each comes with the wrong replies that make its point."""

import random
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from random import choice, randint
from typing import Any

from arm_hf.training.augmentation import fill, invented_name
from arm_hf.training.batches import Example
from arm_runtime.text.conversation import ASSISTANT, USER

# First and last letter, letters in a word, and what stands between words.
_SCRIPTS = [(0x430, 0x44F, 6, " "), (0x627, 0x63A, 5, " "), (0x4E00, 0x5400, 2, ""), (0xE01, 0xE2E, 4, "")]


def example(texts: Sequence[str], wrong: Sequence[str] = (), group: str = "") -> Example:
    """The last text is the reply, and the speakers alternate. The replies of one `group` do not compete."""
    context = [((USER, ASSISTANT)[(len(texts) - number) % 2], text) for number, text in enumerate(texts[:-1])]
    return Example(context, texts[-1], group or invented_name(), [text for text in wrong if text != texts[-1]], ())


def _typed(text: str) -> str:
    text = text.lstrip(" ,.!")
    return choice([text, text[:1].upper() + text[1:], text[:1].upper() + text[1:], text.lower().rstrip(".")])


class Lessons:
    """Each public method gives a row of a batch. `written` is `scripts/data/lessons.toml`.

    `verbs` are more actions, each a verb and its participle: from a few, a model learns the verbs and not the grammar.
    """

    def __init__(self, written: Mapping[str, Any], verbs: Sequence[list[str]] = ()) -> None:
        self.written = written
        self.actions = [action.split() for action in written["actions"].split("|")]
        self.actions += [pair[side : side + 2] for pair in written["opposites"] for side in (0, 3)] + list(verbs)

    def _fill(self, template: str, **given: str) -> str:
        return fill(
            template, self.written["phrases"], word=invented_name, Word=lambda: invented_name().title(), **given
        )

    def _say(self, template: str, **given: str) -> str:
        return _typed(self._fill(template, **given))

    def _subject(self) -> dict[str, str]:
        thing = invented_name() if random.random() < 0.25 else choice(self.written["things"].split("|"))
        return {"thing": thing, "the": self._fill("(the/my/this/) {thing}", thing=thing)}

    def yes_or_no(self) -> list[Example]:
        """An offer, accepted and declined."""
        verb, past = choice(self.actions)
        given = {"verb": verb, "past": past, **self._subject()}
        start = [self._say("{opener}", **given), self._say("{offer}", **given)]
        answered = given | self._subject() if random.random() < 0.3 else given
        done, left = self._say("{done}", **answered), self._say("{left}|{left}|{move_on}", **answered)
        return [
            example([*start, self._say("{yes}", **given), done], [left]),
            example([*start, self._say("{no}", **given), left], [done], "declined"),
        ]

    def refusal(self) -> list[Example]:
        """A request, and the same with a negation."""
        verb, past = choice(self.actions)
        given = {"verb": verb, "past": past, **self._subject()}
        answered = given | self._subject() if random.random() < 0.5 else given
        done, left = self._say("{done}|{offer}", **answered), self._say("{left}", **answered)
        return [
            example([self._say("{want} {verb} {the}", **given), done], [left]),
            example([self._say("{refuse} {verb} {the} (yet/after all///)", **given), left], [done], "declined"),
        ]

    def opposites(self) -> list[Example]:
        """Two things that could be done, and for each a message that asks for it alone."""
        pair, subject = choice(self.written["opposites"]), self._subject()
        paired = random.random() < 0.45
        sides = [pair[:3], pair[3:]] if paired else [[*a, a[0] + " {the}"] for a in random.sample(self.actions, 2)]
        frame, examples = random.getrandbits(32), []
        replies = [self._alike(frame, "{howto}", verb=verb, past=past, **subject) for verb, past, _ in sides]
        for side, ((verb, _, phrase), (other, _, _)) in enumerate([sides, sides[::-1]]):
            forms = [
                "{refuse} {other} {the}(,/./;/ -/, but) {want} {verb} (it/it/{the}) (instead//)",
                "{refuse} {other} {the}(,/./;/ -/, but) {want} {verb} (it/it/{the}) (instead//)",
                "{want} {verb} {the}(,/./ and/ -) (not/{refuse}/rather than) {other} it",
                "(instead of/rather than/not) {other}(,/:) {want} {verb} {the}",
            ]
            if paired:
                forms += ["{want} " + choice(phrase.split("|")), *[("{crave}", "{spurn}")[side]] * 3]
            asked = self._say(choice(forms), verb=verb, other=other, **subject)
            examples.append(example([asked, replies[side]], [replies[1 - side]]))
        return examples

    def _alike(self, seed: int, template: str, **given: str) -> str:
        """The same choices for the same seed, so that two texts differ in `given` alone."""
        state = random.getstate()
        random.seed(seed)
        text = self._say(template, **given)
        random.setstate(state)
        return text

    def numbers(self) -> list[Example]:
        """Replies that differ in a number, or in a part of one."""
        parts = [self._fill("#9|#9|0#|#|1#|###|20##") for _ in range(3)]
        size, joint = choice([1, 2, 2, 2, 3]), choice("....-:")
        numbers = list({joint.join(random.choices(parts, k=size)): None for _ in range(4)})
        kind, paper, frame = self._fill("{kind}"), self._fill("{paper}"), random.getrandbits(32)
        replies = [self._alike(frame, "{numbered_reply}", label=f"{kind} {n}", paper=paper) for n in numbers]
        return [
            example([self._say("{numbered}", label=f"{kind} {number}", paper=paper), reply])
            for number, reply in zip(numbers, replies, strict=True)
        ]

    def new_topic(self, earlier: Example, new: Example) -> list[Example]:
        """After `earlier`, whose `wrong` replies are on its subject too, the user asks `new` or wants another try."""
        start = [*(text for _, text in earlier.context[-3:]), earlier.reply]
        moved = self._say("{solved} {bridge} {text}|{solved} {bridge} {text}|{text}", text=new.context[-1][1])
        examples = [example([*start, moved, new.reply], [earlier.reply, *earlier.wrong[:1]])]
        if earlier.wrong and random.random() < 0.3:
            examples.append(example([*start, self._say("{unsolved}"), earlier.wrong[0]]))
        return examples

    def advice(self, description: str) -> str:
        return self._say("{advice}", text=description[:1].lower() + description[1:])

    def asking(self, description: str) -> str:
        return self._say("{asking}", text=description[:1].lower() + description[1:].rstrip("."))

    def support_chat(self) -> list[Example]:
        """A chat with a desk's agent, from the greeting to the farewell."""
        complaint, task, question, answer, outcome = choice(self.written["problems"])
        name = self._fill("{person}")
        given = {"name": name, "given": name.split()[0], "item": self._fill("{item}")}
        given["task"] = self._fill(task)
        steps = [(question, answer)] * (random.random() < 0.8)
        for _ in range(randint(1, 2)):
            details = random.sample(self.written["details"], choice([1, 1, 2, 3]))
            asked = self._fill("{ask}", detail=" and ".join(self._fill(detail) for detail, _ in details))
            values = " ".join(self._fill(value, **given) for _, value in details)
            steps.insert(choice([0, 0, len(steps)]), (asked, self._fill("{give}", value=values)))
        script = [*["{hi}"] * randint(0, 1), "{greet}", "({hi}/) " + choice(complaint.split("|"))]
        for number, (asked, answered) in enumerate(steps):
            known = "{thank}" if any(name in earlier for _, earlier in steps[:number]) else "(Thanks./Okay./Thank you.)"
            script += [(choice([known, ""]) if number else "({ack}/{ack}/)") + " " + asked, answered]
        script += ["({thank}/) {wait}", "{okay}"] * randint(0, 1)
        outcome = "({thank}/{wait}//) " + choice(outcome.split("|"))
        script += choice([[outcome, "{pleased}", "{more}", "{enough}"], [outcome + " {more}", "{enough}"]])
        texts = [self._say(line, **given) for line in [*script, "{farewell}"]]
        chat = [example(texts[:end]) for end in range(len(texts), 1, -2)][::-1]
        return chat[(start := randint(0, max(0, len(chat) - 6))) : start + 6]

    def foreign(self) -> Callable[[str], str]:
        """A cipher that makes English look like another language, in which only equal words have anything in common."""
        if random.random() < 0.5:
            first, last, size, space = choice(_SCRIPTS)
            common, units = [], [chr(code) for code in range(first, last + 1)]
        else:
            (common, units), size, space = map(str.split, choice(list(self.written["languages"].values()))), 3, " "

        @cache
        def word(english: str) -> str:
            if common and len(english) <= 3:
                return choice(common)
            made = "".join(random.choices(units, k=randint(max(1, size - 1), size)))
            return made.title() if random.random() < 0.2 else made

        return lambda text: (
            _typed(
                space.join(word(part) if part.isalpha() else part for part in re.findall(r"[a-z]+|[.?,]", text.lower()))
            )
            .replace(" .", ".")
            .replace(" ,", ",")
            .replace(" ?", "?")
        )
