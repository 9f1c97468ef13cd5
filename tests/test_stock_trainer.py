"""Training with the stock `Trainer`."""

import random
import shutil

import pytest
import torch
from datasets import Dataset
from test_docs import blocks
from tiny import CHAT, REPLIES, chats, scores, tiny_model
from transformers import Trainer, TrainingArguments

import arm_hf
from arm_hf.data.conversations import load_conversations
from arm_hf.training.batches import Collator, Rows
from arm_hf.training.losses import ranking_loss
from arm_hf.training.presets import PRESETS


def trainer_for(model, conversations, folder, **flags):
    collator = arm_hf.RankingCollator(model, conversations)
    args = TrainingArguments(folder, max_steps=1, save_strategy="no", remove_unused_columns=False, **flags)
    return Trainer(model, args, collator, collator.dataset, compute_loss_func=collator.loss)


def test_the_manuals_program_learns(chats_file, tmp_path, monkeypatch):
    (program,) = blocks("docs/dstc7.md", "python")
    assert len(program.splitlines()) <= 20
    monkeypatch.chdir(tmp_path)
    shutil.copy(chats_file, "chats.jsonl")
    exec(program, names := {})
    saved, trainer = arm_hf.load("my-model"), names["trainer"]
    assert scores(saved, CHAT, REPLIES) == pytest.approx(scores(names["model"], CHAT, REPLIES), abs=1e-5)
    assert saved.rank("help my wifi is slow", REPLIES)[0]["text"] == "restart the wifi router"
    untrained = trainer_for(arm_hf.from_preset("smn", names["chats"]), names["chats"], tmp_path)
    rows = names["collator"].dataset.select(range(6))
    assert trainer.evaluate(rows)["eval_loss"] < 0.9 * untrained.evaluate(rows)["eval_loss"]


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_takes_a_step(name, chats_file, model_folder, encoder_folder, tmp_path):
    conversations, inputs = load_conversations(chats_file), PRESETS[name].inputs
    source = {"pieces": str(model_folder), "backbone": str(encoder_folder)}.get(inputs)
    model = arm_hf.from_preset(name, conversations, source, **{"hidden_size": 16} if inputs == "words" else {})
    before = scores(model, CHAT, REPLIES)
    trainer_for(model, conversations, tmp_path, per_device_train_batch_size=2, learning_rate=1e-3).train()
    assert type(model) is PRESETS[name].model_class
    assert torch.tensor(scores(model, CHAT, REPLIES)).sub(torch.tensor(before)).abs().max() > 0


def test_the_loss_is_that_of_the_command(model, chats_file):
    conversations = load_conversations(chats_file)
    rows, collator = Rows(conversations, {}), arm_hf.RankingCollator(model, conversations)
    random.seed(0)
    ours = Collator(model, rows, augment=True)([rows[number] for number in range(8)])
    random.seed(0)
    stock = collator([collator.dataset[number] for number in range(8)])
    targets, labels = (ours.pop("labels"), ours.pop("logit_offsets")), stock.pop("labels")
    assert collator.loss(model(**stock), labels) == ranking_loss(model(**ours), *targets, None)


def test_accumulated_batches_are_averaged(tmp_path):
    def loss(batches):
        twins = Dataset.from_list([next(chats())] * 2)
        flags = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": batches}
        return trainer_for(tiny_model("gru", dropout=0.0), twins, tmp_path, **flags).train().training_loss

    assert loss(2) == pytest.approx(loss(1))


def test_mistakes_are_named(model):
    conversations = Dataset.from_list(list(chats(2)))
    with pytest.raises(ValueError, match="the collator's `dataset`"):
        arm_hf.RankingCollator(model, conversations)([conversations[0]])
    with pytest.raises(ValueError, match="two different replies"):
        arm_hf.RankingCollator(model, Dataset.from_list([{"messages": CHAT}]))
    with pytest.raises(ValueError, match="unknown preset 'snm'"):
        arm_hf.from_preset("snm", conversations)
