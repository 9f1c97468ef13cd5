"""The made-up examples that arm-base learns from."""

import random
import re
import tomllib
from pathlib import Path

import pytest

from arm_hf.pretraining.lessons import Lessons
from arm_runtime.text.conversation import USER


@pytest.fixture
def lessons():
    random.seed(0)
    return Lessons(tomllib.loads((Path(__file__).parents[1] / "scripts/data/lessons.toml").read_text("utf-8")))


@pytest.mark.parametrize("name", ["yes_or_no", "refusal", "opposites", "numbers", "support_chat"])
def test_every_template_is_filled_in_and_the_user_speaks_last(lessons, name):
    for example in (example for _ in range(200) for example in getattr(lessons, name)()):
        assert example.context[-1][0] == USER and example.reply not in example.wrong
        for text in (example.reply, *(text for _, text in example.context)):
            assert text and not set("{}()|#/") & set(text)


def test_replies_about_numbers_differ_in_the_number_alone(lessons):
    for row in (lessons.numbers() for _ in range(100)):
        assert len({re.sub(r"\d+", "", example.reply) for example in row}) == 1
        assert len({example.reply for example in row}) == len(row)


def test_a_cipher_gives_a_word_the_same_spelling_each_time(lessons):
    for cipher in (lessons.foreign() for _ in range(20)):
        assert cipher("printer").lower() in cipher("my printer jams").lower()
        assert "printer" not in cipher("printer")
