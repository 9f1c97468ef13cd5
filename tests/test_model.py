"""The packed, batched and cached code against the plain equations."""

import functools

import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import CHAT, KINDS, REPLIES, WORDS, scores, tiny_model

from arm_hf.model import maxima
from arm_hf.model.network import share_turns
from arm_runtime import scoring
from arm_runtime.text.conversation import to_turns

GLOSSARY = {"htop": "says which one is slow", "Frobnitz": "run fsck on the old disk"}
texts = st.lists(st.sampled_from([*WORDS, "HTOP", "frobnitz", "?", "Disk", "😀"]), max_size=20).map(" ".join)
messages = st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant", "system"]), "content": texts})
conversations = st.lists(messages, max_size=24)


@functools.cache
def shared_model(kind, separate=True):
    model = tiny_model(kind, separate_encoders=separate)
    model.add_knowledge(GLOSSARY)
    return model


def forward(model, chats, replies, **more):
    turns, windows = share_turns([model.window(to_turns(chat)) for chat in chats])
    tokens = model.tokenize([text for _, text in turns] + replies)
    return model(**model.inputs(tokens, turns, windows, [model.glossary]), **more)


@pytest.mark.parametrize("kind", KINDS)
@given(chat=conversations, replies=st.lists(texts, min_size=1, max_size=3), separate=st.booleans())
def test_logits_follow_the_equations(kind, chat, replies, separate):
    model = shared_model(kind, separate)
    with torch.no_grad():
        expected = [reference.logit(model, chat, reply).item() for reply in replies]
    np.testing.assert_allclose(model.logits_batch([chat], [replies])[0], expected, atol=2e-4)


@pytest.mark.parametrize("words", [120, 400])
def test_long_texts_follow_the_equations(words):
    model, long = shared_model("convolution"), " ".join((WORDS * 20)[:words])
    expected = [reference.logit(model, long, reply).item() for reply in (long, "help")]
    np.testing.assert_allclose(model.logits_batch([long], [[long, "help"]])[0], expected, atol=2e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_follow_the_equations(kind):
    model, chats = shared_model(kind), [CHAT, CHAT[:1]]
    plain = torch.stack([torch.stack([reference.logit(model, chat, reply) for reply in REPLIES]) for chat in chats])
    labels = torch.tensor([0, 6])
    losses = torch.nn.functional.cross_entropy(plain, labels), forward(model, chats, REPLIES, labels=labels).loss
    expected, actual = (torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True) for loss in losses)
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("kind", KINDS)
@given(chats=st.lists(conversations, min_size=1, max_size=4), replies=st.lists(texts, min_size=1, max_size=6))
def test_every_path_gives_the_same_scores(kind, chats, replies):
    model = shared_model(kind)
    with torch.no_grad():
        expected = model.scores(forward(model, chats, replies).logits.numpy())
    bank = model.index(replies)
    for batch in (replies, bank, bank, [replies] * len(chats)):
        for hits, row in zip(model.rank_batch(chats, batch), expected, strict=True):
            np.testing.assert_allclose([h["score"] for h in hits], row[[h["corpus_id"] for h in hits]], atol=1e-5)
    np.testing.assert_allclose([scores(model, chats[0], [reply])[0] for reply in replies], expected[0], atol=1e-5)


def test_block_sizes_do_not_change_scores(any_model, monkeypatch):
    expected = scores(any_model, CHAT, REPLIES * 3)
    monkeypatch.setattr(maxima, "_BLOCK", 16)
    monkeypatch.setattr(maxima, "_SMALL_BLOCK", 0)
    monkeypatch.setattr(scoring, "_MATCHED_TOKENS", 9)
    monkeypatch.setattr(scoring, "_TOKEN_PAIRS", 50)
    any_model.engine().block_tokens, any_model.engine().threads = 30, 2
    for replies in (REPLIES * 3, any_model.index(REPLIES * 3)):
        assert scores(any_model, CHAT, replies) == pytest.approx(expected, abs=1e-5)


def test_bfloat16_training_stays_close(any_model):
    any_model.add_knowledge(GLOSSARY)
    exact = forward(any_model, [CHAT, "help"], REPLIES).logits
    with torch.autocast("cpu", torch.bfloat16):
        output = forward(any_model, [CHAT, "help"], REPLIES, labels=torch.tensor([0, 1]))
    output.loss.backward()
    torch.testing.assert_close(output.logits, exact, atol=0.3, rtol=0)
    assert any_model.knowledge.gate.weight.grad.abs().sum() > 0


@pytest.mark.parametrize("separate", [True, False])
def test_roles_matter_only_with_separate_encoders(separate):
    model = tiny_model("gru", separate_encoders=separate)
    user, assistant = (scores(model, [{"role": role, "content": "my disk"}], REPLIES) for role in ("user", "assistant"))
    assert (user != assistant) == separate


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_agrees_with_the_cpu(any_model):
    any_model.add_knowledge(GLOSSARY)
    expected, bank = scores(any_model, CHAT, REPLIES), any_model.index(REPLIES)
    for replies in (REPLIES, bank):
        assert scores(any_model.cuda(), CHAT, replies) == pytest.approx(expected, abs=1e-3)
