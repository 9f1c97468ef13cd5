import copy
import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from tiny import CHAT, REPLIES, scores, tiny_model

from arm_runtime import folded_table, scoring
from arm_runtime.cache import Cache
from arm_runtime.text import tokens


def test_hits_are_plain_values_best_first(any_model):
    hits = any_model.rank(CHAT, REPLIES)
    assert json.loads(json.dumps(hits)) == hits
    assert [list(hit) for hit in hits] == [["corpus_id", "score", "text"]] * len(REPLIES)
    assert [hit["text"] for hit in hits] == [REPLIES[hit["corpus_id"]] for hit in hits]
    assert [hit["score"] for hit in hits] == sorted({hit["score"] for hit in hits}, reverse=True)
    assert any_model.rank(CHAT, REPLIES, top_k=2) == hits[:2]


def test_own_fields_come_back_but_never_replace_the_score(model):
    (hit,) = model.rank(CHAT, [{"text": "try htop", "id": "007", "score": "high"}])
    assert hit == {**model.rank(CHAT, ["try htop"])[0], "id": "007"}


def test_nothing_to_rank(model):
    assert model.rank(CHAT, []) == model.rank(CHAT, model.index([]), top_k=3) == model.rank(CHAT, REPLIES, 0) == []
    assert model.rank_batch([], REPLIES) == []
    assert [len(hits) for hits in model.rank_batch([CHAT, CHAT], [[], ["a"]])] == [0, 1]


@pytest.mark.parametrize(
    "text", ["", "  \n", "😀", "\x00", "\ud83d", "日本語", "x" * 100_000, "a " * 100_000], ids=range(8)
)
def test_odd_texts_get_a_finite_score(any_model, text):
    assert all(math.isfinite(score) and 0 < score < 1 for score in scores(any_model, text, [text, "help"]))


def test_other_scripts_and_emoji_stay_apart():
    model = tiny_model(match_words=False)
    texts = ["привет", "пока", "你好", "再见", "😀", "😡", "नमस्ते", "धन्यवाद"]
    assert len(set(scores(model, CHAT, texts))) == len(texts)
    assert all(model.tokenizer.unk_token_id not in ids for ids in model.tokenizer(texts).input_ids)


def test_a_long_text_keeps_both_ends(model):
    filler = "the old one " * 1000
    assert len(set(scores(model, CHAT, [f"disk {filler} disk", f"wifi {filler} disk", f"disk {filler} wifi"]))) == 3


def test_messages_become_turns(model):
    noisy = [
        {"role": "system", "content": "be nice"},
        {"role": "Customer", "content": [{"type": "text", "text": "my disk"}, {"type": "image_url"}]},
        {"role": "assistant", "content": None, "tool_calls": []},
        {"role": "tool", "content": "42"},
        {"role": "user", "content": "is slow"},
    ]
    assert model.rank(noisy, REPLIES) == model.rank("my disk is slow", REPLIES)


def test_a_long_conversation_keeps_its_latest_turns(model):
    chat = [{"role": ("user", "assistant")[n % 2], "content": f"help {n}"} for n in range(25)]
    assert scores(model, chat, REPLIES) == scores(model, chat[-10:], REPLIES) != scores(model, chat[-9:], REPLIES)


@pytest.mark.parametrize(
    ("conversation", "replies", "top_k", "cause"),
    [
        ([{"role": "robot", "content": "hi"}], REPLIES, None, "message 1: unknown role"),
        (["hi"], REPLIES, None, "message 1: expected an object"),
        ([{"role": "user", "content": 3}], REPLIES, None, "'content' must be text"),
        (None, REPLIES, None, "a string or a list of messages"),
        (CHAT, "try htop", None, "must be a list"),
        (CHAT, ["a", None], None, "reply 1 must be"),
        (CHAT, REPLIES, -1, "top_k"),
    ],
)
def test_bad_input_names_the_cause(model, conversation, replies, top_k, cause):
    with pytest.raises(ValueError, match=cause):
        model.rank(conversation, replies, top_k)


def test_training_mode_and_autocast_do_not_reach_scores(any_model):
    expected = scores(any_model, CHAT, REPLIES)
    with torch.autocast("cpu", torch.bfloat16):
        assert scores(any_model.train(), CHAT, REPLIES) == expected
    assert any_model.training


def test_changed_weights_clear_the_caches(model):
    scores(model, CHAT, REPLIES)
    model.load_state_dict(tiny_model(seed=1).state_dict())
    assert scores(model, CHAT, REPLIES) == scores(tiny_model(seed=1), CHAT, REPLIES)
    assert scores(copy.deepcopy(model), CHAT, REPLIES) == scores(model, CHAT, REPLIES)


@pytest.mark.parametrize("as_bank", [True, False])
def test_what_was_seen_before_is_not_encoded_again(model, as_bank):
    replies, engine, encoded = model.index(REPLIES) if as_bank else REPLIES, model.engine(), []
    model.rank(CHAT[:1], replies)
    represent = engine._represent
    engine._represent = lambda tokens, known: encoded.append(len(tokens.lengths)) or represent(tokens, known)
    model.rank(CHAT, replies)
    model.rank(CHAT, replies)
    assert encoded == ([2] if as_bank else [2, len(REPLIES), len(REPLIES)])


def test_a_cached_turn_keeps_its_role_and_a_cached_word_its_space(model):
    for chat in ("(disk", "my disk", [{"role": "assistant", "content": "my disk"}]):
        assert scores(model, chat, REPLIES) == pytest.approx(scores(tiny_model(), chat, REPLIES), abs=1e-6)


def test_the_cache_drops_what_was_used_least_lately():
    cache = Cache(25_000)
    for key in "aab":
        cache.put(key, key, 10_000)
    cache.get("a")
    cache.put("c", "c", 10_000)
    cache.put("d", "too large", 25_000)
    assert list(map(cache.get, "abcd")) == ["a", None, "c", None]


def test_small_limits_change_no_score(monkeypatch):
    chats, lists = [CHAT, "help", "my wifi"], [REPLIES, REPLIES[::-1], REPLIES[2:]]
    expected = [[pytest.approx(hit, abs=1e-5) for hit in hits] for hits in tiny_model().rank_batch(chats, lists)]
    monkeypatch.setattr(scoring, "_BATCH_REPLY_CHARACTERS", 1)
    monkeypatch.setattr(folded_table, "_AT_ONCE", 3)
    monkeypatch.setattr(tokens, "_CACHED_WORDS", 5)
    assert (model := tiny_model()).rank_batch(chats, lists) == expected
    assert 0 < len(model._packer) <= 5


def test_a_small_cache_stays_bounded_and_right_across_threads(monkeypatch):
    chats = [[*CHAT[:2], {"role": "user", "content": f"help {n % 40}"}] for n in range(200)]
    plain = tiny_model()
    expected = [scores(plain, chat, REPLIES) for chat in chats]
    monkeypatch.setattr(scoring, "CACHE_BYTES", 30_000)
    model = tiny_model()
    choices = [model.index(REPLIES), REPLIES]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda n: scores(model, chats[n], choices[n % 2]), range(len(chats))))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
    assert 0 < model._scorer.cache.bytes <= 30_000


@pytest.mark.parametrize("mark", ["\u200b", "\u200d", "\u00ad", "\ufeff", "\u2060", "\u200e"])
def test_an_invisible_character_changes_nothing(any_model, mark):
    any_model.add_knowledge({f"ht{mark}op": "the disk"})
    marked = scores(any_model, f"my wi{mark}fi {mark}is slow", [f"the wi{mark}fi{mark}", "try htop"])
    any_model.add_knowledge({"htop": "the disk"})
    assert marked == scores(any_model, "my wifi is slow", ["the wifi", "try htop"])
