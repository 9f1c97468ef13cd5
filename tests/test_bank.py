import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny import CHAT, REPLIES, WORDS, scores, tiny_model

from arm_runtime.bank import bank_format
from arm_runtime.bank.search import SearchIndex
from arm_runtime.text.conversation import to_turns

RECORDS = [{"text": text, "id": f"00{number}", "team": "NA"} for number, text in enumerate(REPLIES)]


def many(count):
    draw = random.Random(0)
    return [" ".join(draw.choices(WORDS, k=draw.randint(1, 6))) + f" {number}" for number in range(count)]


def test_own_fields_survive_adding_removing_and_saving(any_model, tmp_path):
    bank = any_model.index(RECORDS[:5])
    any_model.rank(CHAT, bank)
    bank.add([*RECORDS[5:], "plain"])
    bank.remove([0], ids=["002"])
    bank.save(tmp_path)
    kept = [RECORDS[1], *RECORDS[3:], "plain"]
    for ranked in (bank, any_model.load_bank(tmp_path)):
        assert list(ranked) == kept
        assert any_model.rank(CHAT, ranked) == [pytest.approx(hit, abs=1e-5) for hit in any_model.rank(CHAT, kept)]


def test_removing_what_is_not_there_removes_nothing(model):
    bank = model.index(RECORDS)
    for arguments in ({"corpus_ids": [0, 99]}, {"corpus_ids": ["001"]}, {"ids": ["001", "nope"]}):
        with pytest.raises(ValueError, match="has no reply"):
            bank.remove(**arguments)
    assert len(bank) == len(RECORDS)


def test_an_emptied_bank_saves_and_fills_again(model, tmp_path):
    bank = model.index(["a"])
    bank.remove([0])
    bank.save(tmp_path)
    bank = model.load_bank(tmp_path)
    bank.add(REPLIES)
    assert model.rank(CHAT, bank) == model.rank(CHAT, model.index(REPLIES))


def test_a_large_bank_is_shortlisted_only_with_top_k(model):
    replies = many(900)
    bank, full = model.index(replies), scores(model, CHAT, replies)
    assert scores(model, CHAT, bank) == pytest.approx(full, abs=1e-5)
    hits = model.rank(CHAT, bank, top_k=5)
    assert [hit["score"] for hit in hits] == pytest.approx([full[hit["corpus_id"]] for hit in hits], abs=1e-5)
    assert len(hits) == 5
    assert hits[0]["score"] >= sorted(full)[-10]
    assert len(model.rank(CHAT, bank, top_k=2000)) == 900


def test_the_shortlist_finds_rare_words_and_near_vectors(model):
    tokens = model.tokenize([*many(700), "qqq"])
    vectors = np.zeros((701, 16), np.float16)
    vectors[300, 5] = 1
    found = SearchIndex(tokens, vectors).search(
        model.engine(), np.eye(16, dtype=np.float32)[5] * 8, model.tokenize(["qqq 😀", "help"]), 2
    )
    assert found.tolist() == [300, 700]


def test_a_bank_follows_the_glossary(model, tmp_path):
    replies = [*many(600), *REPLIES]
    small, large = model.index(REPLIES), model.index(replies)
    large.save(tmp_path)
    model.rank(CHAT, small)
    for change in ({"htop": "the slow disk"}, {"htop": "the wifi"}, {"htop": None}):
        model.add_knowledge(change)
        assert scores(model, CHAT, small) == pytest.approx(scores(model, CHAT, REPLIES), abs=1e-5)
        for bank in (large, model.load_bank(tmp_path)):
            fresh = model.index(replies).contents(model).index.vectors
            torch.testing.assert_close(bank.contents(model).index.vectors, fresh, atol=2e-3, rtol=0)


def test_a_bank_from_other_weights_is_refused_or_rebuilt(model, tmp_path):
    bank, other = model.index(RECORDS), tiny_model(seed=1)
    bank.save(tmp_path)
    with pytest.raises(ValueError, match="other weights"):
        other.rank(CHAT, bank)
    assert other.rank(CHAT, other.load_bank(tmp_path)) == other.rank(CHAT, other.index(bank))


@pytest.mark.parametrize("name", [bank_format.REPLIES_FILE, bank_format.TENSORS_FILE])
def test_a_truncated_bank_is_refused(model, tmp_path, name):
    model.index(REPLIES).save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
    with pytest.raises(ValueError, match="not a whole reply bank"):
        model.load_bank(tmp_path)


@pytest.mark.parametrize(("change", "cause"), [({"format_version": 99}, "newer"), ({"replies": ["edited"]}, "belong")])
def test_an_altered_bank_is_refused(model, tmp_path, change, cause):
    model.index(REPLIES).save(tmp_path)
    path = tmp_path / bank_format.REPLIES_FILE
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=cause):
        model.load_bank(tmp_path)


@pytest.mark.parametrize(("step", "expected"), [("write_text", ["old"]), ("rename", ["old"]), ("replace", ["new"])])
def test_an_interrupted_save_leaves_a_whole_bank(model, tmp_path, monkeypatch, step, expected):
    model.index(["old"]).save(tmp_path)
    original = getattr(Path, step)

    def interrupted(path, *args):
        if path.name == bank_format.REPLIES_FILE and step == "replace":  # one file is in place, the other is not
            return original(path, *args)
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, step, interrupted)
        with pytest.raises(OSError, match="No space"):
            model.index(["new"]).save(tmp_path)
    assert list(model.load_bank(tmp_path)) == expected


@pytest.mark.parametrize("size", [512, 513])
def test_evaluation_matches_what_rank_would(model, size):
    replies, chats = many(size), [CHAT, "help my wifi"]
    for logits, hits in zip(
        model.logits_batch(chats, [replies] * 2), model.rank_batch(chats, model.index(replies), 10), strict=True
    ):
        assert np.isfinite(logits).sum() == (size if size == 512 else model.config.shortlist)
        assert (-logits).argsort()[:10].tolist() == [hit["corpus_id"] for hit in hits]


def test_the_shortlist_is_the_exact_best_of_the_vectors(model):
    draw, tokens = np.random.default_rng(0), model.tokenize(["help"] * 9000)
    vectors, query = draw.normal(size=(9000, 16)).astype(np.float16), draw.normal(size=16).astype(np.float32)
    found = SearchIndex(tokens, vectors).search(model.engine(), query, model.tokenize(["qqq"]), 48)
    assert found.tolist() == sorted((vectors.astype(np.float32) @ query).argsort()[-48:])


def found_by_words(model, replies, turns):
    """The shortlist of one, where the vectors say nothing."""
    index = SearchIndex(model.tokenize([*replies, *["help"] * 600]), np.zeros((len(replies) + 600, 16), np.float16))
    return index.search(model.engine(), np.zeros(16, np.float32), model.tokenize(turns), 1).item()


def test_the_shortlist_prefers_later_turns_and_purer_replies_and_skips_common_words(model):
    assert found_by_words(model, ["wifi", "disk"], ["wifi", "disk"]) == 1
    assert found_by_words(model, ["wifi screen printer", "wifi"], ["wifi"]) == 1
    assert found_by_words(model, ["wifi"], ["help"]) == 0


def test_a_shortlist_reads_the_words_of_every_turn(model):
    replies = ["help"] * 600 + ["wifi", "disk"]
    chat = [{"role": "user", "content": "wifi"}, {"role": "assistant", "content": "disk"}]
    bank = model.index(replies).contents(model)
    bank.index.vectors[:] = 0
    rows, _ = model.scorer().against_shortlist(to_turns(chat), bank, 2, None, None)
    assert rows.tolist() == [600, 601]
