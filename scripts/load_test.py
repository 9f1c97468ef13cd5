"""Starts `arm-hf serve` on loopback, measures what HTTP adds to a turn, then loads it with concurrent clients.

Needs the extras `serve` and `benchmark`. Fails if a request does, or if a score differs from a lone client's.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import arm_hf
from arm_runtime.ranker import Ranker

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


def milliseconds(seconds: list[float]) -> str:
    median, slow = 1000 * np.percentile(seconds or [np.nan], [50, 99])
    return f"median {median:.2f} ms, 99th percentile {slow:.2f} ms"


def overhead(model: Ranker, port: int, replies: list[str], turns: int) -> None:
    """The same live conversations in Python and over HTTP, by turns, so that both meet the same machine."""
    draw, connection, bank = random.Random(1), connect(port), model.index(replies)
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
        added = 1000 * np.median(np.subtract(http, python))
        print(f"A turn, {len(replies)} replies as {name}: HTTP adds {added:.2f} ms")
        print(f"  Python: {milliseconds(python)}\n  HTTP:   {milliseconds(http)}")


def load(server: psutil.Process, port: int, replies: list[str], clients: int, seconds: float) -> bool:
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
            memory.append(server.memory_info().rss >> 20)
            time.sleep(0.1)
        list(running)
    print(f"{clients} clients for {seconds:g} s: {len(waits) / seconds:,.0f} requests a second; {milliseconds(waits)}")
    print(f"Errors: {dict(Counter(errors)) or 'none'}")
    print(f"Largest difference from a lone client's scores: {max(gaps, default=np.nan):.1e} in {len(gaps):,} requests")
    print(f"Health: {len(health)} answers; {milliseconds(health)}")
    print(f"Server's memory in MiB, by tenths: {[memory[(len(memory) - 1) * tenth // 10] for tenth in range(11)]}")
    return not errors and bool(max(gaps, default=np.inf) <= TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="default: the bundled one")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--turns", type=int, default=500, help="how many turns to time")
    args, draw = parser.parse_args(), random.Random(0)
    replies, model = [sentence(draw) for _ in range(100)], arm_hf.load(args.model)
    with tempfile.TemporaryDirectory() as folder:
        model.index(replies).save(Path(folder))
        command = [sys.executable, "-m", "arm_hf_cli", "serve", "--port", "0", "--bank", f"test={folder}"]
        command += ["--model", args.model] if args.model else []
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                if not (address := server.stdout and re.search(r":(\d+)", server.stdout.readline())):
                    return 1
                overhead(model, int(address[1]), replies, args.turns)
                return (
                    0 if load(psutil.Process(server.pid), int(address[1]), replies, args.clients, args.seconds) else 1
                )
            finally:
                server.terminate()


if __name__ == "__main__":
    sys.exit(main())
