"""What the bundled models must be able to do."""

import json
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from tiny import scores

import arm_hf
from arm_hf.evaluation.figures import recorded
from arm_runtime.checkpoint_format import MODELS

ROOT = Path(__file__).parents[1]
FILLER = "We spent the holiday by the sea, and my sister sends her regards to you and the family. " * 23
ANSWERS = {
    "My wireless card finds no networks.": "which wifi chipset is it? check with iwconfig",
    "There is no sound from my speakers.": "open alsamixer and unmute the master channel",
    "Grub fails when I boot.": "reinstall grub from a live cd",
}


@pytest.fixture(params=["arm-base", "arm-ubuntu"])
def name(request):
    return request.param


@pytest.fixture
def bundled(name):
    return arm_hf.load(name)


@pytest.fixture(scope="module")
def base():
    return arm_hf.load()


def best(model, texts, replies):
    messages = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]
    return model.rank(messages, replies)[0]["corpus_id"]


def test_fits_in_20_mb(name):
    assert sum(path.stat().st_size for path in (MODELS / name).iterdir()) <= 20_000_000


def test_the_default_is_arm_base_without_a_glossary(base):
    assert base.fingerprint() == arm_hf.load("arm-base").fingerprint()
    assert not base.glossary.entries


def test_arm_ubuntus_glossary_is_the_model_written_one():
    bundled = arm_hf.load("arm-ubuntu")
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


def test_carries_its_card(bundled, name):
    assert bundled.card == (ROOT / "model_cards" / f"{name}.md").read_text("utf-8")


HOTEL = [
    "The pool is open until ten every evening.",
    "Towels for the pool are at the spa.",
    "Parking costs five euros.",
]


@pytest.mark.parametrize(
    "layout",
    [
        "Lovely, ta. And while we're at it, {}",
        "{}\n\nWith thanks,\nIda Lund\nSwimming coach, Lund Pools AB\n+46 8 123 456",
        "{}\n\n-------- Earlier mail --------\nFrom: Reception\n" + HOTEL[0] + "\nwhen is the pool open?",
        "{} 🙏🙏",
    ],
    ids=["new topic", "signature", "quoted thread", "emoji"],
)
def test_answers_the_new_question_whatever_surrounds_it(base, layout):
    chat = ["when is the pool open?", HOTEL[0], layout.format("how much is it to park my car?")]
    assert best(base, chat, [HOTEL[0], HOTEL[1] + " 🎉", HOTEL[2]]) == 2


@pytest.mark.parametrize(("answer", "right"), [("yes please", 0), ("sure thing", 0), ("no", 1), ("hm, better not", 1)])
def test_tells_yes_from_no(base, answer, right):
    chat = ["is the sauna free at six?", "It is. Shall I reserve it for you?", answer]
    assert best(base, chat, ["The sauna is reserved for you.", "All right, nothing is reserved."]) == right


@pytest.mark.parametrize("verbs", [("heat", "cool"), ("cool", "heat")])
def test_follows_a_negation(base, verbs):
    asked = "I do not want to {} the room, I need to {} it".format(*verbs)
    assert best(base, [asked], [f"Press the dial to {verb} the room." for verb in verbs]) == 1


def test_an_echo_loses(base):
    assert best(base, ["how much is it to park my car here?"], ["so how much is it to park my car?", HOTEL[2]]) == 1


@pytest.mark.parametrize(
    ("asked", "unrelated"),
    [
        ("Где находится бассейн", "Завтрак подают до десяти."),
        ("游泳池在哪里", "早餐供应到十点。"),
        ("สระว่ายน้ำอยู่ที่ไหน", "อาหารเช้าถึงสิบโมง"),
    ],
)
def test_a_shared_script_is_no_match(base, asked, unrelated):
    assert base.rank(asked, [unrelated])[0]["score"] < 0.3
