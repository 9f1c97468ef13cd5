"""Saves replace only our own files, and keep them as private as they were."""

import json
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from tiny import CHAT, REPLIES, scores, tiny_model

import arm_hf
from arm_hf_cli import main
from arm_runtime.storage import staged

posix = pytest.mark.skipif(os.name != "posix", reason="needs file modes")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def modes(folder):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["layers.py", "glossary.json", "tokenizer.json", "config.json", "model.safetensors"])
def test_a_model_replaces_no_file_of_the_users(model, model_folder, chats_file, tmp_path, capsys, name):
    (tmp_path / name).write_text(mine := '{"mine": 1}')
    with pytest.raises(ValueError, match=f"{name}: saving would replace"):
        model.save_pretrained(tmp_path)
    flags = ["--train_file", chats_file, "--output_dir", tmp_path, "--model_name_or_path", model_folder]
    assert main(["train", *map(str, flags), "--overwrite_output_dir"]) == 1
    assert name in capsys.readouterr().err and contents(tmp_path) == {name: mine.encode()}


@pytest.mark.parametrize("name", ["bank.json", "bank.safetensors"])
def test_a_bank_replaces_no_file_of_the_users(model, tmp_path, capsys, name):
    (tmp_path / name).write_text(mine := json.dumps(REPLIES))
    with pytest.raises(ValueError, match=f"{name}: saving would replace"):
        model.index(REPLIES).save(tmp_path)
    assert main(["index", "not-read.txt", str(tmp_path)]) == 1
    assert name in capsys.readouterr().err and contents(tmp_path) == {name: mine.encode()}


def test_a_new_model_takes_away_the_old_ones_files_and_no_others(model, tmp_path):
    model.save_pretrained(tmp_path)
    mine = {"notes.py": b"from .layers import unit\n", "README.md": b"mine", "modeling_smn.py": b""}
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    tiny_model("gru").save_pretrained(tmp_path)
    assert "matching.py" not in contents(tmp_path) and mine.items() <= contents(tmp_path).items()


def test_no_old_weights_outlive_a_save(tmp_path):
    for seed, size in enumerate(["1GB", "10KB", "20KB", "1GB"]):
        (model := tiny_model(seed=seed)).save_pretrained(tmp_path / "reused", max_shard_size=size)
        model.save_pretrained(tmp_path / str(seed), max_shard_size=size)
        assert contents(tmp_path / "reused").keys() == contents(tmp_path / str(seed)).keys()
        assert scores(arm_hf.load(tmp_path / "reused"), CHAT, REPLIES) == scores(model, CHAT, REPLIES)


def test_saves_at_once_leave_one_whole_save_and_no_litter(tmp_path):
    together = threading.Barrier(4)

    def save(number):
        together.wait()
        for _ in range(5):
            with staged(tmp_path) as stage:
                for name in "abc":
                    (stage / name).write_text(str(number))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, range(4)))
    assert contents(tmp_path).keys() == set("abc") and len(set(contents(tmp_path).values())) == 1


@posix
def test_a_save_keeps_modes(model, tmp_path):
    model.save_pretrained(tmp_path)
    for name, mode in (("model.safetensors", 0o600), ("glossary.json", 0o640), ("config.json", 0o666)):
        (tmp_path / name).chmod(mode)
    before = modes(tmp_path)
    model.save_pretrained(tmp_path)
    assert modes(tmp_path) == before
    model.save_pretrained(tmp_path, max_shard_size="10KB")
    assert {mode for name, mode in modes(tmp_path).items() if name.startswith("model-")} == {0o600}


@posix
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_a_bank_is_as_private_as_its_replies(model_folder, tmp_path, mode):
    (replies := tmp_path / "replies.txt").write_text("\n".join(REPLIES))
    usual = stat.S_IMODE(replies.stat().st_mode)
    replies.chmod(mode)
    assert main(["index", str(replies), str(tmp_path / "bank"), "--model", str(model_folder)]) == 0
    assert set(modes(tmp_path / "bank").values()) == {usual & (mode | mode >> 1 & 0o022)}
