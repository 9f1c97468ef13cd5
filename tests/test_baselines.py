"""The paper's baselines: their sizes, their equations, and the interface that they share with ARM."""

import functools
import json
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reference_baselines import EQUATIONS
from tiny import CHAT, REPLIES, TOPICS, WORDS, scores
from torch.nn import functional
from transformers import AutoModel

from arm_hf.baselines import baseline
from arm_hf.data.conversations import load_conversations
from arm_hf.evaluation.examples import Example
from arm_hf.evaluation.significance import measure_system
from arm_hf.model.network import share_turns
from arm_hf.model.packed import Packed
from arm_hf.training import vocabulary
from arm_hf.training.losses import ranking_loss
from arm_hf.training.presets import PRESETS
from arm_hf.training.start import starting_model
from arm_runtime.text.conversation import to_turns
from arm_runtime.text.tokens import ID_MASK

# Without embeddings, worked out from the layer sizes of each model's paper and code.
PARAMETERS = {
    "dual-encoder": 692_400,
    "drmm": 162,
    "arc-ii": 99_329,
    "smn": 399_204,
    "dmn": 891_403,
    "dmn-prf": 891_403,
    "dam": 1_405_217,
    "mrfn": 3_782_412,
}
SIZES = {
    "dual-encoder": {"state_size": 16},
    "drmm": {"reply_tokens": 9},
    "arc-ii": {"max_tokens": 20, "reply_tokens": 9, "text_filters": 16},
    "dam": {"num_layers": 1},
    "mrfn": {"num_heads": 2, "spelling_size": 6},
}
GLOSSARY = {"htop": "says which one is slow", "Frobnitz": "run fsck on the old disk"}
each_baseline = pytest.mark.parametrize("name", PARAMETERS)
texts = st.lists(st.sampled_from([*WORDS, "HTOP", "frobnitz", "?", "\n", "😀"]), max_size=20).map(" ".join)
messages = st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant"]), "content": texts})


def build(name, **sizes):
    torch.manual_seed(0)
    model_class, tokenizer = PRESETS[name].model_class, vocabulary.word_tokenizer(WORDS)
    model = model_class(model_class.config_class(vocab_size=len(tokenizer), **sizes)).eval()
    model.tokenizer = tokenizer
    if model.config.use_knowledge:
        model.add_knowledge(GLOSSARY)
    return model


def small(name):
    return build(name, **{"hidden_size": 16, "max_tokens": 14, **SIZES.get(name, {})})


@functools.cache
def shaken(name):
    """Every weight is random, so that no test passes because of how a model starts."""
    model = small(name)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model


def forward(model, chats, replies):
    turns, windows = share_turns([model.window(to_turns(chat)) for chat in chats])
    tokens = model.tokenize([text for _, text in turns] + replies)
    return model(**model.inputs(tokens, turns, windows, [model.glossary]))


def packed(model, texts):
    return Packed.of(*map(torch.as_tensor, model.tokenize(texts)))


def vectors(model, text):
    return model.table(packed(model, [text]).codes & ID_MASK)


def raw_output(model, chat, reply):
    return (model.logits_batch([chat], [[reply]])[0][0] - model.config.logit_offset) / model.config.logit_scale


@each_baseline
def test_parameter_counts(name):
    measured = measure_system(name, build(name), [Example(CHAT[:1], REPLIES[:2], [0])])
    assert measured.parameters_without_embeddings == PARAMETERS[name]


@each_baseline
@settings(max_examples=6)
@given(
    chats=st.lists(st.lists(messages, max_size=24), min_size=1, max_size=3),
    replies=st.lists(texts, min_size=2, max_size=4),
)
def test_a_logit_depends_on_its_own_pair_alone(name, chats, replies):
    model = shaken(name)
    chats, replies = [*chats, CHAT * 6], [*replies, " ".join(WORDS)]
    with torch.no_grad():
        together = forward(model, chats, replies).logits.numpy()
    alone = [[model.logits_batch([chat], [[reply]])[0][0] for reply in replies] for chat in chats]
    np.testing.assert_allclose(alone, together, rtol=1e-4, atol=1e-4)
    for hits, row in zip(model.rank_batch(chats, model.index(replies)), model.scores(together), strict=True):
        np.testing.assert_allclose([hit["score"] for hit in hits], row[[hit["corpus_id"] for hit in hits]], atol=1e-4)


@each_baseline
def test_block_sizes_do_not_change_logits(name, monkeypatch):
    model, chats = shaken(name), [CHAT, "help", CHAT[:2]]
    expected = forward(model, chats, REPLIES * 3).logits
    monkeypatch.setattr(baseline, "_TEXTS", 3)
    monkeypatch.setattr(baseline, "_PAIRS", 1)
    torch.testing.assert_close(forward(model, chats, REPLIES).logits.repeat(1, 3), expected, rtol=1e-4, atol=1e-4)


@each_baseline
def test_learns_which_reply_follows(name):
    """Apart from DRMM, which can only compare words, the right reply is not the one that repeats the topic."""
    model, questions, replies = small(name).train(), [f"my {topic} is slow" for topic in TOPICS], REPLIES[:6]
    labels = torch.arange(6).roll(0 if name == "drmm" else 1)
    if name == "drmm":
        torch.nn.init.zeros_(model.perceptron[0].weight)
    elif name == "arc-ii":
        model.start_as_matcher()
    optimizer, right = torch.optim.Adam(model.parameters(), 5e-3), []
    while len(right) < 200 and right[-1:] != [6]:
        output = forward(model, questions, replies)
        right.append(int((output.logits.argmax(1) == labels).sum()))
        ranking_loss(output, labels, torch.zeros(6, 6), None).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert right[0] < 4 and right[-1] == 6


@each_baseline
def test_bfloat16_training_reaches_every_weight(name):
    model = small(name).train()
    with torch.autocast("cpu", torch.bfloat16):
        logits = forward(model, [CHAT, "help"], REPLIES).logits
    logits.sum().backward()
    frozen = [key for key, weight in model.named_parameters() if weight.grad is None]
    assert logits.dtype == torch.float32 and frozen == (["table.weight"] if name == "drmm" else [])


def test_checkpoints_load_with_and_without_the_package(tmp_path):
    expected = {name: scores(shaken(name), CHAT, REPLIES) for name in PARAMETERS}
    for name in PARAMETERS:
        shaken(name).save_pretrained(tmp_path / name)
        assert scores(AutoModel.from_pretrained(tmp_path / name), CHAT, REPLIES) == pytest.approx(expected[name])
    program = f"""
import json, sys
sys.modules["arm_hf"] = None
from transformers import AutoModel
found = {{}}
for name in {sorted(PARAMETERS, key="dmn-prf".__eq__)}:
    assert "bm25s" not in sys.modules
    hits = AutoModel.from_pretrained(name, trust_remote_code=True).rank({CHAT}, {REPLIES})
    found[name] = [hit["score"] for hit in sorted(hits, key=lambda hit: hit["corpus_id"])]
print(json.dumps(found))
"""
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout) == {name: pytest.approx(row, abs=1e-5) for name, row in expected.items()}


def test_all_word_presets_start_from_the_same_vectors(chats_file):
    conversations = load_conversations(chats_file)
    models = [starting_model(PRESETS[name], None, conversations, {}) for name in ("arm-paper", "drmm", "arc-ii")]
    assert all(model.get_input_embeddings().weight.equal(models[1].table.weight) for model in models)
    common, rare, unknown = models[1].log_idf[models[1].tokenizer.convert_tokens_to_ids(["the", "disk", "[UNK]"])]
    assert common < rare < unknown


def test_a_joined_context_keeps_its_last_words():
    model = shaken("dual-encoder")
    chat = [{"role": "user", "content": "wifi " * 500 + "help"}, {"role": "assistant", "content": "old\ndisk? " * 4}]
    assert model.window(to_turns(chat)) == [(0, "wifi help" + " old disk ?" * 4)]


def test_only_dmn_prf_takes_a_glossary():
    with pytest.raises(ValueError, match="smn can't read a glossary"):
        build("smn", use_knowledge=True)


def test_smn_shows_its_word_similarities():
    model = shaken("smn")
    (turn,) = model.explain("my old disk", "run fsck")["turns"]
    expected = vectors(model, "my old disk") @ vectors(model, "run fsck").T
    np.testing.assert_allclose(turn["matrix"], expected.detach(), atol=1e-4)


@pytest.mark.parametrize("name", EQUATIONS)
@pytest.mark.parametrize("seed", range(2))
@torch.no_grad()
def test_logits_follow_the_plain_equations(name, seed):
    """With texts from one word to past the limit, unknown words, and more turns than are read."""
    model, draw = shaken(name), random.Random(seed)

    def text(*lengths):
        return " ".join(draw.choices([*WORDS, "frobnitz", "quux", "HTOP"], k=draw.choice(lengths)))

    talks = [[text(1, 2, 5, 20) for _ in range(count)] for count in (1, 3, 12)]
    chats = [[{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(talk)] for talk in talks]
    replies = [text(1), text(3, 6), text(14, 20)]
    expected = torch.tensor([[EQUATIONS[name](model, talk[-10:], reply) for reply in replies] for talk in talks])
    found = (forward(model, chats, replies).logits - model.config.logit_offset) / model.config.logit_scale
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5)
    assert expected.std(0).min() > 1e-3 < expected.std(1).min()  # no saturated layer hides a difference


@torch.no_grad()
def test_drmm_follows_the_equations():
    model, query, reply = shaken("drmm"), "my old disk frobnitz", "fsck the disk disk frobnitz"
    cosines = functional.cosine_similarity(vectors(model, query)[:, None], vectors(model, reply), dim=2)
    bins = (29 * (cosines + 1) / 2 + 1e-4).long()
    counts = functional.one_hot(bins, 30).sum(1)
    expected = model.perceptron(torch.log10(1.0 + counts)).mean()  # this model's words all have the same IDF
    assert raw_output(model, query, reply) == pytest.approx(expected.item(), abs=1e-3)
    assert raw_output(model, "frobnitz", "frobnitz") > raw_output(model, "frobnitz", "quux")


@torch.no_grad()
def test_arc_ii_follows_the_equations():
    model, query, reply = shaken("arc-ii"), "my old disk is slow", "run fsck on the disk"
    a = model.context_filters(functional.pad(vectors(model, query).flip(0).T, (0, 15)))
    b = model.reply_filters(functional.pad(vectors(model, reply).T, (0, 4)))
    z = functional.pad(a, (1, 1))[:, :, None] + functional.pad(b, (1, 1))[:, None]
    z = functional.max_pool2d(functional.conv2d(z, model.first.weight, model.first.bias).relu(), 3)
    expected = model.classifier(functional.max_pool2d(model.second(z).relu(), 3).flatten())
    assert raw_output(model, query, reply) == pytest.approx(expected.item(), abs=1e-4)


@pytest.mark.parametrize("turns", [1, 2, 3, 9])
@torch.no_grad()
def test_dam_follows_the_equations(turns):
    def block(layer, queries, keys):
        return layer(queries, (queries @ keys.T / 4).softmax(1) @ keys)

    model, reply = shaken("dam"), " ".join(WORDS[: turns + 4])
    chat = [{"role": ("user", "assistant")[n % 2], "content": " ".join(WORDS[n : 2 * n + 1])} for n in range(turns)]
    volume = torch.zeros(4, 9, 14, 14)
    for depth, message in enumerate(chat):
        u, r = vectors(model, message["content"]), vectors(model, reply)
        for level in range(2):
            crossed = block(model.turn_blocks[level], u, r) @ block(model.reply_blocks[level], r, u).T
            volume[2 * level : 2 * level + 2, depth, : len(u), : len(r)] = torch.stack([u @ r.T, crossed]) / 4
            u, r = block(model.layers[0], u, u), block(model.layers[0], r, r)
    for filters in (model.first, model.second):
        volume = functional.max_pool3d(functional.elu(filters(volume)), 3, ceil_mode=True)
    assert raw_output(model, chat, reply) == pytest.approx(model.classifier(volume.flatten()).item(), rel=1e-3)


def test_feedback_appends_the_commonest_words_of_the_entries_found():
    model = small("dmn-prf")
    model.add_knowledge({"htop": None, "disk": "The slow, slow, old disk is slow.", "wifi": "router"})

    def words(reply):
        return model.tokenizer.convert_ids_to_tokens((model._expanded(packed(model, [reply])).codes & ID_MASK).tolist())

    assert words("try wifi")[:2] == ["try", "wifi"] and sorted(words("try wifi")[2:]) == ["router", "wifi"]
    assert words("old")[:3] in (["old", "disk", "slow"], ["old", "slow", "disk"])
    assert sorted(words("frobnitz")[1:]) == ["[UNK]", "disk", "fsck", "old", "run"]
    assert words("the is") == ["the", "is"] and words("") == ["[PAD]"]
    bank, before = model.index(["try wifi"]), scores(model, CHAT, ["try wifi"])
    model.add_knowledge({"wifi": "printer"})
    assert scores(model, CHAT, bank) == scores(model, CHAT, ["try wifi"]) != before
