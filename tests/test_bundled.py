"""What the trained arm-ubuntu must be able to do."""

import json
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from tiny import scores

import arm_hf
from arm_hf.evaluation.figures import recorded
from arm_runtime.checkpoint_format import BUNDLED

ROOT = Path(__file__).parents[1]
FILLER = "We spent the holiday by the sea, and my sister sends her regards to you and the family. " * 23
ANSWERS = {
    "My wireless card finds no networks.": "which wifi chipset is it? check with iwconfig",
    "There is no sound from my speakers.": "open alsamixer and unmute the master channel",
    "Grub fails when I boot.": "reinstall grub from a live cd",
}


@pytest.fixture
def bundled():
    return arm_hf.load()


def test_fits_in_20_mb():
    assert sum(path.stat().st_size for path in BUNDLED.iterdir()) <= 20_000_000


def test_its_glossary_is_the_model_written_one(bundled):
    lines = (ROOT / "scripts/data/ubuntu_glossary.jsonl").read_text("utf-8").splitlines()
    assert bundled.glossary.entries == {row["keyword"]: row["description"] for row in map(json.loads, lines)}


@pytest.mark.parametrize("layout", ["{} " + FILLER, FILLER + "{}"], ids=["start", "end"])
def test_finds_a_question_at_either_end_of_an_email(bundled, layout):
    replies = list(ANSWERS.values())
    assert [bundled.rank(layout.format(question), replies)[0]["text"] for question in ANSWERS] == replies


def test_tells_long_replies_apart_by_their_last_sentence(bundled):
    replies = [FILLER + answer for answer in ANSWERS.values()]
    assert [bundled.rank(question, replies)[0]["corpus_id"] for question in ANSWERS] == [0, 1, 2]


def test_an_entry_lifts_its_tool_for_the_right_question_only(bundled):
    questions, reply = ["my disk is damaged, what can fix it?", "how do I change my wallpaper?"], ["try frobnitz"]
    before = [scores(bundled, question, reply)[0] for question in questions]
    bundled.add_knowledge({"frobnitz": "Repairs damaged disks."})
    after = [scores(bundled, question, reply)[0] for question in questions]
    assert after[0] > 2 * before[0]
    assert after[1] < before[1]


def test_an_entry_for_an_ordinary_word_disturbs_nothing(bundled):
    question = "how to install the task manager"
    replies = [
        "sudo apt-get install gnome-system-monitor",
        "use cp to copy files and chmod to set attributes",
        *ANSWERS.values(),
    ]
    before = scores(bundled, question, replies)
    bundled.add_knowledge({"install": "Copy files and set attributes."})
    assert scores(bundled, question, replies) == pytest.approx(before, abs=0.05)
    assert bundled.rank(question, replies)[0]["corpus_id"] == 0


@pytest.mark.parametrize("name", ["arm-ubuntu", "arm-minilm"])
def test_a_cards_metadata_agrees_with_the_results(name):
    (row,) = (row for row in recorded()["ubuntu-main"] if row["System"] == f"`{name}`")
    results = ModelCard.load(ROOT / "model_cards" / f"{name}.md").data.eval_results
    assert [r.metric_value for r in results] == [float(row[metric].split()[0]) for metric in ("R@1", "R@10", "MRR")]


def test_carries_its_card(bundled):
    assert bundled.card == (ROOT / "model_cards/arm-ubuntu.md").read_text("utf-8")
