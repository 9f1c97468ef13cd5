import json
import shutil
import subprocess
import sys

import pytest
from huggingface_hub import ModelCard
from stand_in_hub import READ_TOKEN, WRITE_TOKEN, Repository, stand_in_hub
from tiny import BACKBONE, CHAT, REPLIES, scores, tiny_model
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel, pipeline

import arm_hf
import arm_runtime
from arm_hf.data.conversations import load_conversations
from arm_hf.data.knowledge import load_knowledge
from arm_hf_cli import main

GLOSSARY = {"htop": "the disk is slow"}
DATA_FILES = {"config.json", "glossary.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
WITHOUT_THE_PACKAGE = """
import json, sys
sys.modules["arm_hf"] = None
from transformers import AutoModel, AutoTokenizer

chat, replies = json.loads(sys.argv[1])
model = AutoModel.from_pretrained("team/arm", trust_remote_code=True)
model.add_knowledge({"disk": "the old one"})
model.save_pretrained(".")
model = AutoModel.from_pretrained(".", trust_remote_code=True)
model.save_pretrained(".")
model.push_to_hub("team/copy")
assert len(AutoTokenizer.from_pretrained(".", trust_remote_code=False)) == len(model.tokenizer)
print(json.dumps(model.rank(chat, model.index(replies))))
"""


@pytest.fixture
def hub():
    with stand_in_hub() as running:
        yield running


@pytest.fixture
def train(model_folder, chats_file, tmp_path):
    def run(*flags, data=chats_file):
        files = ["--train_file", data, "--output_dir", tmp_path / "my-arm", "--model_name_or_path", model_folder]
        return main(["train", *map(str, files), "--max_steps", "2", *flags])

    return run


def data_files(repository):
    return {name for name in repository.files if not name.endswith(".py")}


def test_a_pushed_model_is_private_and_loads_by_its_id(hub, any_model):
    any_model.add_knowledge(GLOSSARY)
    any_model.push_to_hub("arm")
    repository = hub.repositories["model", "team/arm"]
    assert repository.private and repository.large == {"model.safetensors"} and data_files(repository) == DATA_FILES
    for loaded in (AutoModel.from_pretrained("team/arm"), arm_hf.load("team/arm")):
        assert type(loaded) is type(any_model) and loaded.glossary.entries == GLOSSARY
        assert scores(loaded, CHAT, REPLIES) == pytest.approx(scores(any_model, CHAT, REPLIES))


def test_without_the_package_a_model_loads_saves_and_pushes(hub, model, tmp_path):
    model.add_knowledge(GLOSSARY)
    model.push_to_hub("team/arm")
    command = [sys.executable, "-c", WITHOUT_THE_PACKAGE, json.dumps([CHAT, REPLIES])]
    done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    model.add_knowledge({"disk": "the old one"})
    assert json.loads(done.stdout) == [pytest.approx(hit) for hit in model.rank(CHAT, REPLIES)]
    original, copy = (hub.repositories["model", name] for name in ("team/arm", "team/copy"))
    assert copy.private and copy.files.keys() == original.files.keys()
    assert scores(arm_hf.load("team/copy"), CHAT, REPLIES) == pytest.approx(scores(model, CHAT, REPLIES))


def test_nothing_local_goes_up(hub, tmp_path):
    model = tiny_model("backbone")
    model.config.backbone_config.name_or_path = tmp_path / "encoder"
    model.save_pretrained(tmp_path)
    (tmp_path / "training_args.bin").write_text("a pickle")
    arm_hf.load(tmp_path, token=WRITE_TOKEN, cache_dir=tmp_path).push_to_hub("team/arm", token=WRITE_TOKEN)
    repository = hub.repositories["model", "team/arm"]
    assert data_files(repository) == DATA_FILES
    for secret in (tmp_path.name, WRITE_TOKEN):
        assert not [name for name, content in repository.files.items() if secret.encode() in content]


@pytest.mark.parametrize("kind", ["model", "dataset"])
def test_a_public_repository_must_be_asked_for(hub, model_folder, chats_file, capsys, kind):
    source = ["--model", str(model_folder)] if kind == "model" else ["--dataset", str(chats_file)]
    repository = hub.repositories[kind, "team/open"] = Repository(private=False)
    assert main(["push", "team/open", *source]) == 1
    assert "--public" in capsys.readouterr().err and not repository.files and not hub.blobs
    assert main(["push", "team/open", *source, "--public"]) == main(["push", "team/new", *source, "--public"]) == 0
    assert repository.files and not hub.repositories[kind, "team/new"].private


def test_the_runtime_and_a_pipeline_without_a_task_open_a_tagged_model(hub, model):
    model.card = "---\nlibrary_name: transformers\npipeline_tag: text-ranking\ntags:\n- arm-hf\n---\nA card."
    model.push_to_hub("team/tagged", tags=["shop", "arm-hf"])
    card = ModelCard(hub.repositories["model", "team/tagged"].files["README.md"].decode())
    assert card.data.tags == ["arm-hf", "shop"] and card.text.strip() == "A card."
    expected = [pytest.approx(hit) for hit in model.rank(CHAT, REPLIES)]
    assert arm_runtime.load("team/tagged").rank(CHAT, REPLIES) == expected
    assert pipeline(model="team/tagged")(CHAT, candidates=REPLIES) == expected


def test_a_pipeline_pushes_by_the_same_rule(hub, model):
    pipeline("response-ranking", model=model).push_to_hub("team/piped")
    assert hub.repositories["model", "team/piped"].private
    hits = pipeline("response-ranking", model="team/piped")(CHAT, candidates=REPLIES)
    assert hits == [pytest.approx(hit) for hit in model.rank(CHAT, REPLIES)]


def test_chats_and_glossaries_push_and_train(hub, train, chats_file, tmp_path):
    (tmp_path / "terms.csv").write_text("Term;Definition\nhtop;the disk is slow\n")
    assert main(["push", "team/chats", "--dataset", str(chats_file)]) == 0
    assert main(["push", "team/terms", "--glossary", str(tmp_path / "terms.csv")]) == 0
    for repository in hub.repositories.values():
        assert repository.private and repository.large
        assert not any(str(tmp_path.parent).encode() in content for content in repository.files.values())
    assert load_conversations("team/chats").to_list() == load_conversations(chats_file).to_list()
    assert load_knowledge("team/terms").to_list() == [{"keyword": "htop", "description": "the disk is slow"}]
    assert train("--knowledge_file", "team/terms", data="team/chats") == 0
    assert arm_hf.load(tmp_path / "my-arm").glossary.entries == GLOSSARY


def test_a_broken_connection_gets_one_line(hub, model_folder, capsys):
    hub.verify_request = lambda *_: False  # hangs up
    assert main(["push", "team/arm", "--model", str(model_folder)]) == 1
    assert "arm-hf: error: team/arm: can't reach the Hub" in capsys.readouterr().err


def test_push_uploads_a_bundled_model_only_by_name(hub, capsys):
    assert main(["push", "team/x"]) == 1
    assert "--model" in capsys.readouterr().err and not hub.repositories


def test_push_takes_one_thing(hub, capsys):
    assert main(["push", "team/x", "--dataset", "a", "--glossary", "b"]) == 1
    assert "only one" in capsys.readouterr().err and not hub.repositories


def test_training_uploads_only_the_finished_model(hub, train, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    assert train("--push_to_hub", "--hub_token", WRITE_TOKEN, "--hub-revision", "trial") == 0
    repository = hub.repositories["model", "team/my-arm"]
    assert repository.private and repository.commits == ["trial"]
    assert data_files(repository) == DATA_FILES | {"README.md"}
    assert repository.files["model.safetensors"] == (tmp_path / "my-arm" / "model.safetensors").read_bytes()
    assert b'model_id = "team/my-arm"' in repository.files["README.md"]
    for secret in (tmp_path.parent.name, "chats.jsonl", WRITE_TOKEN, REPLIES[0]):
        assert not [name for name, content in repository.files.items() if secret.encode() in content]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--hub_model_id", "team/open"], "is public"),
        (["--hub_model_id", "team/open", "--hub_token", READ_TOKEN, "--public"], "403"),
        (["--hub_token", "hf_wrong"], "hf auth login"),
        (["--public", "--hub_private_repo", "true"], "contradicts"),
    ],
)
def test_training_checks_the_repository_first(hub, train, tmp_path, capsys, flags, cause):
    hub.repositories["model", "team/open"] = Repository(private=False)
    assert train("--push_to_hub", *flags) == 1
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.safetensors")) and len(hub.repositories) == 1


def test_a_failed_upload_keeps_the_model(hub, train, tmp_path, capsys):
    hub.takes_commits = False
    assert train("--push_to_hub", "--hub_private_repo", "false") == 1
    assert "arm-hf push" in capsys.readouterr().err and not hub.repositories["model", "team/my-arm"].private
    assert arm_hf.load(tmp_path / "my-arm").card


def test_trainers_own_upload_stays_off(hub, train):
    assert train("--push_to") == 1
    assert not hub.repositories


def test_saving_onto_the_folder_that_was_loaded(any_model, tmp_path):
    any_model.save_pretrained(tmp_path)
    loaded = arm_hf.load(tmp_path)
    for changed in (any_model, loaded):
        changed.add_knowledge(GLOSSARY)
    loaded.save_pretrained(tmp_path)
    for same in (loaded, arm_hf.load(tmp_path)):
        assert scores(same, CHAT, REPLIES) == pytest.approx(scores(any_model, CHAT, REPLIES))
    assert AutoTokenizer.from_pretrained(tmp_path)("my disk").input_ids == any_model.tokenizer("my disk").input_ids


@pytest.mark.parametrize("damage", ["halved", "emptied", "removed", "foreign"])
@pytest.mark.parametrize("name", ["config.json", "glossary.json", "model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("package", [arm_hf, arm_runtime])
def test_a_damaged_checkpoint_is_refused(model_folder, tmp_path, name, damage, package):
    path = shutil.copytree(model_folder, tmp_path / "model") / name
    content = path.read_bytes()
    path.unlink()
    others = {"halved": content[: len(content) // 2], "emptied": b"", "foreign": b'{"a": 1}'}
    if damage in others:
        path.write_bytes(others[damage])
    with pytest.raises((OSError, ValueError), match=tmp_path.name) as caught:
        package.load(path.parent)
    assert "\n" not in str(caught.value)


def test_a_foreign_checkpoint_is_refused(model_folder, tmp_path):
    BertModel(BertConfig(vocab_size=20, **BACKBONE)).save_pretrained(tmp_path / "bert")
    tiny_model(match_size=4).save_pretrained(tmp_path / "other")
    with pytest.raises(ValueError, match="not an arm_hf model"):
        arm_hf.load(tmp_path / "bert")
    for foreign in ("bert", "other"):
        mixed = shutil.copytree(model_folder, tmp_path / f"with-{foreign}")
        shutil.copy(tmp_path / foreign / "model.safetensors", mixed)
        with pytest.raises(ValueError, match="not this model's"):
            AutoModel.from_pretrained(mixed)
