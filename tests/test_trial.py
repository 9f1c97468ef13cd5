"""The fair trial: its fast arithmetic against the models' own, its choices, and the whole recipe at a tiny size."""

import json
import multiprocessing.dummy
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from datasets import Dataset
from tiny import WORDS, chats, script, write_chats

from arm_hf.data.conversations import load_conversations
from arm_hf.evaluation import figures
from arm_hf.evaluation.examples import Example
from arm_hf.model.network import share_turns
from arm_hf.training import vocabulary
from arm_hf.training.batches import Rows
from arm_hf.training.presets import PRESETS
from arm_hf.trial import layout
from arm_hf.trial.corpus import corpus_of
from arm_hf.trial.forward import logits_of
from arm_hf.trial.run import LOSSES, Run, ranks_in, stopped_improving
from arm_hf.trial.search import SYSTEMS, Search, finished
from arm_hf.trial.tables import keyword_turns, verdict
from arm_runtime.text.conversation import to_turns

GLOSSARY = {"htop": "says which one is slow", "Frobnitz quux": "run fsck on the old disk", "the": "one"}


def shaken(system, side):
    torch.manual_seed(0)
    preset, tokenizer = PRESETS[system], vocabulary.word_tokenizer(WORDS)
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 16, "max_tokens": side}
    model = preset.model_class(preset.model_class.config_class(**sizes, **preset.config)).eval()
    model.tokenizer = tokenizer
    if model.config.use_knowledge:
        model.add_knowledge(GLOSSARY)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.mul_(0.4 if "table" in name else 1).add_(0.08 * torch.randn_like(parameter))
    return model


def examples_and_corpus(model):
    """Texts from one word to past the limit, unknown words, and more turns than are read."""
    draw, side = random.Random(0), model.config.max_tokens

    def text():
        length = draw.choice([1, 2, 3, 4, 8, side - 2, side - 1, side + 5])
        return " ".join(draw.choices([*WORDS, "frobnitz quux", "HTOP"], k=length))

    talks = [[{"role": ("user", "assistant")[n % 2], "content": text()} for n in range(size)] for size in (3, 13, 1, 2)]
    examples = [Example(talk, [text() for _ in range(4)], [number]) for number, talk in enumerate(talks)]
    records = [{"messages": talk * 3} for talk in talks] + list(chats(20))
    rows = Rows(load_conversations(Dataset.from_list(records).to_pandas()), {})
    return examples, corpus_of(model, rows, {"dev": examples})


def own_logits(model, conversations, replies):
    turns, windows = share_turns([model.window(to_turns(messages)) for messages in conversations])
    tokens = model.tokenize([text for _, text in turns] + list(replies))
    return model(**model.inputs(tokens, turns, windows, [model.glossary])).logits


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("side", [12, 50])
def test_groups_give_the_models_own_logits_and_gradients(system, side):
    model = shaken(system, side)
    examples, corpus = examples_and_corpus(model)
    windows = corpus["dev_windows"].reshape(2, 2, -1)
    found = logits_of(model, layout.lay_out(corpus, windows, corpus["dev_candidates"][::2], True, "cpu"))
    pairs = examples[:2], examples[2:]
    expected = torch.cat([own_logits(model, [e.messages for e in pair], pair[0].candidates) for pair in pairs])
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5)
    assert expected.std(0).min() > 1e-3 < expected.std(1).min()
    weights = torch.randn_like(found)
    gradients = (torch.autograd.grad(logits, list(model.parameters()), weights) for logits in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_ranks_come_in_the_order_of_the_examples(monkeypatch):
    monkeypatch.setattr(layout, "_MEASURED_TURNS", 8)
    model = shaken("arm-paper", 12)
    examples, corpus = examples_and_corpus(model)
    batches = layout.measured_batches(corpus, "dev", True, "cpu")
    rows = [own_logits(model, [example.messages], example.candidates)[0] for example in examples]
    expected = [int((row >= row[example.right]).sum()) for row, example in zip(rows, examples, strict=True)]
    assert len(batches) > 1 and ranks_in(model, batches, corpus["dev_right"]) == expected


def test_a_reply_is_not_wrong_in_its_own_thread_or_where_it_is_right():
    _, corpus = examples_and_corpus(shaken("smn", 12))
    corpus["train_threads"] = corpus["train_replies"] % 2
    batch, offsets = next(layout.training_batches(corpus, np.random.default_rng(0), False, "cpu"))
    texts = [tuple(batch.ids[:, text].tolist()) for text in batch.replies.flatten()]
    for context, row in enumerate(offsets):
        own = context % layout.REPLIES
        allowed = [texts[context - own + column] for column in (row == 0).nonzero()[:, 0]]
        assert row[own] == 0 and allowed.count(texts[context]) == 1
    assert 0.1 < (offsets == 0).float().mean() < 0.9


def test_the_binary_loss_weighs_the_wrong_replies_as_much_as_the_right_one():
    logits, offsets = torch.tensor([[7.0, 4.0, 6.0, 99.0]]), torch.tensor([[0, 0, 0, -1e4]])
    right, first, second = torch.tensor([2.0, -1.0, 1.0]).sigmoid()
    expected = -right.log() - ((1 - first).log() + (1 - second).log()) / 2
    torch.testing.assert_close(LOSSES["binary"](logits, torch.tensor([0]), offsets), expected)


@pytest.mark.parametrize(
    ("curve", "stops"),
    [([0.4, 0.3, 0.2], False), ([0.4, 0.3, 0.2, 0.4005], True), ([0.1, 0.4, 0.3, 0.2, 0.41], False)],
)
def test_a_run_stops_after_three_checks_without_a_gain(curve, stops):
    assert stopped_improving(curve) == stops


def test_the_loss_is_shared_and_each_system_has_its_own_best_setting():
    search = Search([(0.5, 1.0), (0.0, 1.0)], seeds=2)
    results = {
        Run(system, loss, dropout, 1.0, 0): {"curve": [0.3 + 0.1 * (loss == "binary") - 0.1 * dropout, 0.1]}
        for system in SYSTEMS
        for loss in LOSSES
        for dropout in (0.5, 0.0)
    }
    results[Run("smn", "ours", 0.5, 1.0, 0)]["curve"].append(0.45)
    results[Run("arm-k", "binary", 0.5, 1.0, 0)]["curve"].append(0.42)
    assert search.final("smn", results) == [Run("smn", "binary", 0.0, 1.0, seed) for seed in (0, 1)]
    assert search.final("arm-k", results)[0].dropout == 0.5


@pytest.mark.parametrize(
    ("hits", "outcome"),
    [((70, 80), "reproduced"), ((20, 30), "contradicted"), ((50, 100), "not reproduced"), ((52, 52), "not reproduced")],
)
def test_a_verdict_needs_every_seed_and_significance(hits, outcome):
    own, other = (np.array([np.arange(100) < count for count in counts], float) for counts in (hits, (49, 51)))
    assert verdict(own, other[:, ::-1])["Verdict"] == outcome


def test_keyword_turns_name_a_rare_keyword_in_the_last_turn_or_the_right_reply():
    model = shaken("arm-paper", 12)
    cases = [("htop", "old", "so"), ("so", "htop", "old"), ("the", "the disk", "old"), ("so", "old", "htop")]
    examples = [Example([{"role": "user", "content": asked}], replies, [0]) for asked, *replies in cases]
    rows = Rows(load_conversations(Dataset.from_list(list(chats(6))).to_pandas()), {})
    corpus = corpus_of(model, rows, {"test": examples})
    assert keyword_turns(corpus).tolist() == [True, True, False, False]


def test_the_recipe_runs_the_whole_trial_and_resumes(tmp_path, monkeypatch, capsys):
    trial, recorded = script("recipes/trial"), {}
    monkeypatch.setattr(trial.multiprocessing, "get_context", lambda _: multiprocessing.dummy)  # spares the imports
    monkeypatch.setattr(figures, "record", recorded.__setitem__)
    for system in SYSTEMS:
        small = PRESETS[system].config | {"max_tokens": 8, "hidden_size": 16}
        monkeypatch.setitem(PRESETS, system, replace(PRESETS[system], config=small))
    data, glossary = write_chats(tmp_path / "chats.jsonl", list(chats(12))), tmp_path / "glossary.json"
    glossary.write_text(json.dumps({"fsck": "run on the disk"}))
    files = [f"--{name}_file={data}" for name in ("train", "validation", "test")] + [f"--knowledge_file={glossary}"]
    command = [str(tmp_path / "out"), "--rates=0.003", "--max_epochs=1"]
    with pytest.raises(SystemExit, match="give --knowledge_file"):
        trial.main([*command, *files[:3]])

    trial.main([*command, *files, "--seeds=2"])
    first = finished(tmp_path / "out")
    assert len(first) == 16 and {result["stopped"] for result in first.values()} == {"cap"}
    assert "ARM beats SMN" in capsys.readouterr().out and not recorded

    trial.main([*command, "--seconds=0", "--record"])
    added = [(run.seed, r["stopped"]) for run, r in finished(tmp_path / "out").items() if r != first.get(run)]
    assert added == [(2, "time")] * 4
    assert [row["Best epochs"] for row in recorded["trial-test"]] == ["1.0†, 1.0†, 1.0†"] * 4
