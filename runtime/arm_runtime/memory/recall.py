"""Brings a model's examples and a bank's to bear on a set of replies."""

import math
from collections.abc import Sequence

import numpy as np

from arm_runtime.bank.reply import Reply
from arm_runtime.memory.blend import Blend, Evidence, sigmoid
from arm_runtime.memory.features import Features
from arm_runtime.memory.regression import Table, regress
from arm_runtime.memory.trained import Links, Memory
from arm_runtime.text.conversation import Turn

_FAVOURED, _MOST_FAVOURED, _MOST_SHOWN = 0.02, 24, 5


class Recall:
    def __init__(self, features: Features, memory: Memory | None, links: Links, own: Table, as_whole: bool) -> None:
        """`own` is labelled by row. Unless the replies are taken `as_whole`, none affects another's score."""
        self._features, self._links, self._as_whole = features, links, as_whole
        self._tables = [memory.table if memory else Table.empty(), own]
        self._labels, self._blend = (len(memory.keys), memory.blend) if memory else (0, Blend())
        self._practised = memory.practised.copy() if memory else np.zeros(0, bool)  # by label
        if as_whole:
            self._practised[links.labels[(links.labels >= 0) & ~links.practised]] = False
        self._unknown = memory.unknown if memory else None
        self._taught = links.labels >= 0
        self._taught[own.labels] = True
        self._untaught = float(1 - self._taught.mean()) if as_whole else 0.0
        # The more examples there are, the likelier it is that one of them resembles a stranger's conversation.
        self._doubt = self._untaught * min(1.1, 0.55 + math.log10(sum(map(len, self._tables))) / 5)

    @classmethod
    def of_list(cls, memory: Memory | None, replies: Sequence[Reply]) -> Recall | None:
        """None where the memory knows none of the replies."""
        if memory is None or (links := memory.link(replies, as_whole=False)).labels.max(initial=-1) < 0:
            return None
        return cls(memory.features, memory, links, Table.empty(), as_whole=False)

    def evidence(self, turns: Sequence[Turn]) -> Evidence:
        found, links = regress(self._features.query(turns), self._tables), self._links.labels
        labels, rows = (table.labels[near] for table, near in zip(self._tables, found.rows, strict=True))
        outputs = np.bincount(labels, found.weights[0], self._labels + 1)[links] + np.bincount(
            rows, found.weights[1], len(links)
        )
        # The rivals include trained replies that aren't offered: a conversation of theirs fits nothing here.
        labels = np.concatenate([labels, np.where(links[rows] < 0, self._labels + rows, links[rows])])
        labels, places = np.unique(labels, return_inverse=True)
        rivals = np.bincount(places, np.concatenate(found.weights))
        second, best = np.sort(np.append(rivals, 0))[-2:].tolist()
        practised = (label := labels[rivals.argmax()]) < self._labels and bool(self._practised[label])
        if label == self._unknown:  # the examples favour no reply, and the model decides
            outputs[:] = 0
        return Evidence(outputs, best, second, found.familiarity, found.is_chat, practised)

    def contributions(self, turns: Sequence[Turn], row: int) -> list[tuple[int | None, float]]:
        """The examples that speak most for one reply: each one's number in the bank, if it is there, and its weight."""
        (trained, own), found = self._tables, regress(self._features.query(turns), self._tables)
        of_model, of_bank = trained.labels[found.rows[0]] == self._links.labels[row], own.labels[found.rows[1]] == row
        pairs: list[tuple[int | None, float]] = [(None, weight) for weight in found.weights[0][of_model].tolist()]
        pairs += zip(found.rows[1][of_bank].tolist(), found.weights[1][of_bank].tolist(), strict=True)
        return sorted((pair for pair in pairs if pair[1] > 0), key=lambda pair: -pair[1])[:_MOST_SHOWN]

    @staticmethod
    def favoured(evidence: Evidence, allowed: np.ndarray | None) -> np.ndarray:
        """The rows that a shortlist must hold, whatever their wording."""
        rows = np.flatnonzero(evidence.outputs > _FAVOURED)
        rows = rows if allowed is None else rows[allowed[rows]]
        return rows[np.argsort(-evidence.outputs[rows], kind="stable")[:_MOST_FAVOURED]]

    def odds(self, evidence: Evidence, rows: np.ndarray | None, odds: np.ndarray, alone: np.ndarray) -> np.ndarray:
        """The log-odds of `rows`, from the model's: as calibrated in training, and `alone` for this many replies."""
        some = slice(None) if rows is None else rows
        outputs, taught, practised = evidence.outputs[some], self._taught[some], self._links.practised[some]
        chances = self._blend.chances(outputs, odds, evidence, self._doubt)
        if self._untaught or not evidence.best_is_practised:
            claimed = Blend().chances(np.array(evidence.best), np.array(0), evidence, self._doubt)
        if not evidence.best_is_practised:  # the model prefers what it knows, so it speaks only where that claim fails
            chances = chances * (1 - claimed)
        if not practised.all():
            chances = np.where(practised, chances, Blend().chances(outputs, odds, evidence, self._doubt))
        if self._untaught:
            rest = (1 - claimed) * sigmoid(alone)
            chances = np.where(taught, chances + (1 - chances) * rest * self._untaught, rest)
        chances = chances.clip(1e-300, 1 - 1e-15)
        blended = np.log(chances) - np.log1p(-chances)
        return blended if self._as_whole else np.where(taught, blended, alone)
