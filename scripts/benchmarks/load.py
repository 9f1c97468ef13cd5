"""Starts `arm-hf serve` on loopback, measures what HTTP adds to a turn, then loads it with concurrent clients.

Needs the extras `serve` and `benchmark`. Fails if a request does, or if a score differs from a lone client's.
`--against FOLDER` also measures the server of another checkout, such as the last release.
"""

import argparse
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from safetensors.numpy import load_file, save_file

import arm_runtime
from arm_hf.evaluation import figures
from arm_runtime.checkpoint_format import WEIGHTS_FILE, locate
from arm_runtime.ranker import Ranker
from arm_runtime.server.feedback import Feedback

TOLERANCE, TOP_K = 1e-5, 10
WORDS = re.findall(
    r"\w+",
    "my the a is it not how do I can you try with after when why sudo apt install update kernel driver disk wifi sound "
    "screen boot grub password slow error file folder memory network package terminal restart works broken mount usb",
)


def sentence(draw: random.Random) -> str:
    return " ".join(draw.choices(WORDS, k=draw.randint(6, 24)))


def conversation(draw: random.Random, turns: int = 5) -> list[dict[str, str]]:
    return [{"role": ("user", "assistant")[turn % 2], "content": sentence(draw)} for turn in range(turns)]


def call(connection: HTTPConnection, path: str, request: dict[str, Any] | None = None) -> Any:
    connection.request("POST" if request else "GET", path, json.dumps(request).encode() if request else None)
    response = connection.getresponse()
    body = response.read()
    if response.status != 200:
        raise HTTPException(f"status {response.status}")
    return json.loads(body)


def connect(port: int) -> HTTPConnection:
    return HTTPConnection("127.0.0.1", port, timeout=30)


def milliseconds(seconds: Sequence[float]) -> str:
    return figures.rounded(1000 * float(np.median(seconds)))


def overhead(model: Ranker, port: int, replies: list[str], turns: int) -> dict[str, str]:
    """The same live conversations in Python and over HTTP, by turns, so that both meet the same machine."""
    draw, connection, bank = random.Random(1), connect(port), model.index(replies)
    added = {}
    for name, local, remote in (("bank", bank, {"bank": "test"}), ("candidates", replies, {"candidates": replies})):
        python, http = [], []
        for _ in range(turns // 5):
            chat = conversation(draw, 9)
            for length in range(1, 10, 2):
                start = time.perf_counter()
                model.rank(chat[:length], local, TOP_K)
                middle = time.perf_counter()
                call(connection, "/rank", {"messages": chat[:length], "top_k": TOP_K, **remote})
                http.append(time.perf_counter() - middle)
                python.append(middle - start)
        added[f"Adds, {name}, ms"] = milliseconds(np.subtract(http, python).tolist())
    return added


def load(server: psutil.Process, port: int, replies: list[str], clients: int, seconds: float) -> dict[str, Any]:
    draw, connection = random.Random(2), connect(port)
    sources: list[dict[str, Any]] = [{"bank": "test"}, {"bank": "test"}, {"candidates": replies[:20]}]
    known = [{"messages": conversation(draw), **sources[number % 3]} for number in range(90)]

    def scores(connection: HTTPConnection, request: dict[str, Any]) -> np.ndarray:
        hits = call(connection, "/rank", request)["results"]
        return np.array([hit["score"] for hit in sorted(hits, key=lambda hit: hit["corpus_id"])])

    alone = [scores(connection, request) for request in known]
    errors: list[str] = []
    waits, gaps, health, memory = [], [], [], []
    end = time.monotonic() + seconds

    def client(number: int) -> None:
        """Half of the requests are new, to fill the caches. The others are compared with the lone client's."""
        draw, connection = random.Random(100 + number), connect(port)
        while time.monotonic() < end:
            start, row = time.perf_counter(), draw.randrange(2 * len(known))
            try:
                if row < len(known):
                    gaps.append(np.abs(scores(connection, known[row]) - alone[row]).max())
                else:
                    scores(connection, {"messages": conversation(draw), "bank": "test", "top_k": TOP_K})
                waits.append(time.perf_counter() - start)
            except (HTTPException, OSError) as error:
                errors.append(repr(error))
                connection.close()

    with ThreadPoolExecutor(clients) as pool:
        running = pool.map(client, range(clients))
        while time.monotonic() < end:
            start = time.perf_counter()
            call(connection, "/health")
            health.append(time.perf_counter() - start)
            memory.append(server.memory_info().rss // 10**6)
            time.sleep(0.1)
        list(running)
    if errors or max(gaps, default=np.inf) > TOLERANCE:
        sys.exit(f"Errors: {dict(Counter(errors))}. Largest difference from a lone client: {max(gaps, default=None)}")
    return {"Requests a second": round(len(waits) / seconds), "Health, ms": milliseconds(health), "MB": max(memory)}


@contextmanager
def serving(replies: list[str], *flags: str, checkout: Path | None = None) -> Iterator[tuple[psutil.Process, int]]:
    """The server's process, which ends by SIGKILL, and its port."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "replies.txt")).write_text("\n".join(replies))
        command = [sys.executable, "-m", "arm_hf_cli", "serve", "--port", "0", "--bank", f"test={path}", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=checkout) as server:
            try:
                address = server.stdout and re.search(r":(\d+)", server.stdout.readline())
                assert address, "the server did not start"
                yield psutil.Process(server.pid), int(address[1])
            finally:
                server.kill()


def measure(args: argparse.Namespace, replies: list[str], checkout: Path | None) -> dict[str, Any]:
    with serving(replies, *(["--model", args.model] if args.model else []), checkout=checkout) as (server, port):
        added = {} if checkout else overhead(arm_runtime.load(args.model), port, replies, args.turns)
        return load(server, port, replies, args.clients, args.seconds) | added


def learning(args: argparse.Namespace, replies: list[str], folder: Path) -> dict[str, Any]:
    """Each client ranks and sends feedback. Halfway the weights change, and at the end the server is killed."""
    model, store = shutil.copytree(locate(args.model), folder / "model"), folder / "feedback.db"
    acknowledged, waits, killing = set[str](), list[float](), threading.Event()

    def client(number: int) -> None:
        draw, connection = random.Random(number), connect(port)
        try:
            while True:
                request, start = {"messages": conversation(draw, 3), "bank": "test"}, time.perf_counter()
                call(connection, "/rank", request | {"top_k": TOP_K})
                waits.append(time.perf_counter() - start)
                call(connection, "/feedback", request | {"reply": draw.choice(replies)})
                acknowledged.add(json.dumps(request["messages"]))
        except HTTPException, OSError:
            if not killing.is_set():
                raise

    flags = "--model", str(model), "--feedback_file", str(store)
    with ThreadPoolExecutor(args.clients) as pool, serving(replies, *flags) as (_, port):
        running, before = pool.map(client, range(args.clients)), call(connect(port), "/health")["model"]
        time.sleep(args.seconds / 2)
        changed = {name: np.asarray(weight * 0.99) for name, weight in load_file(model / WEIGHTS_FILE).items()}
        save_file(changed, model / WEIGHTS_FILE)
        time.sleep(args.seconds / 2)
        swapped = call(connect(port), "/health")["model"]["fingerprint"] != before["fingerprint"]
        killing.set()
    list(running)
    with closing(Feedback(store)) as feedback:
        missing = acknowledged - {json.dumps(chat) for chat, _ in feedback.examples("test")}
    if missing or not swapped:
        sys.exit(f"Acknowledged examples that are missing: {len(missing)}. The model was swapped: {swapped}")
    return {"Examples acknowledged": len(acknowledged), "Missing": len(missing), "Ranking, ms": milliseconds(waits)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="in place of the default one; the run is then not recorded")
    parser.add_argument("--against", type=Path, help="another checkout; its folder names its row")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--turns", type=int, default=500, help="how many turns to time")
    parser.add_argument("--learning", action="store_true", help="check feedback through a model swap and a kill")
    args, draw = parser.parse_args(), random.Random(0)
    replies = [sentence(draw) for _ in range(100)]
    if args.learning:
        with tempfile.TemporaryDirectory() as folder:
            return figures.report("learning", [learning(args, replies, Path(folder))], keep=False)
    rows = [{"Server": "`arm-hf serve`", **measure(args, replies, None)}]
    rows += [{"Server": args.against.name, **measure(args, replies, args.against)}] if args.against else []
    figures.report("http", rows, keep=not args.model and args.clients == 32)


if __name__ == "__main__":
    main()
