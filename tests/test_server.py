import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import cohere
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from servers import call, serving
from tiny import CHAT, REPLIES, tiny_model

from arm_hf_cli import main
from arm_runtime.server import messages, worker
from arm_runtime.server.access import KEY_VARIABLE, required_key
from arm_runtime.server.service import Service
from arm_runtime.server.watching import Watcher

SECRET = "my-private-words"
ASK = {"messages": CHAT, "candidates": REPLIES}
MODEL = tiny_model()
POSTS = ("/rank", "/v1/rerank", "/v2/rerank", "/feedback", "/forget")


@pytest.fixture(scope="module")
def port():
    large = MODEL.index(f"{REPLIES[n % 8]} {n}" for n in range(messages.MAX_CANDIDATES + 1))
    with serving(Service(MODEL, {"faq": MODEL.index(REPLIES), "large": large})) as number:
        yield number


def answer(conversation, replies, top_k=None):
    return 200, {"results": [pytest.approx(hit, abs=1e-5) for hit in MODEL.rank(conversation, replies, top_k)]}


def test_candidates_and_banks_rank_as_in_python(port):
    own = [{"text": "try htop \ud83d", "id": "007"}, "thanks"]
    assert call(port, {"messages": "hello", "candidates": own}) == answer("hello", own)
    assert call(port, {"messages": CHAT, "bank": "faq", "top_k": 3}) == answer(CHAT, REPLIES, 3)
    assert call(port, {"messages": CHAT, "candidates": []}) == (200, {"results": []})
    assert len(call(port, {"messages": CHAT, "bank": "large", "top_k": 5})[1]["results"]) == 5


def test_the_cohere_client_switches_by_url(port):
    client = cohere.ClientV2(api_key="ignored", base_url=f"http://127.0.0.1:{port}")
    results = client.rerank(model="any", query="my disk", documents=REPLIES, top_n=3, max_tokens_per_doc=99).results
    expected = [(hit["corpus_id"], pytest.approx(hit["score"])) for hit in MODEL.rank("my disk", REPLIES, 3)]
    assert [(result.index, result.relevance_score) for result in results] == expected
    with pytest.raises(cohere.UnprocessableEntityError, match=r"documents\.0"):
        client.rerank(model="any", query="my disk", documents=[1])


def test_the_first_version_takes_objects_and_returns_them(port):
    client = cohere.Client(api_key="ignored", base_url=f"http://127.0.0.1:{port}")
    documents = [REPLIES[0], *({"text": text, "id": "7"} for text in REPLIES[1:])]
    results = client.rerank(query="my disk", documents=documents, return_documents=True).results
    assert [(r.index, r.document.text) for r in results] == [
        (h["corpus_id"], h["text"]) for h in MODEL.rank("my disk", REPLIES)
    ]
    asked = {"query": "my disk", "documents": [{"a": "try", "b": "htop", "text": "no"}], "rank_fields": ["a", "b", "c"]}
    expected = {"index": 0, "relevance_score": pytest.approx(MODEL.rank("my disk", ["try\nhtop"])[0]["score"])}
    assert call(port, asked, "/v1/rerank")[1]["results"] == [expected]
    for change, cause in (
        ({"rank_fields": [SECRET]}, "documents.0"),
        ({"documents": ["a", 7]}, "documents.1"),
        ({"documents": ["a"] * 1001}, "at most 1000"),
        ({"rank_fields": ["a"] * 101}, "at most 100"),
    ):
        status, error = call(port, asked | change, "/v1/rerank")
        assert status == 422 and cause in error["detail"] and SECRET not in error["detail"]


def test_metrics_count_requests_and_quote_none(port):
    def samples():
        text = call(port, path="/metrics")[1]
        assert SECRET not in text
        return {(s.name, *s.labels.values()): s.value for f in text_string_to_metric_families(text) for s in f.samples}

    before = samples()
    for body, path in (({"messages": SECRET, "bank": SECRET}, f"/rank?{SECRET}"), (None, f"/{SECRET}")):
        assert call(port, body, path)[0] == 404
    after = samples()
    for key in (("arm_requests_total", "/rank", "404"), ("arm_request_seconds_count", "other")):
        assert after[key] == before.get(key, 0) + 1
    assert after["arm_bank_replies", "faq"] == len(REPLIES) and after["arm_model_stale", MODEL.fingerprint()] == 0


def test_feedback_is_off_without_a_file(port):
    for path, more in (("/feedback", {"reply": REPLIES[0]}), ("/forget", {})):
        status, error = call(port, {"messages": CHAT, "bank": "faq", **more}, path)
        assert status == 404 and "--feedback_file" in error["detail"]


def test_the_openapi_example_runs(port):
    assert call(port, path="/docs")[0] == 200
    paths = call(port, path="/openapi.json")[1]["paths"]
    assert paths.keys() == {"/health", "/metrics", *POSTS}
    (example,) = paths["/rank"]["post"]["requestBody"]["content"]["application/json"]["schema"]["examples"]
    assert call(port, example) == answer(example["messages"], example["candidates"])


BAD = {
    "cut off": (f'{{"messages": "{SECRET}', 400, "line 1, column 14"),
    "empty": ("", 400, "not valid JSON"),
    "not UTF-8": (b'{"messages": "caf\xe9"}', 400, "UTF-8"),
    "nested": ("[" * 200_000, 400, "nested too deeply"),
    "long number": ('{"top_k": ' + "9" * 5000 + "}", 400, "digits"),
    "a list": ([SECRET], 422, "expected an object"),
    "unknown field": ({**ASK, SECRET: 1}, 422, "no fields but"),
    "no messages": ({"candidates": [SECRET]}, 422, "messages"),
    "role": ({**ASK, "messages": [{"role": SECRET, "content": SECRET}]}, 422, "message 1: unknown role"),
    "content": ({**ASK, "messages": [{"role": "user", "content": {SECRET: 1}}]}, 422, "'content' must be"),
    "reply": ({**ASK, "candidates": ["a", {"reply": SECRET}]}, 422, "reply 1"),
    "one reply": ({**ASK, "candidates": SECRET}, 422, "candidates"),
    "top_k": ({**ASK, "top_k": SECRET}, 422, "top_k"),
    "negative": ({**ASK, "top_k": -1}, 422, "top_k"),
    "neither": ({"messages": SECRET}, 422, "either"),
    "both": ({**ASK, "bank": "faq"}, 422, "either"),
    "bank": ({"messages": SECRET, "bank": SECRET}, 404, "has faq, large"),
    "whole bank": ({"messages": SECRET, "bank": "large"}, 422, "top_k of at most"),
    "many": ({**ASK, "candidates": [SECRET] * 1001}, 422, "at most 1000"),
    "much work": (
        {"messages": [{**m, "content": "a " * 999} for m in CHAT], "candidates": ["a " * 99] * 999},
        413,
        "times",
    ),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_request_gets_its_cause_and_no_echo(port, capfd, caplog, name):
    body, status, cause = BAD[name]
    got, error = call(port, body)
    assert got == status and cause in error["detail"]
    assert SECRET not in f"{error}{capfd.readouterr()}{caplog.text}"


KEYS = st.sampled_from(["role", "content", "text", "messages"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text() | st.just("user"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@given(field=st.sampled_from(["messages", "candidates", "bank", "top_k"]), value=VALUES)
def test_no_json_breaks_the_server(port, field, value):
    assert call(port, {**ASK, field: value})[0] in (200, 422)


def test_a_large_or_stalled_body_is_refused(port, monkeypatch):
    status, error = call(port, "", **{"Content-Length": messages.MAX_BODY_BYTES + 1})
    assert status == 413 and "2,097,152 bytes" in error["detail"]
    assert call(port, iter([b" " * messages.MAX_BODY_BYTES, b"1"]))[0] == 413  # in chunks, with no length given
    monkeypatch.setattr(worker, "MAX_UPLOAD_SECONDS", 0.01)
    assert call(port, "{", **{"Content-Length": 9})[0] == 408


def test_a_crash_logs_no_text(model, caplog):
    with serving(Service(model, {})) as port:
        model.classifier.register_forward_hook(lambda *_: {}[SECRET])
        status, error = call(port, ASK)
    assert status == 500 and "KeyError" in caplog.text and SECRET not in f"{error}{caplog.text}"


@pytest.mark.parametrize("path", ["/rank", "/v2/rerank"])
def test_without_a_key_programs_are_served_and_foreign_pages_are_not(port, path):
    body = ASK if path == "/rank" else {"query": "hi", "documents": REPLIES}
    for headers in (
        {"Content-Type": "application/x-www-form-urlencoded"},  # curl -d
        {"Host": "LOCALHOST:8000", "Origin": "http://localhost:8000"},
        {"Host": "[::1]:8000", "Authorization": "Bearer anything"},
    ):
        assert call(port, body, path, **headers)[0] == 200
    for headers in ({"Host": "localhost.example"}, {"Host": "["}, {"Origin": "https://a.example"}, {"Origin": "null"}):
        assert call(port, body, path, **headers)[0] == 403


def test_a_key_is_checked_on_all_but_health():
    with serving(Service(MODEL, {}), key="open sesame") as port:
        for path in POSTS:
            for headers in ({}, {"Authorization": "Bearer öpen"}, {"Authorization": "open sesame"}):
                assert call(port, ASK, path, **headers)[0] == 401
        assert call(port, ASK, Authorization="Bearer open sesame", Host="ranker.example") == answer(CHAT, REPLIES)
        assert call(port, path="/health") == (200, {"status": "ok"}) and call(port, path="/metrics")[0] == 401


def test_only_loopback_goes_without_a_key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "key")
    assert [required_key(host) for host in ("127.0.0.1", "::1", "localhost", "0.0.0.0", "")] == [None] * 3 + ["key"] * 2
    monkeypatch.setenv(KEY_VARIABLE, " ")
    with pytest.raises(ValueError, match=KEY_VARIABLE):
        required_key("0.0.0.0")


def test_overload_gets_503_while_health_answers(model, monkeypatch):
    gate, service = threading.Event(), Service(model, {})
    model.classifier.register_forward_hook(lambda *_: gate.wait(60) and None)
    monkeypatch.setattr(worker, "MAX_PENDING", 4)
    monkeypatch.setattr(worker, "MAX_WAIT_SECONDS", 60)
    with serving(service) as port, ThreadPoolExecutor(7) as pool:
        finished = as_completed([pool.submit(call, port, ASK) for _ in range(7)])
        refused, health = [next(finished).result()[0] for _ in range(3)], call(port, path="/health")[0]
        gate.set()
        assert (refused, health) == ([503] * 3, 200)
        assert [future.result() for future in finished] == [answer(CHAT, REPLIES)] * 4
        assert call(port, ASK)[0] == 200
        monkeypatch.setattr(worker, "MAX_WAIT_SECONDS", -1)
        assert call(port, ASK)[0] == 503


def test_a_changed_file_swaps_in_and_an_invalid_one_does_not(tmp_path, caplog):
    path = tmp_path / "replies.txt"
    path.write_text("one\n")
    banks = Watcher(lambda: MODEL, {"faq": path})

    def texts_after(checks):
        for _ in range(checks):
            banks.refresh()
        return [reply["text"] for reply in banks.service.live.banks["faq"]]

    path.write_text("half\n")
    assert texts_after(1) == ["one"]
    path.write_text("half\nwhole\n")
    assert texts_after(1) == ["one"] and texts_after(1) == ["half", "whole"]
    for damage in (lambda: path.write_text("\n"), lambda: path.write_bytes(b"\xff\xfe"), path.unlink):
        damage()
        assert texts_after(3) == ["half", "whole"]
    assert caplog.text.count("Keeping the old bank 'faq'") == 3
    path.write_text("back\n")
    assert texts_after(2) == ["back"]


def test_a_bank_folder_swaps_without_dropping_requests(tmp_path):
    MODEL.index(REPLIES[:3]).save(tmp_path)
    banks, old, new = Watcher(lambda: MODEL, {"faq": tmp_path}), answer(CHAT, REPLIES[:3]), answer(CHAT, REPLIES)

    def ask_until_new(port):
        for _ in range(5000):
            if (got := call(port, {"messages": CHAT, "bank": "faq"})) != old:
                return got

    with serving(banks.service) as port, banks.watching(0.01), ThreadPoolExecutor(4) as pool:
        last = pool.map(ask_until_new, [port] * 4)
        MODEL.index(REPLIES).save(tmp_path)
        assert list(last) == [new] * 4
        (tmp_path / "bank.safetensors").write_text("cut off")
        banks.refresh()
        banks.refresh()
        assert call(port, {"messages": CHAT, "bank": "faq"}) == new


def test_the_command_says_why_it_cannot_start(model_folder, tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = ["serve", "--model", str(model_folder), "--port", str(taken.getsockname()[1])]
        for flags, cause in (
            ([], "can't listen"),
            (["--bank", f"faq={tmp_path / 'absent.txt'}"], "no such file"),
            (["--bank", "a=x", "--bank", "a=y"], "same name"),
        ):
            assert main([*command, *flags]) == 1
            assert cause in capsys.readouterr().err


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    for name in ("arm_hf_cli.serve", "arm_runtime.server.app"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    assert main(["serve"]) == 1
    assert "arm-hf[serve]" in capsys.readouterr().err
