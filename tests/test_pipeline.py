import json
from collections.abc import Iterator

import pytest
from datasets import Dataset
from tiny import BACKBONE, CHAT, REPLIES
from transformers import BertConfig, BertModel, pipeline

import arm_hf

CHATS = [CHAT, CHAT[:1], "my wifi is broken"]


def ranked(model, conversation, replies, top_k=None):
    return [pytest.approx(hit, abs=1e-5) for hit in model.rank(conversation, list(replies), top_k)]


@pytest.fixture
def ranker(model):
    return pipeline("response-ranking", model=model)


@pytest.mark.parametrize("conversation", CHATS)
def test_one_input_gives_what_rank_gives(ranker, model, conversation):
    assert ranker({"messages": conversation, "candidates": REPLIES}) == ranked(model, conversation, REPLIES)
    assert ranker(conversation, candidates=model.index(REPLIES), top_k=2) == ranked(model, conversation, REPLIES, 2)


@pytest.mark.parametrize("batch_size", [None, 1, 2])
def test_batches_with_shared_own_and_mixed_candidates(ranker, model, batch_size):
    bank = model.index(REPLIES)
    for lists in ([REPLIES] * 3, [bank] * 3, [[], REPLIES[:3], REPLIES[2:]], [bank, REPLIES[:2], bank]):
        inputs = [{"messages": chat, "candidates": own} for chat, own in zip(CHATS, lists, strict=True)]
        expected = [ranked(model, item["messages"], item["candidates"], 3) for item in inputs]
        assert ranker(inputs, top_k=3, batch_size=batch_size) == expected
    assert ranker(CHATS, candidates=iter(REPLIES), batch_size=batch_size) == [ranked(model, c, REPLIES) for c in CHATS]
    assert ranker([], candidates=REPLIES) == []


def test_datasets_and_generators_stream(ranker, model):
    rows = Dataset.from_list([{"messages": CHAT, "candidates": REPLIES, "id": n} for n in range(3)])
    assert list(ranker(rows)) == [ranked(model, CHAT, REPLIES)] * 3
    chats = iter(CHATS)
    results = ranker(chats, candidates=REPLIES, batch_size=2)
    assert isinstance(results, Iterator) and next(results) == ranked(model, CHAT, REPLIES)
    assert list(chats) == CHATS[2:]


def test_options_can_be_set_once(model):
    ranker = pipeline("response-ranking", model=model, candidates=model.index(REPLIES), top_k=1)
    assert ranker(CHAT) == ranked(model, CHAT, REPLIES, 1)
    assert ranker(CHAT, candidates=REPLIES[:3], top_k=None) == ranked(model, CHAT, REPLIES[:3])


def test_a_saved_pipeline_loads_without_remote_code(ranker, model, tmp_path):
    ranker.save_pretrained(tmp_path)
    assert "custom_pipelines" not in json.loads((tmp_path / "config.json").read_text())
    again = pipeline("response-ranking", model=tmp_path, local_files_only=True)
    assert again.tokenizer is again.model.tokenizer
    assert again(CHAT, candidates=REPLIES) == ranked(model, CHAT, REPLIES)


def test_the_default_is_the_bundled_model():
    assert pipeline("response-ranking")(CHAT, candidates=REPLIES) == ranked(arm_hf.load(), CHAT, REPLIES)


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        (CHAT, {}, "nothing to rank"),
        ({"context": CHAT, "candidates": REPLIES}, {}, "'messages'"),
        (CHAT, {"candidates": "try htop"}, "list or a bank"),
        (CHAT, {"candidates": REPLIES, "top_n": 1}, "not top_n"),
        (None, {"candidates": REPLIES}, "a conversation is"),
        (CHATS, {"candidates": REPLIES, "batch_size": -1}, "batch_size"),
    ],
)
def test_bad_input_is_named(ranker, inputs, options, cause):
    with pytest.raises(ValueError, match=cause):
        ranker(inputs, **options)


def test_a_foreign_model_is_refused():
    with pytest.raises(ValueError, match="not a BertModel"):
        pipeline("response-ranking", model=BertModel(BertConfig(vocab_size=20, **BACKBONE)))
