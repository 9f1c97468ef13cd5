"""What to fix: the replies that are missed, what is suggested in their place, and each wrong turn."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from arm_hf.data.spreadsheet import csv_bytes
from arm_hf.evaluation.examples import Example
from arm_hf.evaluation.metrics import rank_of, share_interval
from arm_runtime.storage import staged

ERROR_COLUMNS = ("score", "last_message", "sent", "suggested", "sent_id", "suggested_id", "rank_of_sent", "earlier")


class Outcome(NamedTuple):
    example: Example
    sent: str
    suggested: str
    score: float  # of the suggested reply
    rank: int  # of the sent one


def outcomes_of(scores: Sequence[np.ndarray], examples: Sequence[Example]) -> Iterator[Outcome]:
    """For each example that has a right reply. In a tie, the wrong reply counts as the suggested one."""
    for row, example in zip(scores, examples, strict=True):
        if example.right:
            rank, sent, others = int(rank_of(row, example.right)), max(example.right, key=row.__getitem__), row.copy()
            others[example.right] = -np.inf
            top = sent if rank == 1 else int(others.argmax())
            yield Outcome(example, example.candidates[sent], example.candidates[top], float(row[top]), rank)


def diagnose(outcomes: Sequence[Outcome], ids: Mapping[str, Any]) -> dict[str, Any]:
    """Each reply that was sent or suggested, and each confused pair, with the most errors first. `ids` is by text."""
    sent, suggested = Counter(o.sent for o in outcomes), Counter(o.suggested for o in outcomes)
    right = Counter(o.sent for o in outcomes if o.rank == 1)
    pairs = Counter((o.sent, o.suggested) for o in outcomes if o.rank > 1)

    def named(text: str) -> dict[str, Any]:
        return {"id": ids.get(text), "text": text}

    return {
        "replies": [
            {
                **named(text),
                "sent": sent[text],
                "accuracy": right[text] / sent[text] if sent[text] else None,
                "interval": share_interval(right[text], sent[text]) if sent[text] else None,
                "suggested_wrongly": suggested[text] - right[text],
            }
            for text in sorted(sent | suggested, key=lambda text: (right[text] - sent[text], -suggested[text]))
        ],
        "confusions": [
            {"sent": named(one), "suggested": named(other), "count": count, "share": count / sent[one]}
            for (one, other), count in pairs.most_common()
        ],
    }


def check_errors_file(path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise ValueError(f"{path}: the errors are written as CSV, so the name must end in .csv")
    if path.exists() and not _ours(path):
        raise ValueError(f"{path}: exists, and is not a list of errors; name another file")


def write_errors(path: Path, outcomes: Sequence[Outcome], ids: Mapping[str, Any]) -> None:
    """The surest come first: they are the likeliest to be faults of the list or the log. Only its owner may read it."""
    rows = []
    for example, sent, suggested, score, rank in sorted(outcomes, key=lambda outcome: -outcome.score):
        if rank > 1:
            last = "".join(message["content"] for message in example.messages[-1:])
            earlier = "\n".join(f"{message['role']}: {message['content']}" for message in example.messages[-10:-1])
            rows.append([round(score, 3), last, sent, suggested, ids.get(sent), ids.get(suggested), rank, earlier])
    with staged(path.parent, private=[path.name]) as stage:
        (stage / path.name).write_bytes(csv_bytes(ERROR_COLUMNS, rows))


def _ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(1000) in (b"", csv_bytes(ERROR_COLUMNS, []))
