"""The paper's Figure 4, drawn from `model.explain`. Users' text is never read as mathematics or TeX."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

MAX_TURNS, MAX_TURN_WORDS, MAX_REPLY_WORDS, MAX_KEYWORDS = 4, 18, 20, 6
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False, "fontsize": 9}
_CELL_INCHES = 0.2

Explanation = dict[str, Any]


def draw_explanations(named: Sequence[tuple[str, Explanation]]) -> Figure:
    """One column for each model: a heat map for each turn, then what the turns and glossary entries added.

    A long conversation shows the turns that moved the first model's score most; a long text, its best-matched words.
    """
    ages = telling_ages(named[0][1])
    bars = max(len(effect_rows(explanation)) for _, explanation in named)  # equal room keeps the columns' rows level
    columns = [_Column(name, explanation, ages, bars) for name, explanation in named]
    widths = [column.width for column in columns]
    figure = Figure((sum(widths), max(column.height for column in columns)), dpi=120)
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.06)
    parts = figure.subfigures(1, len(columns), squeeze=False, width_ratios=widths)[0]
    for part, column in zip(parts, columns, strict=True):
        column.draw(part)
    return figure


def effect_rows(explanation: Explanation) -> list[tuple[str, float]]:
    """Every turn, the glossary entries that mattered most, and the examples: a label and its effect on the score."""
    turns = [(f"{turn['role']}: {turn['text']}", turn["effect"]) for turn in explanation["turns"]]
    entries = sorted(explanation["knowledge"], key=lambda entry: -abs(entry["effect"]))[:MAX_KEYWORDS]
    keywords = [(f"glossary: {entry['keyword']}", entry["effect"]) for entry in entries]
    examples = [("examples", explanation["examples"]["effect"])] if "examples" in explanation else []
    return [(_label(text, 30), effect) for text, effect in turns + keywords + examples]


def telling_ages(explanation: Explanation) -> list[int]:
    """The turns with the largest effect, counted from the end, since models may read unequal numbers of turns."""
    effects = np.abs([turn["effect"] for turn in explanation["turns"]])
    return (len(effects) - _strongest(effects, MAX_TURNS)).tolist()


class _Turn(NamedTuple):
    title: str
    words: list[str]
    matrix: np.ndarray


class Excerpt:
    """As much of an explanation as a heat map has room for."""

    def __init__(self, explanation: Explanation, ages: list[int]) -> None:
        turns, words = explanation["turns"], explanation["reply_words"]
        chosen = {age: turns[-age] for age in ages if age <= len(turns)} or {1: turns[-1]}
        values = np.vstack([turn["matrix"] for turn in chosen.values()])
        columns = _best_words(words, values.max(0), MAX_REPLY_WORDS)
        self.low, self.high, self.turns = values.min(), values.max(), list[_Turn]()
        self.reply_title, self.reply_words = f"the reply{_share(columns, words)}", [_label(words[n]) for n in columns]
        for age, turn in chosen.items():
            matrix, words = np.array(turn["matrix"]), turn["words"]
            rows = _best_words(words, matrix.max(1), MAX_TURN_WORDS)
            title = f"{turn['role']}, {'last turn' if age == 1 else f'turn {age} from the end'}{_share(rows, words)}"
            self.turns.append(_Turn(title, [_label(words[row]) for row in rows], matrix[np.ix_(rows, columns)]))


class _Column(Excerpt):
    def __init__(self, name: str, explanation: Explanation, ages: list[int], bars: int) -> None:
        super().__init__(explanation, ages)
        self.title = f"{_label(name, 30)}: score {explanation['score']:.3f}"
        self.effects = effect_rows(explanation)
        self.heights = [*(len(turn.words) for turn in self.turns), 1.2 * bars]
        self.width = 3.4 + max(2.6, 1.2 * _CELL_INCHES * len(self.reply_words))
        self.height = 2.4 + 0.35 * len(self.turns) + _CELL_INCHES * sum(self.heights)

    def draw(self, part: SubFigure) -> None:
        part.suptitle(self.title, **_PLAIN | {"fontsize": 12, "fontweight": "bold"})
        *maps, bars = part.subplots(len(self.heights), height_ratios=self.heights, squeeze=False)[:, 0]
        for axes, turn in zip(maps, self.turns, strict=True):
            image = axes.imshow(turn.matrix, "Blues", aspect="auto", vmin=self.low, vmax=self.high)
            axes.set_title(turn.title, loc="left", **_PLAIN)
            axes.set_yticks(range(len(turn.words)), turn.words, **_PLAIN)
            axes.set_xticks([])
        words = self.reply_words
        maps[-1].set_xticks(range(len(words)), words, rotation=55, ha="right", rotation_mode="anchor", **_PLAIN)
        maps[-1].set_xlabel(self.reply_title, **_PLAIN)
        part.colorbar(image, ax=maps, aspect=30, label="match")
        _draw_effects(bars, self.effects)


def _draw_effects(axes: Axes, rows: list[tuple[str, float]]) -> None:
    labels, effects = zip(*rows, strict=True)
    bars = axes.barh(range(len(rows)), effects, color=["tab:blue" if e >= 0 else "tab:orange" for e in effects])
    axes.bar_label(bars, fmt="{:+.3f}", padding=2, **_PLAIN)
    axes.set_yticks(range(len(rows)), labels, **_PLAIN)
    reach = 1.7 * max(0.001, *map(abs, effects))
    axes.set(xlim=(-reach, reach), xticks=[], ylim=(len(rows) - 0.4, -0.6))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_title("what each added to the score", loc="left", **_PLAIN)


def _strongest(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the largest values, in their own order."""
    return np.sort(np.argsort(-values, kind="stable")[:count])


def _best_words(words: list[str], matches: np.ndarray, count: int) -> np.ndarray:
    """Punctuation is the first to go."""
    return _strongest(np.where([any(map(str.isalnum, word)) for word in words], matches, -np.inf), count)


def _share(shown: np.ndarray, words: list[str]) -> str:
    return f" ({len(shown)} of {len(words)} words)" if len(shown) < len(words) else ""


def _label(text: str, width: int = 16) -> str:
    line = " ".join(text.split())
    line = line if len(line) <= width else line[: width - 1] + "…"
    return "".join(c if c.isprintable() or c == "\u200d" else "?" for c in line)  # that one joins emoji
