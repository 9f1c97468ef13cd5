"""Draws accuracy against latency for the README, from the tables of docs/results.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
TUNED = "MiniLM, fine-tuned bi-encoder"
# Each row of the speed table, with the row that gives its accuracy.
SYSTEMS = {
    "arm-ubuntu": "`arm-ubuntu`",
    "arm-minilm": "`arm-minilm`",
    "bi-encoder, 8-bit ONNX": TUNED,
    "bi-encoder, sentence-transformers": TUNED,
}


def first_cell(page: str, row: str) -> list[float]:
    found = re.search(rf"^\| {re.escape(row)} +\|([^|]+)", page, re.MULTILINE)
    assert found, row
    return [float(number) for number in re.findall(r"[\d.]+", found[1])]


if __name__ == "__main__":
    page, figure = (DOCS / "results.md").read_text("utf-8"), Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    for name, accuracy_row in SYSTEMS.items():
        (accuracy, low, high), milliseconds = first_cell(page, accuracy_row), first_cell(page, name)[0]
        colour = "tab:blue" if name.startswith("arm") else "tab:gray"
        axes.errorbar(milliseconds, accuracy, [[accuracy - low], [high - accuracy]], fmt="o", color=colour, capsize=3)
        at, shift = (high, 4) if name.startswith("arm") else (low, -24)
        axes.annotate(
            name.replace(", ", ",\n"),
            (milliseconds, at),
            (0, shift),
            textcoords="offset points",
            ha="center",
            fontsize=9,
        )
    axes.set(xscale="log", xlabel="Median ms to rank 100 new candidates", ylabel="R@1, Ubuntu IRC test (95% interval)")
    axes.margins(0.15, 0.35)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "accuracy-latency.png", dpi=130)
