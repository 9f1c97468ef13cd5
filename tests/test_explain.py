import json
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib.image import imread
from tiny import CHAT, scores, tiny_model

from arm_hf.evaluation.plots import MAX_REPLY_WORDS, MAX_TURN_WORDS, MAX_TURNS, draw_explanations
from arm_hf_cli import main


def heat_maps(figure):
    return [axes for axes in figure.axes if axes.images]


def labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_the_picture_shows_the_models_matrices_and_effects(any_model):
    any_model.add_knowledge({"htop": "the disk is slow"})
    explanation = any_model.explain(CHAT, "try htop")
    figure = draw_explanations([("arm", explanation)])
    for axes, turn in zip(heat_maps(figure), explanation["turns"], strict=True):
        assert np.array_equal(axes.images[0].get_array(), turn["matrix"]) and labels(axes.yaxis) == turn["words"]
    assert labels(heat_maps(figure)[-1].xaxis) == ["try", "htop"]
    (bars,) = (axes for axes in figure.axes if axes.containers)
    effects = [part["effect"] for part in explanation["turns"] + explanation["knowledge"]]
    assert list(bars.containers[0].datavalues) == effects and labels(bars.yaxis)[-1] == "glossary: htop"


def test_long_texts_are_cut_down_and_say_so(model):
    chat = [{"role": ("user", "assistant")[n % 2], "content": f"my disk {n} " * 100} for n in range(12)]
    named = [(name, m.explain(chat, "try htop " * 50)) for name, m in (("a", model), ("b", tiny_model(max_turns=1)))]
    maps = heat_maps(draw_explanations(named))
    assert [axes.images[0].get_array().shape for axes in maps] == [(MAX_TURN_WORDS, MAX_REPLY_WORDS)] * (MAX_TURNS + 1)
    assert f"{MAX_TURN_WORDS} of 300 words" in maps[0].get_title("left")


@pytest.mark.parametrize("conversation", [r"pay $\frac$ <b>\x00", "a\x00\ud83d", []])
def test_users_text_stays_text(model, tmp_path, conversation):
    model.add_knowledge({r"$\frac$": "money"})
    figure = draw_explanations([(r"$\oops$", model.explain(conversation, r"$\frac$"))])
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(tmp_path / "picture.svg")
    drawn = (tmp_path / "picture.svg").read_text("utf-8")
    assert r">glossary: $\frac$<" in drawn and r">$\oops$: score" in drawn and "<b>" not in drawn


def test_the_command_draws_two_models_side_by_side(model, model_folder, tmp_path, capsys):
    tiny_model("gru").save_pretrained(tmp_path / "paper")
    (tmp_path / "chat.json").write_text(json.dumps(CHAT))
    files = ["--model", model_folder, "--beside", tmp_path / "paper", "--output", tmp_path / "why.PNG"]
    assert main(["explain", str(tmp_path / "chat.json"), "try htop", *map(str, files)]) == 0
    printed = capsys.readouterr().out
    assert f"score {model.rank(CHAT, ['try htop'])[0]['score']:.3f}" in printed and "paper: score" in printed
    halves = np.array_split(imread(tmp_path / "why.PNG"), 2, axis=1)
    assert all(half.min() < 0.5 for half in halves)


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    for name in ("arm_hf_cli.explain", "arm_hf.evaluation.plots"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    assert main(["explain", "chat.json", "try htop"]) == 1
    assert "arm-hf[plot]" in capsys.readouterr().err


def test_an_effect_is_the_score_minus_the_score_without(any_model):
    entries, reply = {"htop": "the disk is slow", "disk": "run fsck", "old one": "help", "old": "thanks"}, "try htop"
    any_model.add_knowledge(entries)
    found = any_model.explain(CHAT, reply)
    (full,) = scores(any_model, CHAT, [reply])
    assert [entry["keyword"] for entry in found["knowledge"]] == ["htop", "disk", "old one"]
    for turn, rest in ((0, CHAT[1:]), (2, CHAT[:2])):
        assert found["turns"][turn]["effect"] == pytest.approx(full - scores(any_model, rest, [reply])[0], abs=1e-5)
    for entry in found["knowledge"]:
        any_model.add_knowledge(entries | {entry["keyword"]: None})
        assert entry["effect"] == pytest.approx(full - scores(any_model, CHAT, [reply])[0], abs=1e-5)


def test_explaining_describes_each_keyword_once_and_encodes_only_its_text_again(model):
    model.add_knowledge({f"k{n}": f"the disk {n}" for n in range(60)})
    chat = [
        {"role": ("user", "assistant")[t % 2], "content": " ".join(f"k{6 * t + n}" for n in range(6))}
        for t in range(10)
    ]
    engine, texts = model.engine(), []
    represent = engine._represent
    engine._represent = lambda tokens, knowledge: texts.append(len(tokens.lengths)) or represent(tokens, knowledge)
    assert len(model.explain(chat, "help")["knowledge"]) == 60
    assert sum(texts) == 11 + 60 + 60
