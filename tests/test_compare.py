import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import t
from tiny import tiny_model

from arm_hf.evaluation.significance import System, compare, comparison_markdown, versus
from arm_hf_cli import main


def system(name, ranks):
    return System(name, ranks, 2_000, 1_000, 1.25)


def test_each_metric_is_tested_against_its_own_best_rival():
    first, sharp, safe = system("a", [1, 1, 1, 2, 30]), system("b", [1, 1, 20, 20, 20]), system("c", [3] * 5)
    tests = versus(first, [sharp, safe])
    assert [test["against"] for test in tests.values()] == ["b", "c", "c", "b"]
    assert tests["r@10"]["difference"] == pytest.approx(-0.2)
    gaps = 1 / np.array(first.ranks) - 1 / np.array(sharp.ranks)
    assert tests["mrr"]["p"] == pytest.approx(2 * t.sf(gaps.mean() / gaps.std(ddof=1) * 5**0.5, 4))


@pytest.mark.parametrize(("own", "other", "p"), [([1, 7], [1, 7], 1), ([1], [9], 1), ([1] * 9, [9] * 9, 0)])
def test_gaps_without_variance(own, other, p):
    assert versus(system("a", own), [system("b", other)])["r@1"]["p"] == p


@given(st.lists(st.integers(1, 100), min_size=1, max_size=30))
def test_metrics_are_ordered(ranks):
    first, fifth, tenth, reciprocal = (system("a", ranks).values(metric) for metric in ("r@1", "r@5", "r@10", "mrr"))
    assert (first <= fifth).all() and (fifth <= tenth).all() and (first <= reciprocal).all()


def test_markdown_keeps_names_as_text():
    text = comparison_markdown(compare([system("a|<b>", [1, 1, 1, 2] * 20), system("c", [1, 9, 9, 9] * 20)]))
    rows = [[cell.strip() for cell in line.split(" | ")] for line in text.splitlines()]
    assert rows[2][0] == r"| a\|\<b>" and rows[2][1].startswith("0.750 [0.6") and rows[2][5:7] == ["2,000", "1,000"]
    assert rows[-4][1] == "c" and rows[-4][2].startswith("+0.500 [+0.")
    assert [row[-1].strip(" |") for row in rows[-4:]] == ["yes", "yes", "no", "yes"]


def test_the_command_agrees_with_evaluate(model_folder, chats_file, tmp_path, capsys):
    other = tiny_model("gru")
    other.save_pretrained(tmp_path)
    assert main(["compare", str(chats_file), str(model_folder), str(tmp_path), "--json"]) == 0
    comparison = json.loads(capsys.readouterr().out)
    assert main(["evaluate", str(chats_file), "--model", str(tmp_path), "--json"]) == 0
    evaluated, (first, second) = json.loads(capsys.readouterr().out), comparison["models"]
    assert (comparison["examples"], second["mrr"]) == (evaluated["examples"], pytest.approx(evaluated["mrr"]))
    assert comparison["tests"]["mrr"]["difference"] == pytest.approx(first["mrr"] - second["mrr"])
    assert second["parameters"] - second["parameters_without_embeddings"] == other.encoder.table.weight.numel()
    assert second["intervals"]["mrr"][0] < second["mrr"] < second["intervals"]["mrr"][1]


def test_one_model_gets_no_test_and_a_missing_one_an_error(model_folder, chats_file, tmp_path, capsys):
    assert main(["compare", str(chats_file), str(model_folder)]) == 0
    assert "t-test" not in capsys.readouterr().out
    assert main(["compare", str(chats_file), str(model_folder), str(tmp_path / "typo")]) == 1
    assert "typo: no such folder" in capsys.readouterr().err
