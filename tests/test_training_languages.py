import logging

import pytest
import torch
from huggingface_hub import constants
from tiny import chats, write_chats
from transformers import BertConfig, BertModel

import arm_hf
from arm_hf.data.conversations import load_conversations
from arm_hf.training import languages, vocabulary
from arm_hf.training.presets import PRESETS
from arm_hf.training.start import starting_model
from arm_runtime.text.tokens import ID_MASK

TRANSLATIONS = {"деньги": "money", "собака": "dog", "зима": "winter", "принтер": "printer"}


def logs(folder, *texts):
    """Twelve conversations with each text."""
    pairs = [[("user", text), ("assistant", text)] for text in texts for _ in range(12)]
    records = [{"messages": [{"role": role, "content": text} for role, text in pair]} for pair in pairs]
    return load_conversations(write_chats(folder / "logs.jsonl", records))


@pytest.fixture(scope="module")
def bundled():
    return arm_hf.load()


@pytest.fixture(scope="module")
def bilingual(bundled, tmp_path_factory):
    """An encoder whose vectors are the bundled model's, turned, and the same for a word and its translation."""
    known, folder = bundled.tokenizer.get_vocab(), tmp_path_factory.mktemp("bilingual")
    words = {piece: piece for piece in known if piece.isascii() or piece[1:].isascii()}
    words |= {f"▁{russian}": f"▁{english}" for russian, english in TRANSLATIONS.items()} | {"狗": "▁dog"}
    vocabulary.piece_tokenizer(list(words)).save_pretrained(folder)
    rows = bundled.get_input_embeddings().weight.detach()[[known[piece] for piece in words.values()]].flip(1)
    encoder = BertModel(BertConfig(vocab_size=len(rows), hidden_size=256, num_hidden_layers=0, num_attention_heads=1))
    encoder.embeddings.word_embeddings.weight.data = rows
    encoder.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    ("texts", "english"),
    [
        (["My parcel hasn't arrived, see shop.example/qzx/wvk 🙏", "hiii pls snd refund for my order"], True),
        (["12345 :)"], True),
        (["Hola, mi pedido no ha llegado todavía"], False),
        (["Ik heb mijn pakket nog niet ontvangen"], False),
        (["わたしのにもつがとどきません"], False),
        (["My parcel has not arrived yet", "Мой заказ не пришёл"], False),
    ],
)
def test_tells_english_logs_from_others(texts, english, bundled, tmp_path):
    assert languages.is_english(logs(tmp_path, *texts), bundled.tokenizer) == english


def test_a_word_that_the_logs_lack_starts_near_its_translation(bilingual, bundled, monkeypatch, tmp_path):
    monkeypatch.setattr(languages, "MULTILINGUAL_ENCODER", bilingual)
    model = starting_model(PRESETS["arm"], None, logs(tmp_path, "где мой заказ", "我的订单在哪里"), {})
    table, english = model.get_input_embeddings().weight.detach(), list(TRANSLATIONS.values())
    rows = torch.nn.functional.normalize(table[model.tokenize(english).codes & ID_MASK])
    found = table[model.tokenize([*TRANSLATIONS, "狗"]).codes & ID_MASK] @ rows.T
    assert [english[n] for n in found.argmax(1)] == [*english, "dog"]
    assert model.encoder.taps.weight.equal(bundled.encoder.taps.weight)


def test_one_conversation_has_no_say_in_the_vocabulary_or_the_rows(bilingual, monkeypatch, tmp_path):
    def start(*rare):
        records = [*chats(12)]
        for record in records:
            record["messages"][0]["content"] = "где мой заказ, он так и не пришёл"
        records[0]["messages"][0]["content"] += " ".join(["", *rare])
        return starting_model(PRESETS["arm"], None, load_conversations(write_chats(tmp_path / "a.jsonl", records)), {})

    monkeypatch.setattr(languages, "MULTILINGUAL_ENCODER", bilingual)
    plain, planted = start(), start("собака", "Ксюша", "狗" * 100)
    assert plain.tokenizer.get_vocab() == planted.tokenizer.get_vocab()
    assert all(weight.equal(planted.state_dict()[name]) for name, weight in plain.state_dict().items())


def test_offline_it_goes_on_and_says_what_that_costs(tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "arm_hf"):
        model = starting_model(PRESETS["arm"], None, logs(tmp_path, "где мой заказ"), {})
    assert model.tokenizer.tokenize("заказ") == ["▁заказ"]
    assert "less accurate" in caplog.text


def test_a_failed_download_names_the_way_round(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(languages, "MULTILINGUAL_ENCODER", str(tmp_path / "no" / "encoder"))
    with pytest.raises(OSError, match="HF_HUB_OFFLINE=1"):
        starting_model(PRESETS["arm"], None, logs(tmp_path, "где мой заказ"), {})
