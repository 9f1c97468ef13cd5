import pytest
from tiny import CHAT, REPLIES, scores, tiny_model

import arm_hf
from arm_runtime.text.glossary import Glossary


@pytest.mark.parametrize(
    ("texts", "found"),
    [
        (["try HTOP, (htop)"], ["htop", "htop"]),
        (["htops and myhtop"], []),
        (["sudo apt-get, or apt"], ["apt-get", "apt"]),
        (["take eecs  281"], ["EECS 281"]),
        (["take eecs", "281"], []),
        (["STRASSE 的磁盘坏了"], ["straße", "磁盘"]),
    ],
)
def test_keywords_match_whole_words_in_any_case(model, texts, found):
    glossary = Glossary(dict.fromkeys(["htop", "apt", "apt-get", "EECS 281", "straße", "磁盘"], "a tool"))
    mentions = glossary.find(model.tokenize(texts))
    pairs = list(zip(mentions.positions.tolist(), mentions.entries.tolist(), strict=True))
    assert [glossary.keywords[entry] for position, entry in pairs if (position - 1, entry) not in pairs] == found


def test_an_entry_changes_only_the_replies_that_mention_it(any_model):
    before = scores(any_model, "my disk", REPLIES)
    any_model.add_knowledge({"htop": "says which one is slow"})
    after = scores(any_model, "my disk", REPLIES)
    assert [reply for reply, a, b in zip(REPLIES, before, after, strict=True) if abs(a - b) > 1e-6] == ["try htop"]


def test_entries_are_replaced_removed_and_saved(model, tmp_path):
    plain = scores(model, CHAT, REPLIES)
    model.add_knowledge([{"keyword": "htop", "description": "the old one"}])
    first = scores(model, CHAT, REPLIES)
    model.add_knowledge({"HTOP": "the slow one"})
    model.save_pretrained(tmp_path)
    assert arm_hf.load(tmp_path).glossary.entries == {"HTOP": "the slow one"}
    second = pytest.approx(scores(model, CHAT, REPLIES), abs=1e-6)
    assert scores(arm_hf.load(tmp_path), CHAT, REPLIES) == second
    assert plain != second and first != second
    model.add_knowledge({"Htop": None})
    assert scores(model, CHAT, REPLIES) == plain


def test_a_bad_entry_changes_nothing(model):
    with pytest.raises(ValueError, match="description of 'b'"):
        model.add_knowledge({"a": "fine", "b": 3})
    assert model.glossary.entries == {}


def test_a_model_without_the_layer_says_so():
    with pytest.raises(ValueError, match="no knowledge layer"):
        tiny_model(use_knowledge=False).add_knowledge({"a": "b"})
