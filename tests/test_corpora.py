"""The data recipe, on one small repository that stands in for all the public ones."""

import gzip
import hashlib
import io
import json
import subprocess
import zipfile

import pytest
from tiny import script

from arm_hf.corpora import desks, general, irc, sources, ubuntu
from arm_hf.data.knowledge import load_knowledge
from arm_hf.evaluation.examples import load_examples

data = script("recipes/data")
LOG = """\
[10:00] <Ann> my disk is slow
=== bob has joined
[10:01] <bob> ann: try htop
[10:01] <bob> or ask me@work.com
[10:02] <cy> Ann, buy a new one
[10:02] <ubottu> ann: be patient
[10:03] <Ann> thanks bob
[10:04] <dee> hello"""
ANNOTATION = "0 0 -\n1 1 -\n0 2 -\n3 2 -\n0 4 -\n0 5 -\n2 6 -\n3 6 -\n7 7 -\n"


def zipped(name, content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def day(name, threads):
    """A log and its annotation: two threads at a time, each a question and its answer."""
    rows, links = [], []
    for pair in range(0, threads, 2):
        rows += [f"[10:00] <asker{n}> is {name} {n} slow?" for n in (pair, pair + 1)]
        rows += [f"[10:01] <helper{n}> asker{n}: restart {name} {n}" for n in (pair, pair + 1)]
        links += [f"{2 * pair + n % 2} {2 * pair + n} -" for n in range(4)]
    return "\n".join(rows), "\n".join(links)


def star_chat(number):
    events = [
        {"Agent": "User", "Action": "utter", "Text": f"hello {number}"},
        {"Agent": "Wizard", "Action": "query"},
        {"Agent": "Wizard", "Action": "pick_suggestion", "ActionLabel": "greet", "Text": "Hi Ann"},
        {"Agent": "Wizard", "Action": "pick_suggestion", "ActionLabel": "bye", "Text": "Bye" if number else "Ciao"},
    ]
    return {"DialogueID": number, "CompletionLevel": "Complete" if number != 5 else "Broken", "Events": events}


def invented_files():
    rated = "USER\ta room\tinform\t3\nSYSTEM\twhere?\task\t\nUSER\tOVERALL\t\t3\n\n"
    files = {
        "pages/common/htop.md": "# htop\n\n> Shows `jobs`.\n> More information: none.\n\n- Run it",
        "pages/common/ls.md": "# ls\n\n> Lists.",
        "pages/common/!.md": "# !\n\n> Repeats.",
        "pages/linux/ls.md": "# ls\n\n> Lists files.",
        "test/unit-test/test_lib/test_in_out/data/log/2013/01/01/#ubuntu.txt": day("cups", 4)[0],
        "tasks/bank/responses.json": {"greet": "Hi  {name}", "unsent": "Never"},
        **{f"dialogues/{number}.json": star_chat(number) for number in range(1101)},
        "v1.0/accentor-sgd/dev/dialogues_001.json": [
            {"turns": [{"speaker": speaker, "utterance": "a  b"} for speaker in ("USER", "USER", "SYSTEM")]}
        ],
        "v1.0/accentor-sgd/train/dialogues_070.json": "left out",
        "dataset/MWOZ.txt": rated,
        "dataset/CCPE.txt": rated * 2,
        "dialogue_level_minibatch/multiwoz/multiwoz_test_utterances.tsv": "id\tA room!\tWhere\tnorth",
        "data_ptm/metalwoz/metalwoz-test-v1.zip": zipped(
            "dstc8_multiwoz2.0.zip", zipped("dialogues/taxi.txt", '{"turns": ["Hello", "a taxi", "when?"]}')
        ),
        "TM-4-2024/data/0.json": [{"utterances": [{"speaker": s, "text": "latte"} for s in ("user", "ASSISTANT")]}],
        "corpus/films.csv": "Reject,Answer.sentence1,Answer.sentence2,Answer.sentence3\n,hi,ho,{}\nyes,no,no,no\n",
        "conversations/test.json": {"a": {"content": [{"message": "hi"}, {"message": "ho"}]}},
        "conversations/train.json": "left out",
        "data/split/a.json": [
            {"chat_logs": [{"id": n, "text": t} for n, t in enumerate(["wood?", "ok", "Accept-Deal"])]}
        ],
        "data/data_full.json": {"train": [["pay", "bill"]], "oos_train": [["moon", "oos"]]},
        "data/turn_level/bank/train.tsv": 'utterance\tintent\n"pay\tbill\n12\tcontentonly\n"pay\tbill\n',
    }
    for split, date, threads in (("train", 1, 30), ("train", 2, 2), ("dev", 2, 110), ("test", 3, 110)):
        names = (f"data/{split}/2010-01-0{date}.{kind}.txt" for kind in ("raw", "annotation"))
        files.update(zip(names, day(f"{split}{date}", threads), strict=True))
    for part in ("train_10", "train", "valid", "test"):
        files |= {f"Datasets/BANKING77/{part}/seq.in": f"{part}?\n \n", f"Datasets/BANKING77/{part}/label": "A_b\nc\n"}
    for part in ("train", "test"):
        unanswered = "moon,NO_NODES_DETECTED\n" * (part == "test")
        files[f"dataset/v1/{part}/curekart_{part}.csv"] = f"sentence,label\n{unanswered}late,ORDER_STATUS\n"
    talks = [[("customer", "hi"), ("action", "looked up"), ("agent", f"reply {n}")] for n in range(310)]
    abcd = "\n".join(json.dumps({"dialogue": [{"party": p, "turn": t} for p, t in talk]}) for talk in talks)
    woz = {
        n: {"messages": [{"role": "usr", "content": "你好"}, {"role": "sys", "content": f"好{n}"}]} for n in range(230)
    }
    files |= {f"project_dir/data/abcd/data/{part}.json": abcd for part in ("dev", "test")}
    return files | {f"data/crosswoz/{s}.json.zip": zipped(f"{s}.json", json.dumps(woz)) for s in ("val", "test")}


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """The pinned commit is not the newest, which has lost every file."""
    folder = tmp_path_factory.mktemp("origin")
    for name, content in invented_files().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=no"]
    for command in ("init", "add .", "commit -m pinned", "rm -r .", "commit -m later", "rev-parse HEAD~"):
        output = subprocess.run([*git, *command.split()], check=True, capture_output=True, text=True).stdout
    return folder, output.strip()


@pytest.fixture
def clones(origin, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "COMMITS", dict.fromkeys(sources.COMMITS, origin[1]))
    monkeypatch.setattr(sources, "URL", (tmp_path / "nowhere").as_uri())
    (tmp_path / "clones").mkdir()
    for name in sources.COMMITS:
        (tmp_path / "clones" / name.split("/")[1]).symlink_to(origin[0])
    return tmp_path / "clones"


def said(text):
    return [[turn["content"] for turn in json.loads(line)["messages"]] for line in text.splitlines()]


def test_a_thread_becomes_one_dialogue_for_each_human_helper_without_names():
    messages = irc.read_messages(LOG, set())
    found = [
        [turn["content"] for turn in turns]
        for _, turns in irc.dialogues(messages, irc.read_links(ANNOTATION, messages))
    ]
    assert found == [
        ["my disk is slow", "try htop. or ask user@example.org", "thanks"],
        ["my disk is slow", "buy a new one"],
    ]


def test_an_everyday_word_stays_although_someone_has_it_as_a_name():
    log = "[10:00] <slow> hi\n[10:00] <ann> it is slow"
    common = irc.common_words([log, *[LOG] * 8])
    assert "slow" in common and "bob" not in common
    assert [irc.read_messages(log, words)[1].text for words in (common, set())] == ["it is slow", "it is"]


def test_ubuntu_keeps_the_days_apart_and_links_unannotated_logs(clones):
    files = dict(ubuntu.ubuntu_irc(clones))
    assert "train2" not in files["train.jsonl.gz"] + files["train_text.txt.gz"]  # dev has that day
    guessed = [line for line in files["train.jsonl.gz"].splitlines() if json.loads(line)["links"] == "model"]
    assert said("\n".join(guessed)) == [[f"is cups {n} slow?", f"restart cups {n}"] for n in range(4)]
    assert "correct" not in files["test.json.gz"]


def test_star_holds_templates_and_splits_that_share_nothing(clones):
    files = dict(desks.star(clones))
    assert files["replies.txt"] == "Bye\nHi {name}\n"
    chats = [chat for split in ("train", "dev", "test") for chat in said(files[f"{split}.jsonl.gz"])]
    assert len({first for first, *_ in chats} - {"hello 5"}) == len(chats) == 800
    assert {tuple(replies) for _, *replies in chats} == {("Hi {name}", "Bye")}


def test_questions_get_their_intent_as_a_reply_if_they_have_one(clones):
    bank, shop = dict(desks.banking77(clones)), dict(desks.curekart(clones))
    assert said(bank["train.jsonl.gz"]) == [["train_10?", "a b"]] and bank["replies.txt"] == "a b\nc\n"
    assert said(shop["dev.jsonl.gz"]) == [["moon"]] and said(shop["test.jsonl.gz"]) == [["late", "order status"]]


def test_each_general_corpus_is_read(clones):
    files = {name.removesuffix(".jsonl.gz"): text for name, text in general.pretraining(clones)}
    assert files.pop("clinc150") == '{"text": "pay", "intent": "bill"}\n{"text": "moon", "intent": null}\n'
    assert json.loads(files.pop("multidogo")) == {"text": '"pay', "intent": "bank/bill"}
    assert {name: said(text) for name, text in files.items()} == {
        "schema-guided": [["a b a b", "a b"]],
        "multiwoz": [["a taxi", "when?"], ["A room!", "Where", "north"]],
        "taskmaster-4": [["latte", "latte"]],
        "ccpe": [["a room", "where?"]] * 2,
        "self-dialogue": [["hi", "ho"]],
        "topical-chat": [["hi", "ho"]],
        "casino": [["wood?", "ok"]],
    }


def test_the_command_builds_every_file_and_says_which_differ(clones, tmp_path, monkeypatch):
    out, names = tmp_path / "data", set(json.loads(data.CHECKSUMS.read_bytes()))
    with pytest.raises(SystemExit, match=r"these differ: star/replies\.txt"):
        data.main([str(out), "--clones", str(clones)])
    assert {path.relative_to(out).as_posix() for path in out.rglob("*.*")} == names
    glossary = load_knowledge(str(out / "ubuntu-irc/commands.jsonl")).to_dict()
    assert glossary == {"keyword": ["htop", "ls"], "description": ["Shows jobs.", "Lists files."]}
    for example in load_examples(str(out / "ubuntu-irc/test.json.gz"), str(out / "ubuntu-irc/test_answers.tsv")):
        assert len(set(example.candidates)) == 100
        assert example.candidates[example.right[0]].split()[1:] == example.messages[0]["content"].split()[1:3]
    assert len(load_examples(str(out / "desks/abcd/test.json.gz"))) == 110

    built = {path.relative_to(out).as_posix(): path.read_bytes() for path in out.glob("desks/crosswoz/*")}
    sums = {name: hashlib.sha256(gzip.decompress(content)).hexdigest() for name, content in built.items()}
    (tmp_path / "sums.json").write_text(json.dumps(sums))
    monkeypatch.setattr(data, "CHECKSUMS", tmp_path / "sums.json")
    assert data.build(tmp_path / "again", clones, ["desks/crosswoz"]) == []


def test_a_missing_clone_is_fetched_and_a_failure_leaves_none(origin, clones, tmp_path, monkeypatch):
    with pytest.raises(SystemExit, match=f"could not get commit {origin[1]} of hellohaptik/HINT3"):
        data.main([str(tmp_path / "data"), "--sets", "desks/curekart"])
    monkeypatch.setattr(sources, "URL", origin[0].as_uri())
    assert dict(desks.curekart(tmp_path / "data" / "clones")) == dict(desks.curekart(clones))
