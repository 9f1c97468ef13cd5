"""The paper's Figure 4, drawn from `model.explain`. Users' text is never read as mathematics or TeX."""

from collections.abc import Sequence
from typing import Any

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
    effects = [abs(turn["effect"]) for turn in named[0][1]["turns"]]
    ages = (
        len(effects) - _strongest(np.array(effects), MAX_TURNS)
    ).tolist()  # models may read unequal numbers of turns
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


class _Column:
    def __init__(self, name: str, explanation: Explanation, ages: list[int], bars: int) -> None:
        turns = explanation["turns"]
        self.title = f"{_label(name, 30)}: score {explanation['score']:.3f}"
        self.turns = [(age, turns[-age]) for age in ages if age <= len(turns)] or [(1, turns[-1])]
        self.matrices = [np.array(turn["matrix"]) for _, turn in self.turns]
        self.rows = [_best_words(t["words"], np.max(t["matrix"], 1), MAX_TURN_WORDS) for _, t in self.turns]
        self.reply_words = explanation["reply_words"]
        self.columns = _best_words(self.reply_words, np.vstack(self.matrices).max(0), MAX_REPLY_WORDS)
        self.effects = effect_rows(explanation)
        self.heights = [*map(len, self.rows), 1.2 * bars]
        self.width = 3.4 + max(2.6, 1.2 * _CELL_INCHES * len(self.columns))
        self.height = 2.4 + 0.35 * len(self.turns) + _CELL_INCHES * sum(self.heights)

    def draw(self, part: SubFigure) -> None:
        part.suptitle(self.title, **_PLAIN | {"fontsize": 12, "fontweight": "bold"})
        *maps, bars = part.subplots(len(self.heights), height_ratios=self.heights, squeeze=False)[:, 0]
        values = np.vstack(self.matrices)
        for axes, (age, turn), matrix, rows in zip(maps, self.turns, self.matrices, self.rows, strict=True):
            shown = matrix[np.ix_(rows, self.columns)]
            image = axes.imshow(shown, "Blues", aspect="auto", vmin=values.min(), vmax=values.max())
            when = "last turn" if age == 1 else f"turn {age} from the end"
            axes.set_title(f"{turn['role']}, {when}{_share(rows, turn['words'])}", loc="left", **_PLAIN)
            axes.set_yticks(range(len(rows)), [_label(turn["words"][row]) for row in rows], **_PLAIN)
            axes.set_xticks([])
        words = [_label(self.reply_words[column]) for column in self.columns]
        maps[-1].set_xticks(range(len(words)), words, rotation=55, ha="right", rotation_mode="anchor", **_PLAIN)
        maps[-1].set_xlabel(f"the reply{_share(self.columns, self.reply_words)}", **_PLAIN)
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
    return "".join(character if character.isprintable() else "?" for character in line)
