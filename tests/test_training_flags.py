from dataclasses import fields

import pytest
import torch
from tiny import tiny_model
from transformers import TrainerCallback, TrainingArguments

from arm_hf.training import arguments
from arm_hf.training.arguments import Options, training_arguments
from arm_hf.training.run import train
from arm_hf.training.start import preset_name
from arm_hf_cli import main


@pytest.mark.parametrize(
    "flags",
    [
        "--config dropuot=0.3",
        "--config vocab_size=10",
        "--config score_bias=1",
        "--config return_dict=false",
        "--config max_turns=33",
        "--config max_turns=0",
        "--config max_turns=2.5",
        "--config dropout=1",
        "--config use_knowledge=3",
        "--label_smoothing_factor 0.1",
        "--neftune_noise_alpha 5",
        "--gradient_checkpointing",
        "--per_device_eval_batch_size 4",
        "--bf16_full_eval",
        "--do_train false",
        "--do_predict",
        "--fp16 --use_cpu",
        "--metric_for_best_model f1",
        "--metric_for_best_model r@1 --eval_strategy no",
        "--eval_steps 5 --eval_strategy epoch",
        "--adam_beta1 0.5 --optim sgd",
        "--optim galore_adamw_layerwise",
        "--train_sampling_strategy group_by_length",
        "--num_train_epochs 0",
        "--per_device_train_batch_size 0",
        "--max_steps 0",
        "--hub_token secret",
        "--hub_model_id a/b",
        "--public",
        "--retain 1",
        "--retain 0.5",
        "--device nonsense",
        "--device cpu --use_cpu false",
        "--answers_file answers.tsv",
        "--preset smn",
        "--knowledge_file {glossary} --config use_knowledge=false",
        "--training_tokens 200 --config max_tokens=100",
    ],
)
def test_a_flag_that_would_be_ignored_is_refused_by_name(flags, chats_file, model_folder, tmp_path, capsys):
    (glossary := tmp_path / "glossary.jsonl").write_text('{"keyword": "htop", "description": "Shows processes."}')
    files = [f"--train_file={chats_file}", f"--output_dir={tmp_path / 'out'}", f"--model_name_or_path={model_folder}"]
    assert main(["train", *files, *flags.format(glossary=glossary).split()]) == 1
    assert flags.split()[0] in capsys.readouterr().err.splitlines()[-1]
    assert not list(tmp_path.glob("out/*"))


def test_every_listed_flag_exists():
    assert {*arguments.LEARNING_FLAGS, *arguments._OTHER_FLAGS} <= {field.name for field in fields(TrainingArguments)}


@pytest.mark.parametrize(
    ("flags", "best"),
    [
        ("--do_train --do_eval --label_smoothing_factor 0 --gradient_checkpointing false", True),
        ("--load_best_model_at_end false", False),
        ("--save_strategy best", True),
        ("--save_strategy epoch", True),
        ("--eval_strategy epoch", True),
        ("--eval_strategy no", False),
    ],
)
def test_the_best_checkpoint_is_kept_unless_flags_say_otherwise(flags, best, tmp_path):
    assert training_arguments(Options("", str(tmp_path)), flags.split()).load_best_model_at_end == best


def test_the_best_checkpoint_can_be_chosen_by_loss(chats_file, model_folder, tmp_path):
    class Watch(TrainerCallback):
        def on_train_end(self, args, state, control, **_):
            self.best, self.losses = state.best_metric, [e["eval_loss"] for e in state.log_history if "eval_loss" in e]

    options = Options(str(chats_file), str(tmp_path), model_name_or_path=str(model_folder))
    train(options, ["--max_steps=4", "--eval_steps=2", "--metric_for_best_model=loss"], callbacks=[watch := Watch()])
    assert watch.best == min(watch.losses) < max(watch.losses)


def test_device_cpu_leaves_a_gpu_alone(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert training_arguments(Options("", str(tmp_path), device="cpu"), []).device.type == "cpu"


def test_a_second_gpu_brings_no_data_parallel(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    args = training_arguments(Options("", str(tmp_path)), ["--use_cpu=false", "--per_device_train_batch_size=4"])
    assert (args.n_gpu, args.train_batch_size) == (1, 4)


@pytest.mark.parametrize(("kind", "preset"), [("convolution", "arm"), ("backbone", "arm-minilm"), ("gru", "arm-paper")])
def test_a_model_goes_on_by_its_own_preset(kind, preset, tmp_path):
    tiny_model(kind).save_pretrained(tmp_path)
    assert preset_name(None, str(tmp_path)) == preset_name(preset, str(tmp_path)) == preset
