import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tiny import CHAT, KINDS, REPLIES, scores, tiny_model
from transformers import AutoModel, AutoTokenizer

import arm_hf
import arm_runtime
from arm_runtime.text.tokens import ID_MASK

WITHOUT_THE_PACKAGE = """
import json, sys
sys.modules.update(dict.fromkeys(["arm_hf", "arm_runtime", "onnxruntime"]))
from transformers import AutoModel
chat, replies, folders = json.loads(sys.argv[1])
results = []
for folder in folders:
    model = AutoModel.from_pretrained(folder, trust_remote_code=True)
    model.add_knowledge({"fsck": "the disk"})
    model.index(replies).save(folder + "/bank")
    results.append(model.rank(chat, model.load_bank(folder + "/bank")))
print(json.dumps(results))
"""


def test_a_saved_folder_ranks_alike_without_the_package(tmp_path):
    expected = []
    for kind in KINDS:
        model = tiny_model(kind)
        model.add_knowledge({"htop": "the slow one"})
        model.save_pretrained(tmp_path / kind)
        model.add_knowledge({"fsck": "the disk"})
        expected.append([pytest.approx(hit, abs=1e-6) for hit in model.rank(CHAT, REPLIES)])
    given = json.dumps([CHAT, REPLIES, [str(tmp_path / kind) for kind in KINDS]])
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_THE_PACKAGE, given], cwd=tmp_path)
    assert json.loads(output) == expected


def test_half_precision_is_for_storage_only(model, tmp_path):
    model.save_pretrained(tmp_path / "full")
    model.half().float().save_pretrained(tmp_path / "half")
    full, half = ((tmp_path / name / "model.safetensors").stat().st_size for name in ("full", "half"))
    assert half < 0.6 * full
    loaded = AutoModel.from_pretrained(tmp_path / "half", dtype=torch.bfloat16)
    assert scores(loaded, CHAT, REPLIES) == scores(model, CHAT, REPLIES)
    assert loaded.fingerprint() == model.fingerprint()


def test_the_saved_tokenizer_gives_the_ids_that_the_model_reads(tmp_path):
    tiny_model(match_words=False).save_pretrained(model_folder := tmp_path)
    text = "Run FSCK, (on the disk) 😀 привет apt-get"
    ids = (arm_hf.load(model_folder).tokenize([text]).codes & ID_MASK).tolist()
    assert AutoTokenizer.from_pretrained(model_folder)(text).input_ids == ids


def test_a_mistyped_folder_is_named(tmp_path):
    with pytest.raises(ValueError, match="nowhere: no such folder"):
        arm_hf.load(tmp_path / "nowhere")


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("format-1", arm_hf.load),
        ("format-1", arm_runtime.load),
        ("format-1-paper", arm_hf.load),
        ("format-1-paper", AutoModel.from_pretrained),
    ],
)
def test_opens_what_format_1_stored(name, load):
    stored = Path(__file__).with_name("stored") / name
    model = load(stored / "model")
    expected = json.loads((stored / "hits.json").read_text())
    assert model.fingerprint() == json.loads((stored / "bank/bank.json").read_text())["weights"]
    assert model.rank(CHAT, model.load_bank(stored / "bank")) == [pytest.approx(hit, abs=1e-5) for hit in expected]
