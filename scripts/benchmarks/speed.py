"""Every system on the same texts and threads, in one run. Tokenising counts. Run it on an idle machine.

    python scripts/benchmarks/speed.py DATA [--only arm_hf ...] [--model FOLDER]

Each system has a process of its own, so that thread pools don't fight, and they take turns in short rounds, so that all
meet the same machine. Only a whole run with the default model is recorded.
"""

import argparse
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from arm_runtime.parallel import usable_threads

Chat = list[dict[str, str]]
Encode = Callable[[list[str]], np.ndarray]
ONNX, MINILM = "Xenova/all-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2"
PEER, STATIC, TORCH_PEER = "MiniLM, 8-bit ONNX", "model2vec", "MiniLM, sentence-transformers"
TOP_K, ROUNDS, WARM_UP, SLOW_CALLS = 10, 8, 3, 5
CORES = sorted(os.sched_getaffinity(0))
LARGE = "Top 10 of 120,000"


class BiEncoder:
    """Exact search over unit vectors. The query is the last ten turns, newest first, cut at 128 tokens."""

    def __init__(self, encode: Encode, separator: str = " [SEP] ") -> None:
        self.index, self.separator = encode, separator

    def rank(self, chat: Chat, replies: Any, top_k: int) -> list[dict[str, Any]]:
        query = self.separator.join(message["content"] for message in chat[::-1][:10])
        if isinstance(replies, list):
            vectors = self.index([query, *replies])
            scores = vectors[1:] @ vectors[0]
        else:
            scores = replies @ self.index([query])[0]
        best = np.argpartition(scores, -top_k)[-top_k:]
        return [{"corpus_id": row} for row in best[np.argsort(-scores[best])].tolist()]


def onnx_encoder() -> Encode:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_threads()
    session = onnxruntime.InferenceSession(hf_hub_download(ONNX, "onnx/model_quantized.onnx"), options)
    tokenizer = Tokenizer.from_file(hf_hub_download(ONNX, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(128)

    def encode(texts: list[str]) -> np.ndarray:
        tokens = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order, vectors = np.argsort([len(ids) for ids in tokens]), np.empty((len(texts), 384), np.float32)
        for rows in np.split(order, range(16, len(order), 16)):
            lengths = np.array([len(tokens[row]) for row in rows])
            mask = np.arange(lengths.max()) < lengths[:, None]
            ids = np.zeros(mask.shape, np.int64)
            ids[mask] = np.concatenate([tokens[row] for row in rows])
            feed = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
            vectors[rows] = np.einsum("btw,bt->bw", session.run(None, feed)[0], mask.astype(np.float32))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return encode


def build(name: str, source: str | None) -> Any:
    """Imports only what that system needs."""
    if name.startswith("`arm"):
        return __import__(name.strip("`")).load(source)
    if name == STATIC:
        from model2vec import StaticModel

        model = StaticModel.from_pretrained(str(source), normalize=True, quantize_to="float32")
        model.tokenizer.no_padding()  # it keeps MiniLM's, and would average the padding in
        return BiEncoder(partial(model.encode, max_length=128, use_multiprocessing=False), " ")
    if name == TORCH_PEER:
        from arm_hf.evaluation.peers import bi_encoder

        return BiEncoder(partial(bi_encoder(device="cpu").encode, batch_size=16))
    return BiEncoder(onnx_encoder())


class Runner:
    """The state of one system's process."""

    system: Any
    bank: Any


def start(name: str, source: str | None) -> None:
    Runner.system = build(name, source)


def spread_threads() -> None:
    """Gives the calling thread a core of its own. Some schedulers stack threads, which triples the peers' time."""
    if len(CORES) > 1:
        for thread in psutil.Process().threads():
            os.sched_setaffinity(thread.id, CORES[:1] if thread.id == os.getpid() else CORES[1:])


def index(replies: list[str]) -> float:
    spread_threads()
    started = time.perf_counter()
    Runner.bank = Runner.system.index(replies)
    Runner.system.rank([{"role": "user", "content": "hello"}], Runner.bank, TOP_K)  # ours builds its index only now
    return time.perf_counter() - started


def timed(calls: list[tuple[Chat, list[str] | None]]) -> list[float]:
    times: list[float] = []
    for chat, replies in calls:
        if len(times) < WARM_UP:
            spread_threads()
        started = time.perf_counter()
        Runner.system.rank(chat, replies or Runner.bank, TOP_K)
        times.append(time.perf_counter() - started)
    return times[WARM_UP:]


def accuracy(examples: list[tuple[Chat, list[str], list[int]]]) -> float:
    """Reversed, since the right reply may be the first and would win ties."""
    found = ((Runner.system.rank(chat, texts[::-1], 1)[0], texts, right) for chat, texts, right in examples)
    return float(np.mean([len(texts) - 1 - hit["corpus_id"] in right for hit, texts, right in found]))


def cases(data: Path) -> tuple[dict[str, tuple[list[str] | None, list[Any]]], list[Any]]:
    """Each case's bank and calls, and the examples for accuracy. No two cases share a conversation."""
    from arm_hf.evaluation import workloads

    found: dict[str, tuple[list[str] | None, list[Any]]] = {}
    draw, irc = random.Random(0), data / "ubuntu-irc"
    for name, folder in (("ABCD", data / "desks/abcd"), ("Ubuntu", irc)):
        examples, replies = workloads.held_out(folder), workloads.distinct_replies(folder)
        conversations = workloads.dialogues(examples)
        third, bank = len(conversations) // 3, replies[-workloads.SMALL_BANK :]
        live = [(chat, None) for chat in workloads.turns_of(conversations[:third])[:800]]
        found[f"Bank of 100, {name}"] = bank, live
        lists = [replies[start : start + 100] for start in range(0, min(len(replies) - 200, 8000), 100)]
        new = zip(conversations[third : 2 * third], lists, strict=False)
        found[f"100 new, {name}"] = None, [(draw.choice(calls), texts) for calls, texts in new]
    rest = [(chat, None) for chat in workloads.turns_of(conversations[2 * third :])]
    short = [[{"role": "user", "content": line}] for line in workloads.logged_lines(irc)[-400:]]
    found["Bank of 100, one message"] = bank, [(chat, None) for chat in short]
    found[LARGE] = workloads.logged_lines(irc)[: workloads.LARGE_BANK], rest[:300]
    return found, [(example.messages, list(example.candidates), example.right) for example in examples]


def distilled(folder: str) -> str:
    from model2vec.distill import distill

    distill(MINILM, pca_dims=256, device="cpu").save_pretrained(folder)
    return folder


def measure(pools: dict[str, ProcessPoolExecutor], data: Path) -> dict[str, dict[str, float]]:
    (work, examples), results = cases(data), {name: dict[str, float]() for name in pools}
    for case in sorted(work, key=lambda case: (case == LARGE, case.startswith("100"), case)):
        bank, calls = work[case]
        times: dict[str, list[float]] = {name: [] for name in pools if (name, case) != (TORCH_PEER, LARGE)}
        for name in times if bank else ():
            seconds = pools[name].submit(index, bank or []).result()
            results[name] |= {"Indexing 120,000, s": seconds} if case == LARGE else {}
        for part in np.array_split(np.arange(len(calls)), ROUNDS):
            for name in times:
                time.sleep(0.3)  # until the threads of the one before have stopped spinning
                some = part[: SLOW_CALLS * (4 if bank else 1)] if name == TORCH_PEER else part
                times[name] += pools[name].submit(timed, [calls[number] for number in some]).result()
        for name in times:
            results[name][case] = 1000 * float(np.median(times[name]))
    for name in pools.keys() - {PEER, TORCH_PEER}:  # `ubuntu_irc.py` has MiniLM's, and encodes each reply only once
        results[name]["R@1, Ubuntu"] = pools[name].submit(accuracy, examples).result()
    return results


def main() -> None:
    from arm_hf.evaluation import figures

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="in place of the default model")
    parser.add_argument("--only", nargs="+", default=[""], help="the systems whose names hold one of these words")
    args = parser.parse_args()
    sources = {"`arm_hf`": args.model, "`arm_runtime`": args.model, PEER: None, TORCH_PEER: None, STATIC: None}
    with tempfile.TemporaryDirectory() as folder:
        pools = {}
        for name in (name for name in sources if any(word in name for word in args.only)):
            pools[name] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            pools[name].submit(start, name, distilled(folder) if name == STATIC else sources[name]).result()
        results = measure(pools, args.data)
    rows = [
        {"Median ms": name} | {case: figures.rounded(v) for case, v in row.items()} for name, row in results.items()
    ]
    for name in filter(results.__contains__, ("`arm_hf`", "`arm_runtime`") if PEER in results else ()):
        ratios = {case: f"{peer / results[name][case]:.1f}×" for case, peer in results[PEER].items()}
        rows.append({"Median ms": f"{name}'s lead over 8-bit ONNX", **ratios})
    figures.report("speed", rows, keep=len(pools) == len(sources) and not args.model)


if __name__ == "__main__":
    main()
