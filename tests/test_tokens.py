"""What two texts have in common once they are tokens."""

import numpy as np
import pytest
from tiny import tiny_tokenizer

from arm_runtime.text.glossary import Glossary
from arm_runtime.text.tokens import ID_MASK, WORD_SHIFT, TextPacker


def codes(text, match_words=True):
    return TextPacker(tiny_tokenizer(), match_words)([text], 64).codes


@pytest.mark.parametrize(
    ("first", "second"), [("забыл пароль", "замените батарею"), ("我的发票", "请重启"), ("ลืมรหัส", "เปิดเครื่อง")]
)
def test_unrelated_words_share_no_hash_and_a_row_only_by_chance(first, second):
    assert np.isin(codes(first, False) & ID_MASK, codes(second, False) & ID_MASK).sum() >= 5
    assert np.isin(codes(first) & ID_MASK, codes(second) & ID_MASK).sum() <= 1  # there are 256 rows
    assert not set(codes(first) >> WORD_SHIFT) & set(codes(second) >> WORD_SHIFT)


@pytest.mark.parametrize(
    ("first", "second"), [("забыл пароль", "Пароль тут"), ("我的发票", "发票在这"), ("ลืมรหัสผ่าน", "เปลี่ยนรหัสได้")]
)
def test_a_common_word_is_matched_in_any_script(first, second):
    assert set(codes(first) & ID_MASK) & set(codes(second) & ID_MASK)
    assert set(codes(first) >> WORD_SHIFT) & set(codes(second) >> WORD_SHIFT)


def test_an_unknown_symbol_is_one_token():
    assert (codes("🙏🎉") & ID_MASK).tolist() == [tiny_tokenizer().unk_token_id] * 2


def test_ascii_is_tokenised_as_before():
    assert codes("My disk, frobnitz 12").tolist() == codes("My disk, frobnitz 12", False).tolist()


@pytest.mark.parametrize("keyword", ["пароль", "发票", "รหัสผ่าน"])
def test_the_glossary_finds_keywords_in_any_script(keyword):
    tokens = TextPacker(tiny_tokenizer(), True)([f"disk {keyword} disk"], 64)
    assert Glossary({keyword: "a thing"}).find(tokens).positions.tolist() == list(range(1, len(tokens.codes) - 1))
