"""`where`, `prefix`, `min_score` and `diverse`."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import call, serving
from tiny import CHAT, REPLIES, tiny_model
from transformers import pipeline

from arm_hf_cli import main
from arm_runtime.server.service import Service

MODEL = tiny_model(shortlist=10, calibration_candidates=8)
MANY = [
    {"text": f"{REPLIES[n % 8]} {n}", "team": "abc"[n % 3], "tags": [n % 5, "all"], "live": n % 2 == 0}
    for n in range(600)
]
CHOICES = {"list": MANY[:40], "small": MODEL.index(MANY[:40]), "large": MODEL.index(MANY)}
ALL = {name: MODEL.rank(CHAT, replies) for name, replies in CHOICES.items()}


def about(hits):
    return [{**hit, "score": pytest.approx(hit["score"], abs=1e-5)} for hit in hits]


@given(
    st.sampled_from(list(CHOICES)),
    st.lists(st.sampled_from("abcd"), max_size=2),
    st.sampled_from([0, "1", "all"]),
    st.sampled_from(["", "re", "RESET  the ", "try htop 6", "try htop 6 ", "none"]),
    st.sampled_from([None, 3]),
)
def test_filters_choose_rows_and_change_no_score(name, teams, tag, prefix, top_k):
    typed = " ".join(prefix.lower().split()) + " " * prefix.endswith(" ")
    expected = {
        hit["corpus_id"]: hit
        for hit in ALL[name]
        if hit["team"] in teams and str(tag) in map(str, hit["tags"]) and f"{hit['text']} ".startswith(typed)
    }
    hits = MODEL.rank(CHAT, CHOICES[name], top_k, where={"team": teams, "tags": tag}, prefix=prefix)
    assert len(hits) == len(list(expected)[:top_k])
    assert hits == about(expected[hit["corpus_id"]] for hit in hits)


def test_a_filter_comes_before_the_shortlist():
    worst = ALL["large"][-1]
    assert MODEL.rank(CHAT, CHOICES["large"], 1, where={"text": worst["text"]})[0]["text"] == worst["text"]
    assert MODEL.rank(CHAT, CHOICES["large"], 1, where={"absent": "a"}) == []


def test_min_score_drops_the_lower_hits():
    assert MODEL.rank(CHAT, CHOICES["small"], min_score=ALL["small"][4]["score"]) == ALL["small"][:5]


def test_near_copies_move_down_but_numbers_and_negations_differ():
    copies = ["we will refund you within 5 days", "We will refund you within 5 days!", "We'll refund you within 5 days"]
    others = ["we will refund you within 7 days", "we will not refund you within 5 days", "try htop"]
    plain, hits = MODEL.rank(CHAT, copies + others), MODEL.rank(CHAT, copies + others, diverse=True)
    moved = [hit for hit in plain if hit["text"] in copies][1:]
    assert hits == [hit for hit in plain if hit not in moved] + moved
    assert MODEL.rank(CHAT, copies + others, 5, diverse=True) == hits[:5]


@pytest.mark.parametrize(
    "option",
    [
        {"where": "team"},
        {"where": {"team": {"is": "a"}}},
        {"where": {"team": list(range(10_001))}},
        {"prefix": 3},
        {"prefix": "a" * 10_001},
        {"min_score": 50},
        {"min_score": float("nan")},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        MODEL.rank(CHAT, REPLIES, **option)


def test_every_interface_takes_the_options(tmp_path, capsys):
    options = {"where": {"team": ["a", "b"], "live": True}, "prefix": "re", "min_score": 0.001, "diverse": True}
    expected = about(MODEL.rank(CHAT, MANY[:40], **options))
    assert 0 < len(expected) < 10
    assert pipeline("response-ranking", MODEL)(CHAT, candidates=MANY[:40], **options) == expected
    assert MODEL.rank_batch([CHAT], [MANY[:40]], **options) == [expected]
    with serving(Service(MODEL, {})) as port:
        assert call(port, {"messages": CHAT, "candidates": MANY[:40], **options})[1]["results"] == expected
    MODEL.save_pretrained(tmp_path / "model")
    (chat := tmp_path / "chat.json").write_text(json.dumps(CHAT))
    (replies := tmp_path / "replies.json").write_text(json.dumps(MANY[:40]))
    flags = shlex.split(
        "--where team=a --where Team=b --where live=true --prefix re --min-score 0.001 --diverse --json"
    )
    capsys.readouterr()
    assert main(["rank", str(chat), str(replies), "--model", str(tmp_path / "model"), *flags]) == 0
    assert json.loads(capsys.readouterr().out) == expected


def test_a_requests_examples_count_and_are_not_echoed(encoders):
    candidates = [{"text": "five", "examples": ["money"]}, {"text": "nine", "examples": ["parcel"]}]
    with serving(Service(MODEL, {})) as port:
        for question, text in (("cash", "five"), ("delivery", "nine")):
            top = call(port, {"messages": question, "candidates": candidates})[1]["results"][0]
            assert top["text"] == text and "examples" not in top
        assert call(port, {"messages": "hi", "candidates": [{"text": "one", "examples": ["a"] * 1001}]})[0] == 413
