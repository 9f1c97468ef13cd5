"""Feedback, and swaps of the model."""

import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPException
from itertools import count

import pytest
import torch
from servers import call, running, serving
from tiny import CHAT, REPLIES, tiny_model

import arm_runtime
from arm_hf_cli import main
from arm_runtime.server.feedback import Feedback
from arm_runtime.server.service import MODEL, Service
from arm_runtime.server.watching import Watcher

SECRET = "zyxwv lives at 4 Secret Lane"
FAQ = [{"id": f"r{number}", "text": text} for number, text in enumerate(REPLIES)]


@pytest.fixture
def store(tmp_path):
    with closing(Feedback(tmp_path / "feedback.db")) as feedback:
        yield feedback


def examples_of(service, name="faq"):
    return {reply.get("id"): reply["examples"] for reply in service.live.banks[name] if "examples" in reply}


def best(port, conversation):
    status, answer = call(port, {"messages": conversation, "bank": "faq"})
    assert status == 200
    return [hit["id"] for hit in answer["results"]]


def test_feedback_counts_at_once_and_erasing_leaves_no_trace(model, store, tmp_path, caplog):
    caplog.set_level("INFO", "arm_hf")
    chat = [{"role": "user", "content": SECRET}]
    longer = [*chat, {"role": "assistant", "content": "ok"}, {"role": "user", "content": "zyxwv " * 3000}]
    with serving(Service(model, {"faq": model.index(FAQ)}, store)) as port:
        before = best(port, chat)
        for number, messages in enumerate((chat, longer), 1):
            sent = {"messages": messages, "bank": "faq", "reply": before[-1]}
            assert call(port, sent, "/feedback") == (200, {"stored": number})
        assert best(port, chat)[0] == before[-1] and call(port, path="/health")[1]["banks"]["faq"]["feedback"] == 2
        assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
        assert b"zyxwv" in (tmp_path / "feedback.db").read_bytes()
        assert "zyxwv" not in caplog.text + call(port, path="/metrics")[1]

        assert [call(port, {"messages": longer}, "/forget")[1] for _ in range(2)] == [{"erased": 2}, {"erased": 0}]
        assert best(port, chat) == before
        assert not any(b"zyxwv" in path.read_bytes() for path in tmp_path.iterdir())


def test_bad_feedback_gets_its_cause_and_is_not_kept(model, store, monkeypatch):
    monkeypatch.setattr("arm_runtime.memory.regression.MAX_EXAMPLES", 1)
    good = {"messages": SECRET, "bank": "faq", "reply": REPLIES[0]}
    with serving(Service(model, {"faq": model.index(FAQ)}, store)) as port:
        assert call(port, good, "/feedback")[0] == 200
        for change, status, cause in (
            ({"bank": SECRET}, 404, "has faq"),
            ({"reply": SECRET}, 422, "exactly one reply"),
            ({"reply": [SECRET]}, 422, "reply"),
            ({"messages": []}, 422, "must hold a message"),
            ({"messages": [{"role": SECRET}]}, 422, "unknown role"),
            ({"messages": SECRET * 40_000}, 422, "limit of 1,000,000"),
            ({}, 422, "limit of 1"),
        ):
            got, error = call(port, good | change, "/feedback")
            assert got == status and cause in error["detail"] and "zyxwv" not in error["detail"]
    assert store.examples("faq") == [([{"role": "user", "content": SECRET}], "r0")]


def test_a_full_disk_is_an_error_and_teaches_nothing(model, store):
    service = Service(model, {"faq": model.index(FAQ)}, store)
    store._file.execute("PRAGMA max_page_count = 1")
    with serving(service) as port:
        status, error = call(port, {"messages": SECRET * 999, "bank": "faq", "reply": "r0"}, "/feedback")
    assert status == 503 and "full" in error["detail"] and not examples_of(service) and not store.examples("faq")


def test_examples_outlive_edits_of_the_bank_and_what_is_erased_stays_erased(model, store):
    own = [{**FAQ[0], "examples": ["from the file", "also from it"]}, *FAQ[1:]]
    service = Service(model, {"faq": model.index(own)}, store)
    service.learn("faq", [*CHAT, {"role": "assistant", "content": REPLIES[1]}], REPLIES[1])
    assert service.forget(None, "from the file") == 1
    service.swap_bank("faq", model.index(FAQ[2:]))
    assert not examples_of(service)
    service.swap_bank("faq", model.index([{"id": "r1", "text": "reworded"}, own[0]]))
    service.swap_model(tiny_model(seed=1))
    assert examples_of(service) == {"r0": ["also from it"], "r1": [CHAT]}


@pytest.mark.parametrize("swapped", ["model", "bank"])
def test_what_happens_during_a_swap_is_carried_over(model, store, swapped, monkeypatch):
    service, new = Service(model, {"faq": model.index(FAQ)}, store), tiny_model(seed=1) if swapped == "model" else model
    service.learn("faq", "early", "r0")

    def meanwhile(*_, **__):
        monkeypatch.undo()
        service.learn("faq", "late", "r1")
        assert service.forget("faq", "early") == 1
        return []

    monkeypatch.setattr(new, "rank", meanwhile)
    service.swap_model(new) if swapped == "model" else service.swap_bank("faq", model.index(FAQ))
    assert examples_of(service) == {"r1": ["late"]}


def test_a_broken_model_leaves_the_old_one_in_service(model, tmp_path, caplog):
    model.save_pretrained(tmp_path)
    watcher, spoilt = Watcher(lambda: arm_runtime.load(tmp_path), {MODEL: tmp_path}), tiny_model(seed=1)
    with torch.no_grad():
        next(spoilt.classifier.parameters()).fill_(torch.nan)

    def after(change):
        change()
        watcher.refresh()
        watcher.refresh()
        facts = watcher.service.status()["model"]
        assert facts["fingerprint"] == watcher.service.live.model.fingerprint()
        return facts["fingerprint"], facts["stale"]

    old, _ = after((tmp_path / "checkpoint-1").mkdir)
    assert after(lambda: spoilt.save_pretrained(tmp_path)) == (old, True)
    assert after(lambda: (tmp_path / "model.safetensors").write_text("cut off")) == (old, True)
    assert caplog.text.count("Keeping the old model") == 2
    assert after(lambda: tiny_model(seed=2).save_pretrained(tmp_path)) == (tiny_model(seed=2).fingerprint(), False)


def test_32_clients_go_through_a_model_swap_and_a_kill_and_lose_nothing(model, tmp_path):
    model.save_pretrained(folder := tmp_path / "model")
    (replies := tmp_path / "faq.json").write_text(json.dumps(FAQ))
    command = ["serve", "--model", folder, "--bank", f"faq={replies}", "--feedback_file", tmp_path / "feedback.db"]
    new, acknowledged, swapped, killing = tiny_model(seed=1), [], threading.Barrier(33), threading.Event()

    def client(port, number):
        seen = False
        try:
            for turn in count():
                best(port, text := f"client {number} turn {turn}")
                assert call(port, {"messages": text, "bank": "faq", "reply": "r3"}, "/feedback")[0] == 200
                acknowledged.append(text)
                if not seen and (seen := call(port, path="/health")[1]["model"]["fingerprint"] == new.fingerprint()):
                    swapped.wait(60)
        except OSError, HTTPException:
            assert killing.is_set()

    with ThreadPoolExecutor(32) as pool, running(*command) as port:
        clients = [pool.submit(client, port, number) for number in range(32)]
        new.save_pretrained(folder)
        swapped.wait(60)
        assert call(port, {"messages": "last", "bank": "faq", "reply": "r3"}, "/feedback")[0] == 200
        killing.set()
    assert [future.exception() for future in clients] == [None] * 32
    with closing(Feedback(tmp_path / "feedback.db")) as store:
        assert {*acknowledged, "last"} <= set(examples_of(Service(new, {"faq": new.index(FAQ)}, store))["r3"])


def test_a_file_that_cannot_hold_feedback_is_refused_and_left_alone(store, model_folder, tmp_path, capsys):
    (notes := tmp_path / "notes.txt").write_text("mine")
    with closing(sqlite3.connect(other := tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE examples (mine)")
    before = [(path.read_bytes(), path.stat().st_mode) for path in (notes, other)]
    for path, cause in (
        (notes, "notes.txt: can't keep feedback"),
        (other, "another program"),
        (tmp_path, "is a folder"),
        (tmp_path / "feedback.db", "another server"),
        (model_folder / "feedback.db", "outside the folders"),
    ):
        assert main(["serve", "--model", str(model_folder), "--feedback_file", str(path), "--port", "0"]) == 1
        assert cause in capsys.readouterr().err
    assert [(path.read_bytes(), path.stat().st_mode) for path in (notes, other)] == before
