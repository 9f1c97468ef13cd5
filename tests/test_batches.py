"""What a training batch holds."""

import os
import pickle
import random
import subprocess
import sys

import pytest
import torch
from tiny import write_chats

from arm_hf.data.conversations import load_conversations
from arm_hf.training.batches import Collator, Example, Rows
from arm_hf.training.habits import as_email, refused
from arm_hf.training.losses import NO_REPLY, ranking_loss
from arm_runtime.text.conversation import ASSISTANT, USER


def test_a_spawned_worker_knows_which_replies_are_canned(tmp_path):
    rows = Rows(load_conversations(write_chats(tmp_path / "chats.jsonl")), {})
    worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer).times_sent('you are welcome'))"
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    found = subprocess.check_output([sys.executable, "-c", worker], input=pickle.dumps(rows), env=environment)
    assert int(found) == 60


def example(*texts):
    context = [((USER, ASSISTANT)[number % 2], text) for number, text in enumerate(texts[:-1])]
    return Example(context, texts[-1], texts[0], (), ())


@pytest.fixture
def canned(tmp_path):
    random.seed(0)
    return Rows(load_conversations(write_chats(tmp_path / "chats.jsonl")), {})


def test_an_echo_of_the_user_is_wrong_in_its_own_conversation_alone(model, canned):
    rows = [[example("my old disk is so slow", "run fsck")], [example("wifi", "restart the router")]]
    batches = [Collator(model, canned, augment=True)(rows)["logit_offsets"] for _ in range(30)]
    echoes = torch.cat([offsets[:, 2:] for offsets in batches], 1)
    assert echoes.shape[1] > 3
    assert (echoes[0] > 0).all() and (echoes[1] < -1000).all()


@pytest.mark.parametrize("texts", [("a room", "Shall I book it?", "yes please"), ("please book the room",)])
def test_a_refusal_has_the_logged_reply_as_a_wrong_one_and_no_right_one(model, canned, texts):
    rows = [[example(*texts, "booked")], [example("wifi", "restart the router")]]
    batch = next(b for b in (Collator(model, canned, True)(rows) for _ in range(30)) if len(b["labels"]) == 3)
    labels, offsets = batch.pop("labels"), batch.pop("logit_offsets")
    assert labels.tolist() == [0, 1, NO_REPLY]
    output = model(**batch)
    (pull,) = torch.autograd.grad(ranking_loss(output, labels, offsets, None), output.logits)
    assert pull[0, 0] < 0 < pull[2, 0] and not pull[2, 1:].any()


@pytest.mark.parametrize(
    ("text", "asked"),
    [("no thanks", "Shall I?"), ("yesterday", "When?"), ("ok", "It is done."), ("please don't book it", "")],
)
def test_only_agreements_and_requests_are_turned_round(text, asked):
    assert refused(text, asked) is None


def test_an_email_keeps_the_message_whole_and_above_the_thread():
    random.seed(0)
    message = "(a/b) #9 {name} | costs 5"  # would be a template, if it were read as one
    for email in (as_email(message, ["QUESTION", "ANSWER"], ["motto"]) for _ in range(300)):
        before, found, after = email.partition(message)
        assert found and "ANSWER" not in before and after.strip()
        assert not set("{}()") & set(before + after)
