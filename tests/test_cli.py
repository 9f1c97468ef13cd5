import io
import json
import subprocess
import sys

import pytest
from tiny import CHAT, REPLIES

import arm_hf
import arm_hf_cli.train
from arm_hf.training.presets import PRESETS


def test_ranks_a_file_and_its_bank_alike(model_folder, tmp_path, capsys):
    (chat := tmp_path / "chat.json").write_text(json.dumps({"messages": CHAT}))
    (replies := tmp_path / "replies.csv").write_text(
        "ID;Reply\n" + "".join(f"00{n};{r}\n" for n, r in enumerate(REPLIES))
    )
    model = ["--model", str(model_folder)]
    assert arm_hf_cli.main(["index", str(replies), str(tmp_path / "bank"), *model]) == 0
    hits = arm_hf.load(model_folder).rank(CHAT, REPLIES, top_k=3)
    for source in (replies, tmp_path / "bank"):
        capsys.readouterr()
        assert arm_hf_cli.main(["rank", str(chat), str(source), "--top-k", "3", "--json", *model]) == 0
        assert json.loads(capsys.readouterr().out) == [pytest.approx({**h, "id": f"00{h['corpus_id']}"}) for h in hits]


def test_an_error_is_one_line(tmp_path, capsys):
    assert arm_hf_cli.main(["rank", str(tmp_path / "absent.json"), "replies.txt"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "absent.json" in line


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["rank"], ["rank", "a", "b", "--top-k", "x"]])
def test_help_and_usage_errors_import_no_library(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "arm_hf_cli", *arguments], capture_output=True, text=True
    )
    assert "usage: arm-hf" in done.stdout + done.stderr
    assert "torch" not in done.stderr


def test_offers_every_preset():
    assert sorted(arm_hf_cli.train.PRESETS) == sorted(PRESETS)


def test_prints_any_script_into_a_pipe_with_a_code_page(model_folder, tmp_path, monkeypatch):
    (chat := tmp_path / "chat.json").write_text(json.dumps(CHAT))
    (replies := tmp_path / "replies.txt").write_text("привет 🎉", "utf-8")
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert arm_hf_cli.main(["rank", str(chat), str(replies), "--model", str(model_folder)]) == 0
    assert pipe.buffer.getvalue().decode().split()[1:] == ["привет", "🎉"]


def test_an_absent_device_is_named(model_folder, tmp_path, capsys):
    (replies := tmp_path / "replies.txt").write_text("help")
    assert arm_hf_cli.main(["index", str(replies), str(tmp_path / "bank"), "--device", "cuda:99"]) == 1
    assert "--device cuda:99" in capsys.readouterr().err
