"""A bank's titles and examples."""

import copy
import json
import pickle
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from stand_in_hub import stand_in_hub
from tiny import CHAT, REPLIES, scores, tiny_model

import arm_hf
import arm_runtime
from arm_hf_cli import main
from arm_runtime.memory import regression, sentences

pytestmark = pytest.mark.usefixtures("encoders")

FAQ = [
    {"id": "refund", "text": "We will do so.", "examples": ["where is my money", "i want a refund"], "tags": ["pay"]},
    {"id": "parcel", "text": "On its way.", "examples": ["where is my parcel", CHAT]},
    {"id": 7, "text": "Use the link.", "title": "Password"},
]
SECRET = "my zebra needs a login"


def best(model, conversation, bank, **options):
    return model.rank(conversation, bank, 1, **options)[0]


def saved(bank, folder):
    bank.save(folder)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_examples_and_titles_make_a_bot_in_both_engines(model_folder):
    found = []
    for model in (arm_hf.load(model_folder), arm_runtime.load(model_folder)):
        bank = model.index(FAQ)
        hits = [best(model, question, bank) for question in ("cash", "delivery", "account", CHAT)]
        assert [hit["id"] for hit in hits] == ["refund", "parcel", 7, "parcel"]
        assert all(hit["score"] > 0.5 and "examples" not in hit for hit in hits)
        assert best(model, "qzxj", bank)["score"] < 0.3
        assert list(bank) == FAQ
        found.append([hit["score"] for hit in hits])
    assert found[0] == pytest.approx(found[1], abs=1e-4)


def test_a_plain_list_uses_no_examples_and_fetches_nothing(model, monkeypatch):
    monkeypatch.setattr(sentences, "_download", None)
    with pytest.warns(UserWarning, match="model.index"):
        hits = model.rank(CHAT, FAQ)
    assert not any("examples" in hit for hit in hits)
    assert sorted(hit["score"] for hit in hits) == sorted(scores(model, CHAT, model.index(r["text"] for r in FAQ)))


@pytest.mark.parametrize("conversation", [SECRET, [*CHAT[:2], {"role": "user", "content": SECRET}]])
def test_forgetting_undoes_learning_to_the_byte(model, tmp_path, conversation):
    bank = model.index(FAQ)
    before, files = scores(model, conversation, bank), saved(bank, tmp_path / "bank")
    bank.learn(conversation, "refund")
    assert best(model, conversation, bank)["id"] == "refund" and b"zebra" in pickle.dumps(bank)
    assert saved(bank, tmp_path / "bank") != files
    assert bank.forget(conversation) == 1 and bank.forget(conversation) == 0
    assert b"zebra" not in pickle.dumps(bank) and saved(bank, tmp_path / "bank") == files
    assert scores(model, conversation, bank) == before


def test_forgetting_a_transcript_erases_what_was_learned_along_it(model):
    bank = model.index(REPLIES)
    bank.learn_all([(CHAT[:1], "try htop"), (CHAT, REPLIES[0]), ("another", "try htop")])
    assert bank.forget([*CHAT, {"role": "agent", "content": "bye"}]) == 2 and bank.forget("another") == 1
    assert scores(model, CHAT, bank) == scores(model, CHAT, model.index(REPLIES))


def test_learning_one_by_one_equals_indexing_and_leaves_copies_alone(model):
    bank = model.index([{**reply, "examples": []} for reply in FAQ])
    for reply in FAQ[:2]:
        for example in reply["examples"]:
            twin = copy.copy(bank)
            bank.learn(example, reply["id"])
            twin.learn(SECRET, "7")
    assert list(bank) == FAQ
    assert scores(model, "cash back", bank) == pytest.approx(scores(model, "cash back", model.index(FAQ)), abs=1e-6)


def test_one_example_wins_its_question_and_leaves_others_alone(model):
    replies = [f"{FAQ[number % 3]['text']} we will within five days {number}" for number in range(600)]
    model.config.shortlist = 10
    bank = model.index(replies)
    last, usual = model.rank("where is my money", bank)[-1], scores(model, "wifi", bank)
    bank.learn("where is my money", last["text"])
    assert best(model, "where is my cash", bank)["text"] == last["text"]
    assert scores(model, "wifi", bank) == pytest.approx(usual, abs=0.02)


def test_an_update_changes_only_the_given_fields(model):
    bank = model.index(FAQ)
    bank.learn("hours", "refund")
    bank.update([{"id": "refund", "text": "Within five days."}, {"id": "7", "title": "Delivery"}])
    assert bank[0] == {**FAQ[0], "text": "Within five days.", "examples": [*FAQ[0]["examples"], "hours"]}
    assert scores(model, "open", bank) == pytest.approx(scores(model, "open", model.index(list(bank))), abs=1e-6)
    bank.update([{"id": "refund", "examples": ["login"]}])
    bank.update([bank[0]])
    assert bank[0]["examples"] == ["hours", "login"]
    bank.remove(ids=["refund"])
    assert best(model, CHAT, bank)["id"] == "parcel" and b"hours" not in pickle.dumps(bank._contents.lessons.items)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda bank: bank.learn("hi", "absent"), "no reply with the id or text 'absent'"),
        (lambda bank: bank.learn_all([("hi", 7), (" ", 7)]), "must hold a message"),
        (lambda bank: bank.learn("x" * 1_000_001, 7), "limit of 1,000,000"),
        (lambda bank: bank.learn_all([("hi", 7)] * 6), "11 examples and titles are above the limit of 10"),
        (lambda bank: bank.update([{"id": 7, "text": "new"}, {"id": "absent"}]), "use add"),
        (lambda bank: bank.update([{"id": 7, "text": None}]), "'text'"),
        (lambda bank: bank.update(["text"]), "'id'"),
        (lambda bank: bank.add([{"id": "7", "text": "again"}]), "replies 2 and 3 have the same id"),
        (lambda bank: bank.add([{"text": "a", "examples": 3}]), "reply 3: 'examples' must be a list"),
        (lambda bank: bank.add([{"text": "a", "examples": ["b", [{"role": "x"}]]}]), "reply 3, example 1: message 1"),
    ],
)
def test_a_refused_change_changes_nothing(model, monkeypatch, change, cause):
    monkeypatch.setattr(regression, "MAX_EXAMPLES", 10)
    bank = model.index(FAQ)
    with pytest.raises(ValueError, match=cause):
        change(bank)
    assert list(bank) == FAQ


def test_ranks_while_other_threads_teach(model):
    bank = model.index(FAQ)

    def work(number):
        bank.learn(f"hours {number}", "parcel")
        bank.update([{"id": "refund", "text": f"wording {number}"}])
        return best(model, "money", bank)["id"], number % 2 and bank.forget(f"hours {number}")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(24))) == [("refund", number % 2) for number in range(24)]
    assert len(bank[1]["examples"]) == 2 + 12


def test_examples_survive_saving_pickling_and_other_weights(model, tmp_path):
    bank = model.index([*FAQ, "plain"])
    bank.learn("hours", "plain")
    bank.save(tmp_path)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
    for again in (model.load_bank(tmp_path), pickle.loads(pickle.dumps(bank)), model.index(bank)):
        assert list(again) == list(bank) and scores(model, "open", again) == scores(model, "open", bank)
    other = tiny_model(seed=1)
    assert best(other, "open", other.load_bank(tmp_path))["text"] == "plain"


def test_fields_are_the_banks_own_and_strict_json(model, tmp_path):
    given = {"text": "a", "tags": ["pay"], "weight": float("nan"), "more": {"values": [float("inf"), np.int64(3)]}}
    bank = model.index([given])
    for reply in (given, best(model, "hi", bank), bank[0]):
        reply["tags"].append("changed")
    assert bank[0] == {"text": "a", "tags": ["pay"], "weight": None, "more": {"values": [None, 3]}}
    assert json.loads(saved(bank, tmp_path)["bank.json"])["replies"] == list(bank)
    assert list(model.index(pd.DataFrame([{"text": "a", "id": 1}, {"text": "b"}]))) == [
        {"text": "a", "id": 1},
        {"text": "b"},
    ]


def test_a_format_1_bank_opens_whole_and_moves_to_format_2(tmp_path):
    stored = Path(__file__).with_name("stored") / "format-1"
    model, old = arm_hf.load(stored / "model"), Path(shutil.copytree(stored / "bank", tmp_path / "bank"))
    expected, record = scores(model, "money", model.load_bank(old)), json.loads((old / "bank.json").read_text())
    record["replies"][0].update(id="01", title="money", examples=3, weight=float("nan"))
    (old / "bank.json").write_text(json.dumps(record))
    for _ in range(2):
        bank = model.index(model.load_bank(old))
        assert bank[0] == {**record["replies"][0], "weight": None}
        assert scores(model, "money", bank) == pytest.approx(expected)
        bank.save(old)
    assert json.loads((old / "bank.json").read_text())["format_version"] == 2
    with pytest.raises(ValueError, match="replies 0 and 1 are both '01'"):
        bank.learn("money", "01")


def test_a_larger_bank_is_less_sure_and_keeps_the_lists_order(model):
    model.config.calibration_candidates = len(REPLIES)
    alone, large = scores(model, CHAT, REPLIES), scores(model, CHAT, model.index(REPLIES * 20))[: len(REPLIES)]
    assert np.argsort(large).tolist() == np.argsort(alone).tolist() and all(np.less(large, alone))


def test_explains_what_the_examples_added(model):
    bank = model.index(FAQ)
    explanation = model.explain("i want cash", "refund", bank)
    assert explanation["score"] == pytest.approx(scores(model, "i want cash", bank)[0], abs=1e-5)
    without = model.explain("i want cash", FAQ[0]["text"])
    assert "examples" not in without
    assert explanation["examples"]["effect"] == pytest.approx(explanation["score"] - without["score"], abs=1e-5)
    assert explanation["examples"]["nearest"][0]["example"] == "i want a refund"


def test_the_command_reads_a_files_examples(model_folder, tmp_path, capsys):
    (chat := tmp_path / "chat.json").write_text('[{"role": "user", "content": "delivery"}]')
    (replies := tmp_path / "replies.csv").write_text(
        "id,reply,examples\nr,We will,money\np,On its way,parcel\nh,From nine,hours\n"
    )
    assert main(["rank", str(chat), str(replies), "--json", "--min_score", "0.6", "--model", str(model_folder)]) == 0
    assert [hit["id"] for hit in json.loads(capsys.readouterr().out)] == ["p"]


def test_the_neighbours_give_the_whole_regressions_answer(model):
    features, random = model.index(FAQ)._contents.lessons.features, np.random.default_rng(0)
    topics = ["money", "parcel", "login", "hours"]
    labels = random.integers(4, size=1000)
    noise = random.choice(["where", "is", "my", "want", "back", "the", "when", "you"], (1000, 3))
    vectors = features.examples([(0, " ".join([topics[n], *words]))] for n, words in zip(labels, noise, strict=True))
    table = regression.Table(vectors, labels, np.zeros(1000, bool))
    query = features.query([(0, "i want my package")])
    found = regression.regress(query, [table])
    parts = np.concatenate([vectors, query[None]])[:, :2].astype(np.float32).transpose(1, 0, 2)
    gram = regression._kernel(parts @ parts.mT, np.array(False), True)
    whole = np.linalg.solve(gram[:-1, :-1] + regression._RIDGE * np.eye(1000), gram[-1, :-1])
    near = np.bincount(labels[found.rows[0]], found.weights[0], 4)
    assert near == pytest.approx(np.bincount(labels, whole), abs=0.15) and near.argmax() == 1


def test_other_languages_get_the_multilingual_encoder(model, cached_encoders, tmp_path):
    _, bert, tokenizer = cached_encoders
    model.index([{"text": "Bald.", "examples": ["wo bleibt mein geld"]}]).save(tmp_path)
    encoder = model.load_bank(tmp_path)._contents.lessons.features.sentences
    assert encoder.kind == sentences.MULTILINGUAL
    expected = bert(torch.tensor([tokenizer.encode("wo bleibt es").ids])).last_hidden_state[0].mean(0)
    assert encoder.encode("wo bleibt es") == pytest.approx(expected.detach().numpy(), abs=0.01)


def test_works_by_spelling_while_offline(model, hub_cache, cached_encoders, tmp_path, caplog):
    hub_cache(tmp_path)
    bank = model.index(FAQ)
    assert "HF_HUB_OFFLINE" in caplog.text and "spelling" in caplog.text
    assert [best(model, question, bank)["id"] for question in ("refunds", "my pasword")] == ["refund", 7]
    bank.save(tmp_path / "bank")
    hub_cache(cached_encoders[0])
    assert scores(model, "cash", model.load_bank(tmp_path / "bank")) == scores(model, "cash", model.index(FAQ))


def test_a_failed_download_names_the_way_out(model, hub_cache, tmp_path):
    with stand_in_hub():
        hub_cache(tmp_path)
        with pytest.raises(OSError, match="HF_HUB_OFFLINE=1"):
            model.index(FAQ)
