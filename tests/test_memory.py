"""The memory that training leaves in a model."""

import json
import pickle
import shutil
import stat
import subprocess
import sys
from dataclasses import replace

import pytest
from sentence_encoders import SYNONYMS
from stand_in_hub import stand_in_hub
from tiny import scores, write_chats

import arm_hf
import arm_runtime
from arm_hf.training.run import Options, train
from arm_hf_cli import main
from arm_runtime.memory import sentences
from arm_runtime.memory.recall import Recall
from arm_runtime.memory.trained import MEMORY_FILE, MEMORY_FILES
from arm_runtime.text.conversation import to_turns

TEXTS = ["we will refund you", "the parcel is on its way", "reset the password", "we open from nine"]
APPROVED = [{"id": name, "text": text} for name, text in zip(["pay", 2, 3, 4], TEXTS, strict=True)]
UNSEEN = [words.split()[2] for words in SYNONYMS]
REMOTE = """
import sys
sys.modules["arm_hf"] = sys.modules["arm_runtime"] = sys.modules["onnxruntime"] = None
from transformers import AutoModel
print(AutoModel.from_pretrained(sys.argv[1], trust_remote_code=True).rank("i want money", sys.argv[2:])[0]["text"])
"""


def trained_in(folder, start, approved):
    questions = [
        (f"{opening} {word} zebra", reply["text"])
        for opening in ("where is my", "i want", "the", "when", "i forgot my")
        for reply in approved
        for word in SYNONYMS[TEXTS.index(reply["text"])].split()[:2]
    ]
    chats = [{"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]} for q, a in questions]
    (replies := folder / "replies.json").write_text(json.dumps(approved))
    files = str(write_chats(folder / "chats.jsonl", chats)), str(folder / "model")
    train(Options(*files, replies_file=str(replies), model_name_or_path=str(start)), ["--max_steps", "2"])
    return folder / "model"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, model_folder, cached_encoders):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cached_encoders[0]))
        sentences._fetch.cache_clear()
        made = trained_in(tmp_path_factory.mktemp("trained"), model_folder, APPROVED)
    sentences._fetch.cache_clear()
    return made


@pytest.fixture(scope="module")
def model(folder):
    return arm_runtime.load(folder)


def bests(model, replies):
    return [hits[0]["corpus_id"] for hits in model.rank_batch(UNSEEN, replies, 1)]


def test_applies_to_lists_and_banks_in_both_engines_with_no_download(folder, model, monkeypatch):
    monkeypatch.setattr(sentences, "_download", None)
    expected = scores(model, "cash", TEXTS)
    for loaded in (arm_hf.load(folder), pickle.loads(pickle.dumps(model))):
        for replies in (TEXTS, APPROVED, loaded.index(APPROVED), [TEXTS] * 4):
            assert bests(loaded, replies) == [0, 1, 2, 3]
        assert scores(loaded, "cash", TEXTS) == pytest.approx(expected, abs=1e-4)
    assert expected[0] > 0.5 > max(scores(model, "qzxj", TEXTS))
    assert model.explain("cash", TEXTS[0])["score"] == pytest.approx(expected[0], abs=1e-5)


def test_a_lists_scores_are_independent(model):
    replies = [*TEXTS, "something else"]
    alone = [scores(model, "cash", [reply])[0] for reply in replies]
    assert scores(model, "cash", replies) == pytest.approx(alone, abs=1e-5)


def test_follows_ids_through_a_rewrite(model):
    texts = ["xq", "delivery days", "login link", "jjj"]
    rewritten = [{**reply, "text": text} for reply, text in zip(APPROVED, texts, strict=True)]
    assert bests(model, model.index(rewritten)) == [0, 1, 2, 3]
    assert bests(model, rewritten)[:3] == [0, 1, 2]  # in a list, nothing vouches for the last one's number


def test_another_bank_numbered_alike_inherits_nothing(folder, model):
    plain = arm_runtime.load(folder)
    plain.memory = None
    unrelated = [{"id": number, "text": text} for number, text in enumerate(["xq", "five days", "jjj", "you"], 1)]
    assert scores(model, "delivery", model.index(unrelated)) == scores(plain, "delivery", plain.index(unrelated))
    assert scores(model, "delivery", unrelated) == pytest.approx(scores(plain, "delivery", unrelated), abs=1e-5)
    renumbered = [{"id": 5 - number, "text": text} for number, text in enumerate(TEXTS, 1)]
    assert bests(model, model.index(renumbered)) == [0, 1, 2, 3]


def test_is_fitted_together_with_a_banks_examples(model):
    bank = model.index([*APPROVED, {"text": "new", "examples": ["five days", "within days"]}])
    assert bests(model, bank) == [0, 1, 2, 3] and model.rank("within five days", bank)[0]["text"] == "new"


def test_training_on_keeps_earlier_examples_once(folder, model, tmp_path):
    again = arm_runtime.load(trained_in(tmp_path, folder, APPROVED[:2]))
    assert len(again.memory.table) == len(model.memory.table) == 40 + 4
    assert bests(again, TEXTS) == [0, 1, 2, 3]


def test_lies_in_a_private_file_without_text(folder, tmp_path):
    assert stat.S_IMODE((folder / MEMORY_FILE).stat().st_mode) == 0o600
    assert not any(word in (folder / MEMORY_FILE).read_bytes() for word in (b"zebra", b"refund", b"pay"))
    copied = shutil.copytree(folder, tmp_path / "model")
    (copied / "sentence_encoder.onnx").write_bytes(b"other")
    with pytest.raises(ValueError, match=r"sentence_encoder\.onnx"):
        arm_runtime.load(copied)
    (copied / MEMORY_FILE).unlink()
    for load in (arm_hf.load, arm_runtime.load):
        assert len(load(copied).rank("cash", TEXTS)) == 4


def test_is_uploaded_only_on_request(folder, model):
    with stand_in_hub() as hub:
        for flags in ([], ["--include_memory"], []):
            assert main(["push", "arm", "--model", str(folder), *flags]) == 0
            assert bool(set(hub.repositories["model", "team/arm"].files) & set(MEMORY_FILES)) == bool(flags)
            assert (arm_runtime.load("team/arm").memory is not None) == bool(flags)


def test_the_checkpoints_own_code_ranks_without_onnxruntime(folder):
    done = subprocess.run([sys.executable, "-c", REMOTE, folder, *TEXTS], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == TEXTS[0] and "onnxruntime is not installed" in done.stderr


def test_a_no_is_not_answered_as_the_logs_answer_a_yes(model_folder, tmp_path):
    def chat(*texts):
        return [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]

    start = ["i want money", "shall we refund you?"]
    logs = write_chats(tmp_path / "chats.jsonl", [{"messages": chat(*start, "yes thanks", TEXTS[0])}] * 20)
    (replies := tmp_path / "replies.txt").write_text("\n".join(TEXTS))
    options = Options(str(logs), str(tmp_path / "model"), replies_file=str(replies))
    model = train(replace(options, model_name_or_path=str(model_folder)), ["--max_steps", "2"])[0]
    agreed, refused = (
        Recall.of_list(model.memory, TEXTS).evidence(to_turns(chat(*start, answer))).outputs
        for answer in ("yes thanks", "no thank you")
    )
    assert agreed[0] > 0.5 and not refused.any()
