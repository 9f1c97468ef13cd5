import gzip
import hashlib
import io
import json
import logging
import os
import subprocess
import sys
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import datasets
import pytest

from arm_hf.data.conversations import load_conversations
from arm_hf.data.dstc7 import download_ubuntu
from arm_runtime.readers import files
from arm_runtime.readers.chats import read_conversation

CHAT = [{"role": "user", "content": "my café PC hangs"}, {"role": "assistant", "content": "try htop"}]
LINE = json.dumps({"messages": CHAT}) + "\n"
DESK = "ticket,time,role,body\n"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        content = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


@contextmanager
def serving(answer):
    """A loopback server. `answer` gives the bytes for a path, or None."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = answer(self.path.partition("?")[0])
            self.send_response(404 if body is None else 200)
            self.send_header(
                *(("X-Error-Code", "EntryNotFound") if body is None else ("ETag", hashlib.sha1(body).hexdigest()))
            )
            self.send_header("X-Repo-Commit", "c" * 40)
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body or b"")

        do_GET = do_HEAD = do_POST = respond

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def example(number=7, **fields):
    return {
        "example-id": number,
        "messages-so-far": [{"speaker": "participant_1", "utterance": text} for text in ("help", "please")],
        "options-for-next": [{"candidate-id": key, "utterance": f"reply {key}"} for key in ("a", "b", 3)],
        **fields,
    }


OPENAI = [
    {"role": "system", "content": "be brief"},
    {"role": "User", "content": [{"type": "text", "text": "my café"}, {"type": "image_url", "image_url": {}}]},
    {"role": "assistant", "tool_calls": []},
    {"role": "customer", "content": "PC hangs"},
    {"role": "agent", "content": "try htop"},
]
SHAREGPT = [{"from": "human", "value": "my café PC hangs"}, {"from": "gpt", "value": "try htop"}]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + LINE + "\r\n" + LINE,
        gzip.compress(2 * LINE.encode()),
        [{"messages": OPENAI}, {"conversations": SHAREGPT}],
        2 * (json.dumps(CHAT) + "\n"),
    ],
)
def test_every_form_of_log_gives_the_same_rows(write, content):
    rows = load_conversations(write("log.json", content)).to_list()
    assert rows == [{"id": "1", "group": "#1", "messages": CHAT}, {"id": "2", "group": "#2", "messages": CHAT}]


def test_threads_are_groups(write):
    dataset = load_conversations(write("log.json", [{"id": n, "thread": "t", "messages": CHAT} for n in (0, 5)]))
    assert (list(dataset["id"]), list(dataset["group"])) == (["0", "5"], ["t", "t"])


def test_half_an_emoji_is_replaced(write):
    assert (
        load_conversations(write("log.jsonl", LINE.replace("htop", "\\ud83d")))[0]["messages"][1]["content"] == "try ?"
    )


def test_the_cache_sees_an_edit_that_keeps_size_and_time(write, tmp_path):
    load_conversations(write("log.jsonl", LINE))
    before = (tmp_path / "log.jsonl").stat()
    os.utime(write("log.jsonl", LINE.replace("htop", "atop")), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load_conversations("log.jsonl")[0]["messages"][1]["content"] == "try atop"
    assert len(load_conversations("log.jsonl", mapping={"assistant": "system"})[0]["messages"]) == 1


def test_files_beyond_one_read_are_streamed(write, monkeypatch):
    monkeypatch.setattr(files, "MAX_RECORD", 400)
    array = "\ufeff" + json.dumps([{"messages": CHAT}] * 20)
    for content in (array, gzip.compress(array.encode()), LINE * 20):
        assert list(load_conversations(write("log.json", content))["messages"]) == [CHAT] * 20
    with pytest.raises(ValueError, match="record 20: not valid JSON"):
        load_conversations(write("log.json", array[:-9]))
    with pytest.raises(ValueError, match="line 21: longer than the limit"):
        load_conversations(write("log.json", LINE * 20 + "x" * 500))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.jsonl", LINE + "\n{oops\n", "line 3: not valid JSON"),
        ("log.jsonl", LINE + LINE.replace("assistant", "staff"), "line 2: message 2: unknown role 'staff'; add --map"),
        ("log.jsonl", LINE + '{"turns": []}', "line 2: no column or key 'messages'.*--map"),
        ("log.json", [{"messages": [{"role": "user", "said": "hi"}]}], "record 1: message 1: .*--map COLUMN=content"),
        ("log.json", [{"messages": "hi"}], "must be a list"),
        ("log.json", [{"messages": []}], "holds no messages"),
        ("log.json", "[]", "holds no conversations"),
        ("log.json", "", "empty"),
        ("log.json", [[{"role": "a" * 501, "content": "b"}]], "too long for a role"),
        pytest.param("log.json", "[" * 1_000_000, "nested too deeply", id="nested"),
        ("log.jsonl.gz", gzip.compress(LINE.encode())[:-12], "cut off"),
        (
            "log.json",
            [example(), example(**{"options-for-next": [{"candidate-id": 1}]})],
            "record 2: 'options-for-next'",
        ),
        ("log.csv", "nr,role,body\n1,agent,hi\n", "line 1: .*--map COLUMN=ticket"),
        ("log.csv", DESK + "1,soon,agent,hi\n", "line 2: cannot read the time 'soon'"),
        ("log.csv", DESK + "1,01/02/2024,agent,a\n1,02/01/2024,user,b\n", "line 2: day and month are ambiguous"),
        ("log.csv", "ticket,role,body,internal\n1,agent,hi,maybe\n", "line 2: unknown 'internal' value 'maybe'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_file_gives_one_line(write, name, content, message):
    with pytest.raises(ValueError, match=rf"\A{name}.*{message}.*\Z"):
        load_conversations(write(name, content))


@pytest.mark.parametrize("source", ["log.jsonl", "log", "data/log.jsonl.gz", "here/log", "a/b/c"])
def test_a_mistyped_path_is_no_hub_id(source, tmp_path):
    (tmp_path / "here").mkdir()
    with pytest.raises(ValueError, match=f"^{source}: no such file$"):
        load_conversations(source)


def test_read_conversation(write):
    assert read_conversation(write("c.json", OPENAI)) == read_conversation(write("d.json", LINE)) == CHAT
    with pytest.raises(ValueError, match=r"c\.json: message 1: unknown role 'staff'; use user"):
        read_conversation(write("c.json", [{"role": "staff", "content": "hi"}]))


def test_help_desk_export(write, caplog):
    caplog.set_level(logging.INFO, "arm_hf")
    export = """Tickets of March

Case Ref;Created At;Author Type;Body;Public
007;13/03/2024 09:00;Staff;"<style>p {}</style><p>try</p><p><b>h</b>top</p>";TRUE
008;02/03/2024 09:00;End-user;is a < b in <file>?;TRUE
007;03/04/2024 09:00;Staff;a grumpy one;FALSE
007;12/03/2024 09:00;End-user;"my caf&eacute;&nbsp;PC hangs";TRUE
"""
    rows = load_conversations(write("desk.csv", export), mapping={"staff": "agent", "Case Ref": "ticket"}).to_list()
    assert rows == [
        {"id": "007", "group": "007", "messages": CHAT},
        {"id": "008", "group": "008", "messages": [{"role": "user", "content": "is a < b in <file>?"}]},
    ]
    assert "kept 3 messages in 2 tickets, ordered by time; left out 1 internal notes" in caplog.text


@pytest.mark.parametrize(
    ("later", "earlier"),
    [
        ("2024-03-01T09:00:00Z", "2024-03-01T10:00:00+02:00"),
        ("3/1/2024 1:00 PM", "3/1/2024 11:00 AM"),
        ("1 Apr 2024 09:00", "30 Mar 2024 09:00"),
        ("1000000000", "999999999"),
    ],
)
def test_messages_are_ordered_by_time(write, later, earlier):
    export = f"{DESK}1,{later},agent,try htop\n1,{earlier},customer,my café PC hangs\n"
    assert load_conversations(write("desk.csv", export))[0]["messages"] == CHAT


def test_equal_times_follow_an_export_that_runs_backwards(write):
    export = DESK + "1,2,agent,htop\n1,2,agent,try\n1,1,customer,my café PC hangs\n"
    assert load_conversations(write("desk.csv", export))[0]["messages"] == CHAT


def test_dstc7_with_one_several_and_no_right_answers(write):
    options = example()["options-for-next"]
    records = [example(n, **{"options-for-correct-answers": options[:n]}) for n in (1, 2, 0)]
    one, several, none = load_conversations(write("train.json", records))
    assert one == {
        "id": "1",
        "group": "#1",
        "messages": [{"role": "user", "content": "help please"}],
        "candidates": ["reply a", "reply b", "reply 3"],
        "candidate_ids": ["a", "b", "3"],
        "answers": ["reply a"],
        "answer_ids": ["a"],
        "labelled": True,
    }
    assert (several["answer_ids"], none["answer_ids"], none["labelled"]) == (["a", "b"], [], True)


def test_dstc7_answers_file(write):
    test = write("test.json", [example(1), example(2), example(3, **{"options-for-next": None})])
    assert list(load_conversations(test)["labelled"]) == [False] * 3
    dataset = load_conversations(test, write("answers.tsv", '1\t3,A\n2\tNone\tNone\n3\tP9\t"from the pool\n'))
    assert list(dataset["answers"]) == [["reply 3", "reply a"], [], ['"from the pool']]
    assert list(dataset["answer_ids"]) == [["3", "a"], [], ["P9"]]
    with pytest.raises(ValueError, match="record 2: example '2' is not in the answers file"):
        load_conversations(test, write("answers.tsv", "1\ta\n"))
    with pytest.raises(ValueError, match="record 1: answer 'Z' is no candidate"):
        load_conversations(test, write("answers.tsv", "1\tZ\n"))


def test_a_students_profile_opens_the_conversation(write):
    profile = {"Standing": "Senior", "Aggregated": {"a": 1}, "Courses": {"Prior": [{"offering": "EECS281-2031"}]}}
    record = example(profile=profile, **{"messages-so-far": [{"speaker": "advisor", "utterance": "hello"}]})
    assert load_conversations(write("advising.json", [record]))[0]["messages"] == [
        {"role": "user", "content": "Standing: Senior. Prior courses: EECS 281."},
        {"role": "assistant", "content": "hello"},
    ]


def test_download_checks_the_hash_and_happens_once(tmp_path):
    content, archive = json.dumps([example()]).encode(), io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        member = tarfile.TarInfo("dev.json")
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))
    sha256, pages = hashlib.sha256(archive.getvalue()).hexdigest(), {"/a.tgz": archive.getvalue()}
    with serving(pages.get) as url:
        with pytest.raises(ValueError, match=f"SHA-256 is {sha256}"):
            download_ubuntu(f"{url}/a.tgz", "0" * 64)
        with pytest.raises(ValueError, match="download failed"):
            download_ubuntu(f"{url}/gone.tgz", sha256)
        assert not list((tmp_path / "cache" / "dstc7").iterdir())
        folder = download_ubuntu(f"{url}/a.tgz", sha256)
        pages.clear()
        assert download_ubuntu(f"{url}/a.tgz", sha256) == folder
    assert load_conversations(folder / "dev.json")[0]["id"] == "7"


HUB_CLIENT = """
import datasets, json
datasets.config.USE_PARQUET_EXPORT = False  # it would ask another host
from arm_hf.data.conversations import load_conversations
from arm_hf.data.knowledge import load_knowledge
results = [load_conversations("me/logs").to_list(), load_conversations("me/logs:test").to_list()]
print(json.dumps([*results, load_knowledge("me/logs").to_list()]))
load_conversations("me/logs:dev")
"""


def test_hub_datasets(tmp_path):
    row = {"messages": CHAT, "keyword": "htop", "description": "Shows processes."}
    pages = {f"{split}.jsonl": json.dumps({"id": split, **row}).encode() for split in ("train", "test")}
    tree = [{"type": "file", "path": name, "size": len(body), "oid": name} for name, body in pages.items()]

    def hub(path):
        if "/resolve/" in path:
            return pages.get(path.rpartition("/")[2])
        if "/tree/" in path:
            return json.dumps(tree).encode() if path.endswith("c" * 40) else None
        return json.dumps(tree if "paths-info" in path else {"id": "me/logs", "sha": "c" * 40}).encode()

    with serving(hub) as url:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "home"), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        run = subprocess.run([sys.executable, "-c", HUB_CLIENT], env=environment, capture_output=True, text=True)
    assert "me/logs:dev: no split 'dev'" in run.stderr
    assert json.loads(run.stdout) == [
        [{"id": "train", "group": "#1", "messages": CHAT}],
        [{"id": "test", "group": "#1", "messages": CHAT}],
        [{"keyword": "htop", "description": "Shows processes."}],
    ]
