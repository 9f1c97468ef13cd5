import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tiny import REPLIES, TOPICS, chats, write_chats
from transformers import TrainerCallback

import arm_hf
from arm_hf.data.conversations import load_conversations
from arm_hf.training.batches import Collator, Rows
from arm_hf.training.run import Options, train
from arm_hf.training.splits import hold_out
from arm_hf_cli import main

QUICK = ["--max_steps", "6", "--save_steps", "2", "--per_device_train_batch_size", "8"]


@pytest.fixture
def options(chats_file, model_folder, tmp_path):
    return Options(str(chats_file), str(tmp_path / "out"), model_name_or_path=str(model_folder))


class Killed(Exception):
    pass


class Watch(TrainerCallback):
    def __init__(self, kill_at=None):
        self.steps, self.kill_at = [], kill_at

    def on_step_end(self, args, state, control, **_):
        self.steps.append(state.global_step)
        if state.global_step == self.kill_at:
            raise Killed


def interrupt(options):
    with pytest.raises(Killed):
        train(options, QUICK, callbacks=[Watch(kill_at=5)])


def command(options, *flags):
    files = [f"--{name}={getattr(options, name)}" for name in ("train_file", "output_dir", "model_name_or_path")]
    return main(["train", *files, *QUICK, *flags])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def interrupted(chats_file, model_folder, tmp_path_factory):
    interrupt(
        Options(str(chats_file), str(folder := tmp_path_factory.mktemp("run")), model_name_or_path=str(model_folder))
    )
    return folder


@pytest.fixture
def unfinished(interrupted, options):
    """Puts an unfinished run into the output folder, and gives its files."""
    return contents(shutil.copytree(interrupted, options.output_dir))


@pytest.mark.parametrize("preset", ["arm", "arm-minilm", "arm-paper"])
def test_each_preset_learns_from_scratch(preset, encoder_folder, tmp_path):
    logs = write_chats(tmp_path / "chats.jsonl", chats(120))  # enough for each topic to join a vocabulary
    start = [] if preset == "arm-paper" else ["--model-name-or-path", str(encoder_folder)]
    small = "--config max_tokens=14 --max-steps 120 --per-device-train-batch-size 6 --learning-rate 3e-3"
    files = ["--train-file", str(logs), "--output-dir", str(folder := tmp_path / "out")]
    assert main(["train", "--preset", preset, *files, *start, *small.split()]) == 0
    model = arm_hf.load(folder)
    assert [model.rank(f"help my {topic} is broken", REPLIES)[0]["text"] for topic in TOPICS] == list(TOPICS.values())
    assert not any(str(encoder_folder).encode() in path.read_bytes() for path in folder.iterdir())


def test_training_again_stays_nearer_the_old_weights_than_the_new(options, tmp_path):
    def again(name, **settings):
        more = {"output_dir": str(tmp_path / name), "model_name_or_path": options.output_dir, **settings}
        return train(replace(options, **more), [*QUICK, "--eval_strategy=no"])[0].state_dict()

    old = train(options, QUICK)[0].state_dict()
    kept, free = again("kept"), again("free", retain=0)
    assert not all(old[name].equal(free[name]) for name in old)
    for name in old:
        torch.testing.assert_close(kept[name], 0.65 * old[name] + 0.35 * free[name])


def test_of_equal_checkpoints_the_latest_is_kept(options):
    class Best(TrainerCallback):
        def on_train_end(self, args, state, control, **_):
            self.step = state.best_global_step

    train(options, [*QUICK, "--learning_rate", "0"], callbacks=[best := Best()])
    assert best.step == 6


def test_the_default_start_is_the_bundled_model_without_its_glossary(chats_file, tmp_path, capsys):
    (replies := tmp_path / "replies.txt").write_text("\n".join(REPLIES))
    arguments = ["--replies_file", str(replies)]
    assert main(["train", "--train_file", str(chats_file), "--output_dir", str(tmp_path / "out"), *arguments]) == 0
    model = arm_hf.load(tmp_path / "out")
    assert (model.glossary.entries, model.config.calibration_candidates) == ({}, len(REPLIES))
    capsys.readouterr()
    assert main(["evaluate", str(chats_file), "--model", str(tmp_path / "out"), "--json", *arguments]) == 0
    measured = json.loads(capsys.readouterr().out)
    assert measured["r@1"] == 1 > measured["tfidf_r@1"]
    assert measured["thresholds"][0]["coverage"] == measured["thresholds"][0]["precision"] == 1


def test_personal_data_reaches_no_file(options, tmp_path):
    records = list(chats())
    for number, record in enumerate(records):
        planted = "zorblat mail quentinxy@wexmoor.example call 555-0147-8823 or 07700900461 or +44 7946 0958"
        record["messages"][0]["content"] += f" {planted}" + " I am Ximenarra Okonkwoz" * 20 * (number < 4)
    options.train_file = str(write_chats(tmp_path / "private.jsonl", records))
    train(options, QUICK)
    stored = b"".join(path.read_bytes() for path in Path(options.output_dir).rglob("*")).lower()
    assert b"zorblat" in stored  # a word of the trade does join the vocabulary
    for secret in ["quentinxy", "wexmoor", "ximenarra", "okonkwoz", "07700900461", '▁0147"', '▁7946"', str(tmp_path)]:
        assert secret.lower().encode() not in stored


def test_whole_threads_are_held_out(tmp_path):
    records = [{**record, "thread": str(number // 3)} for number, record in enumerate(chats())]
    kept, held = hold_out(load_conversations(write_chats(tmp_path / "threads.jsonl", records)), "threads.jsonl")
    assert len(kept) + len(held) == len(records)
    assert len(held) and not set(kept["group"]) & set(held["group"])


def test_later_replies_are_masked_and_earlier_ones_compete(model, tmp_path):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate("abcd")]
    rows = Rows(load_conversations(write_chats(tmp_path / "one.jsonl", [{"messages": messages}])), {})
    assert (Collator(model, rows, augment=False)([rows[0]])["logit_offsets"] < 0).tolist() == [
        [False, True],
        [False, False],
    ]


def test_a_finished_model_is_never_overwritten_unasked(options):
    train(options, QUICK)
    assert not list(Path(options.output_dir).glob("checkpoint-*"))
    before = arm_hf.load(options.output_dir).fingerprint()
    with pytest.raises(ValueError, match="holds a finished model"):
        train(options, QUICK)
    options.overwrite_output_dir = True
    interrupt(options)
    assert arm_hf.load(options.output_dir).fingerprint() == before
    train(options, [*QUICK, "--learning_rate", "0.01"])
    assert arm_hf.load(options.output_dir).fingerprint() != before


@pytest.mark.parametrize(("torn", "steps"), [(False, [5, 6]), (True, [3, 4, 5, 6])])
def test_resumes_from_the_newest_complete_checkpoint(options, unfinished, torn, steps):
    if torn:
        Path(options.output_dir, "checkpoint-4", "trainer_state.json").write_text('{"global_')
    train(options, QUICK, callbacks=[watch := Watch()])
    assert watch.steps == steps


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_named_and_loses_no_checkpoint(options):
    last = Path(options.output_dir, "checkpoint-6")

    class Fill(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 5:
                last.mkdir()
                (last / "optimizer.pt").symlink_to("/dev/full")

    with pytest.raises(OSError, match="disk is full"):
        train(options, QUICK, callbacks=[Fill()])
    train(options, QUICK, callbacks=[watch := Watch()])
    assert watch.steps == [5, 6]


def test_does_not_resume_on_other_data(options, unfinished, tmp_path):
    options.train_file = str(write_chats(tmp_path / "other.jsonl", chats(seed=1)))
    with pytest.raises(ValueError, match="training data differed"):
        train(options, QUICK)
    options.overwrite_output_dir = True
    train(options, QUICK, callbacks=[watch := Watch()])
    assert watch.steps[0] == 1
    assert not list(Path(options.output_dir).glob("checkpoint-*"))


@pytest.mark.parametrize(
    "flags", ["--seed 1", "--max_steps 8", "--warmup_steps 2", "--optim sgd", "--training_tokens 64"]
)
def test_does_not_resume_with_other_flags(flags, unfinished, options, capsys):
    assert command(options, *flags.split()) == 1
    assert f"{flags.split()[0]} differed" in capsys.readouterr().err
    assert command(options, *flags.split(), "--resume_from_checkpoint", f"{options.output_dir}/checkpoint-4") == 1
    assert contents(options.output_dir) == unfinished


@pytest.mark.parametrize(
    "flags", ["--model_name_or_path no-such-model", "--config dropuot=0.1", "--optim_args x", "--train_file no.jsonl"]
)
def test_a_run_that_does_not_start_costs_no_checkpoint(flags, unfinished, options):
    assert command(options, "--overwrite_output_dir", "--seed", "1", *flags.split()) == 1
    assert contents(options.output_dir) == unfinished


def test_a_resumed_run_keeps_the_users_copy_of_a_checkpoint(unfinished, options):
    copy = shutil.copytree(f"{options.output_dir}/checkpoint-2", f"{options.output_dir}/checkpoint-best")
    before = contents(copy)
    train(options, QUICK)
    assert contents(copy) == before
    assert [path.name for path in Path(options.output_dir).glob("checkpoint-*")] == ["checkpoint-best"]


@pytest.mark.parametrize("overwrite", [[], ["--overwrite_output_dir"]])
@pytest.mark.parametrize("name", ["README.md", "config.json", "layers.py", "glossary.json", "checkpoint-2/notes.txt"])
def test_the_users_own_files_stop_a_run(name, overwrite, options, capsys):
    (own := Path(options.output_dir, name)).parent.mkdir(parents=True)
    own.write_text("{}")
    assert command(options, *overwrite) == 1
    assert name.split("/")[0] in capsys.readouterr().err
    assert contents(options.output_dir) == {own: b"{}"}


def test_the_users_readme_beside_a_model_is_not_its_card(options, model_folder):
    (shutil.copytree(model_folder, Path(options.output_dir)) / "README.md").write_text("My notes")
    before = contents(options.output_dir)
    assert command(options, "--overwrite_output_dir") == 1
    assert contents(options.output_dir) == before


@pytest.mark.parametrize("flag", ["--train_file", "--validation_file", "--knowledge_file"])
def test_a_malformed_file_gives_one_line_before_training(flag, chats_file, tmp_path, capsys):
    good = '{"keyword": "a", "description": "b"}' if flag == "--knowledge_file" else json.dumps(next(chats()))
    (bad := tmp_path / "bad.jsonl").write_text(f"{good}\n{{oops\n")
    assert main(["train", "--train_file", str(chats_file), "--output_dir", str(tmp_path / "out"), flag, str(bad)]) == 1
    error = capsys.readouterr().err.splitlines()[-1]
    assert "bad.jsonl" in error and "line 2" in error
    assert not list(tmp_path.glob("out/*"))


SPY = """
import json, os, runpy, sys
from safetensors.torch import save_file
from arm_hf.training import run

def train(options, flags, callbacks, train=run.train):
    class Spy(run.TrainerCallback):
        def on_evaluate(self, args, state, control, model, metrics, **_):
            save_file(model.state_dict(), f"weights-{args.process_index}")
            seen = {"world": args.world_size, "examples": metrics["eval_examples"], "steps": state.max_steps}
            json.dump(seen, open(f"seen-{args.process_index}", "w"))
    return train(options, flags, callbacks=[Spy()])

run.train = train
runpy.run_path(os.environ["TRAIN_SCRIPT"], run_name="__main__")
"""


@pytest.mark.parametrize("machines", [1, 2])
def test_two_processes_share_the_work(machines, chats_file, model_folder, tmp_path):
    (tmp_path / "spy.py").write_text(SPY)
    validation = write_chats(tmp_path / "validation.jsonl", [{"messages": r["messages"][:2]} for r in chats(7)])
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --num_machines {machines} "
    launch += f"--main_process_ip 127.0.0.1 --main_process_port {port}"
    flags = ["--train_file", chats_file, "--validation_file", validation, "--model_name_or_path", model_folder]
    flags += "--output_dir out --use_cpu --num_train_epochs 1 --per_device_train_batch_size 10".split()  # noqa: SIM905
    script = Path(__file__).parents[1] / "scripts" / "train.py"
    environment = {**os.environ, "TRAIN_SCRIPT": str(script), "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [sys.executable, *launch.split(), "--machine_rank", str(rank), "spy.py", *flags],
            cwd=tmp_path,
            env=environment,
        )
        for rank in range(machines)
    ]
    assert [process.wait(timeout=240) for process in processes] == [0] * machines
    for rank in range(2):
        assert json.loads((tmp_path / f"seen-{rank}").read_text()) == {"world": 2, "examples": 7, "steps": 3}
    first, second = (load_file(tmp_path / f"weights-{rank}") for rank in range(2))
    assert all(first[name].equal(second[name]) for name in first)
    assert arm_hf.load(tmp_path / "out").rank("help", REPLIES)
