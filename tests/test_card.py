import re
from importlib.metadata import version

import pytest
from huggingface_hub import ModelCard
from tiny import REPLIES

import arm_hf
from arm_hf.training.card import Facts, model_card
from arm_hf.training.run import Options, train


@pytest.fixture(scope="module")
def run(model_folder, chats_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("carded")
    options = Options(str(chats_file), str(folder), model_name_or_path=str(model_folder))
    return folder, *train(options, ["--max_steps", "2"])


def test_the_card_holds_the_runs_measurements(run):
    folder, model, measured = run
    card = ModelCard.load(folder / "README.md")
    results = {result.metric_name: result.metric_value for result in card.data.eval_results}
    assert results == pytest.approx({key.upper(): measured[key] for key in ("r@1", "r@5", "r@10", "mrr")}, abs=1e-4)
    for fact in (f"{measured['mrr']:.3f}", f"{model.num_parameters():,}", f"among {measured['candidates']} candidates"):
        assert fact in card.text
    assert f"torch {version('torch')}" in card.text
    assert arm_hf.load(folder).card == model.card


def test_the_card_names_no_file_and_quotes_no_data(run, model_folder, chats_file):
    folder, model, _ = run
    assert not [text for text in (folder.name, model_folder.name, chats_file.name, *REPLIES) if text in model.card]


def test_the_usage_example_runs(run, monkeypatch, capsys):
    folder, model, _ = run
    monkeypatch.chdir(folder)
    exec(re.search(r"```python\n(.*?)```", model.card, re.DOTALL)[1], {})
    assert re.fullmatch(r"([01]\.\d{3}  \w.+\n){2}", capsys.readouterr().out)


def test_a_resumed_run_does_not_claim_its_whole_time(run):
    _, model, measured = run
    assert re.search(r"last resumed +\| 10 min", model_card(model, Facts("arm", 9, 1.5, 600.0, True), measured))
