"""The onnxruntime engine against the torch one, and the choice between them."""

import copy
import functools
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import CHAT, REPLIES, WORDS, scores, tiny_model

import arm_hf
import arm_runtime
from arm_hf.model import export
from arm_hf.model.torch_engine import TorchEngine
from arm_hf.training.vocabulary import word_tokenizer
from arm_runtime.onnx_engine import OnnxEngine
from arm_runtime.onnx_graph import GRAPHS
from arm_runtime.parallel import parallel_map

SHAPES = [
    {},
    {"separate_encoders": False, "scope_size": 0, "match_words": False},
    {"use_knowledge": False, "num_heads": 1, "head_size": 16, "match_size": 1},
    {"hidden_size": 40, "convolution_size": 3, "num_heads": 3, "head_size": 5, "match_size": 130, "max_turns": 24},
]
GLOSSARY = {"htop": "says which one is slow", "old disk": "run fsck", "Frobnitz": "the wifi " * 70}
words = st.sampled_from([*WORDS, "HTOP", "frobnitz", "old disk", "?", "Disk", "😀", "привет", "\n"])
texts = st.builds(lambda some, times: " ".join(some * times), st.lists(words, max_size=12), st.sampled_from([1, 1, 15]))
messages = st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant"]), "content": texts})


def on_torch(model):
    twin = copy.deepcopy(model)
    twin.register_forward_hook(lambda *_: None)
    assert isinstance(twin.engine(), TorchEngine) and isinstance(model.engine(), OnnxEngine)
    return twin


@functools.cache
def twins(number):
    model = tiny_model(**SHAPES[number])
    if model.config.use_knowledge:
        model.add_knowledge(GLOSSARY)
    return model, on_torch(model)


@pytest.mark.skipif(not torch.__version__.startswith("2.16."), reason="another torch may trace other, equal graphs")
def test_the_graphs_are_those_of_the_torch_code():
    stored = {path.stem: path.read_bytes() for path in GRAPHS.glob("*.onnx")}
    stale = {name for name, _ in stored.items() ^ export.graphs().items()}
    assert not stale, "run: python -m arm_hf.model.export"


@pytest.mark.parametrize("shape", range(len(SHAPES)))
@given(
    chats=st.lists(st.lists(messages, max_size=14), min_size=1, max_size=3),
    replies=st.lists(texts, min_size=1, max_size=9),
    as_bank=st.booleans(),
)
def test_the_engines_agree(shape, chats, replies, as_bank):
    def ranked(model):
        found = model.rank_batch(chats, model.index(replies) if as_bank else replies)
        return [[hit["score"] for hit in sorted(hits, key=lambda hit: hit["corpus_id"])] for hits in found]

    np.testing.assert_allclose(*map(ranked, twins(shape)), atol=1e-4)


def test_the_engines_agree_on_the_bundled_model_its_explanations_and_its_shortlist():
    replies = [f"{a} the {b} {c}" for a in WORDS[:12] for b in WORDS[12:24] for c in WORDS[24:30]]
    models = arm_runtime.load(), on_torch(arm_hf.load())
    ours, theirs = (model.rank(CHAT, model.index(replies), top_k=20) for model in models)
    assert ours == [pytest.approx(hit, abs=1e-4) for hit in theirs]
    ours, theirs = (model.explain(CHAT, "try htop")["turns"][2] for model in models)
    np.testing.assert_allclose(ours["matrix"], theirs["matrix"], atol=1e-4)
    assert models[0].fingerprint() == models[1].fingerprint()


@pytest.mark.parametrize("size", [1, 700, 40_000])
def test_a_scan_is_close_to_the_product(size):
    draw = np.random.default_rng(0)
    keys, query = draw.normal(0, 0.25, (size, 16)).astype(np.float16), draw.normal(0, 1, 16).astype(np.float32)
    for model in twins(0):
        engine = copy.copy(model.engine())
        engine.threads = 2
        np.testing.assert_allclose(engine.scanner(keys)(query), keys.astype(np.float32) @ query, atol=0.06)


def a_step(model):
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.Adam(model.parameters(), lr=0.1, fused=True).step()


EDITS = {
    "a fused step": a_step,
    "in place": lambda model: model.encoder.table.weight.detach()[300:, 1].add_(3),
    "through data": lambda model: model.matcher.head_mix.data.mul_(2),
    "new data": lambda model: setattr(model.classifier.bias, "data", torch.ones(1)),
    "a new parameter": lambda model: setattr(model.classifier, "bias", torch.nn.Parameter(torch.ones(1))),
    "a new layer": lambda model: setattr(model, "classifier", torch.nn.Linear(6, 1)),
    "another kind of layer": lambda model: model.matcher.summary.__setitem__(1, torch.nn.Tanh()),
    "a hook": lambda model: model.classifier.register_forward_hook(lambda _, __, output: output + 1),
    "a tokenizer": lambda model: setattr(model, "tokenizer", word_tokenizer(WORDS)),
    "a setting": lambda model: setattr(model.config, "max_tokens", 2),
}


@pytest.mark.parametrize("edit", EDITS)
def test_no_edit_leaves_stale_scores(model, edit):
    before = scores(model, CHAT, REPLIES)
    EDITS[edit](model)
    after = scores(model, CHAT, REPLIES)
    assert after == pytest.approx(scores(copy.deepcopy(model), CHAT, REPLIES), abs=1e-6)
    assert after != pytest.approx(before, abs=1e-3)


@pytest.mark.parametrize("package", [arm_hf, arm_runtime])
def test_a_loaded_model_does_not_follow_its_file(package, tmp_path):
    for seed in (0, 1):
        tiny_model(seed=seed).save_pretrained(tmp_path / str(seed))
    model = package.load(tmp_path / "0")
    shutil.copyfile(tmp_path / "1/model.safetensors", tmp_path / "0/model.safetensors")
    assert scores(model, CHAT, REPLIES) == pytest.approx(scores(tiny_model(seed=0), CHAT, REPLIES), abs=1e-6)


def test_lowered_precision_does_not_reach_scores():
    model, seen = tiny_model("gru"), []
    model.classifier.register_forward_hook(lambda *_: seen.append(torch.backends.mkldnn.matmul.fp32_precision))
    before, torch.backends.mkldnn.matmul.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision, "bf16"
    try:
        model.rank(CHAT, REPLIES)
        assert seen == ["ieee"] and torch.backends.mkldnn.matmul.fp32_precision == "bf16"
    finally:
        torch.backends.mkldnn.matmul.fp32_precision = before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("kind", ["convolution", "gru"])
def test_a_process_that_forks_after_ranking_ranks_in_the_child(kind):
    threads, replies, fork = torch.get_num_threads(), REPLIES * 300, multiprocessing.get_context("fork")
    torch.set_num_threads(2)
    try:
        model, queue = tiny_model(kind), fork.Queue()
        expected = model.rank(CHAT, replies)[0]["score"]
        fork.Process(target=lambda: queue.put(model.rank(CHAT, replies)[0]["score"]), daemon=True).start()
        assert queue.get(timeout=60) == pytest.approx(expected, abs=1e-5)
    finally:
        torch.set_num_threads(threads)


def test_work_side_by_side_keeps_its_order_and_its_errors():
    assert parallel_map(str, range(500), 3) == list(map(str, range(500)))
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda number: 1 / (number - 250), range(500), 3)


@pytest.mark.parametrize("shard_size", ["1GB", "10KB"])
def test_the_runtime_opens_a_saved_model_and_shares_its_banks(model, tmp_path, shard_size, caplog):
    model.add_knowledge(GLOSSARY)
    model.save_pretrained(tmp_path / "inner", max_shard_size=shard_size)
    model.index(REPLIES).save(tmp_path / "bank")
    for package in (arm_hf, arm_runtime):
        loaded = pickle.loads(pickle.dumps(package.load(tmp_path, subfolder="inner")))
        assert scores(loaded, CHAT, loaded.load_bank(tmp_path / "bank")) == pytest.approx(scores(model, CHAT, REPLIES))
    assert "other weights" not in caplog.text


@pytest.mark.parametrize("kind", ["gru", "backbone"])
def test_the_runtime_says_what_other_presets_need(kind, tmp_path):
    tiny_model(kind).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"only the preset `arm`.*pip install \."):
        arm_runtime.load(tmp_path)


@pytest.mark.parametrize("settings", [{"scope_size": 0}, {"match_size": 7}, {"num_heads": 1}])
def test_the_runtime_refuses_another_models_weights(model, tmp_path, settings):
    model.save_pretrained(tmp_path / "model")
    tiny_model(**settings).save_pretrained(tmp_path / "other")
    shutil.copy(tmp_path / "other/model.safetensors", tmp_path / "model")
    with pytest.raises(ValueError, match=r"model\.safetensors is missing, damaged or not this model's"):
        arm_runtime.load(tmp_path / "model")


def test_ranking_on_the_command_line_imports_no_torch():
    files = [Path(__file__).parents[1] / "examples" / name for name in ("chat.json", "replies.txt")]
    command = [sys.executable, "-X", "importtime", "-m", "arm_hf_cli", "rank", *files]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "htop" in done.stdout and not {"torch", "transformers", "datasets", "scipy"} & set(done.stderr.split())
