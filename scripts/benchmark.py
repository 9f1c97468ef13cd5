"""Every system on the same texts and threads, in one run. Tokenising counts.

    python scripts/benchmark.py DATA/ubuntu-irc [--minilm runs/arm-minilm] [--output benchmark.json]

Each system runs in a process of its own, one after the other, so that thread pools don't fight and peak memory is its
own. Run it on an idle machine.
"""

import argparse
import gzip
import json
import multiprocessing
import random
import resource
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import arm_hf
from arm_hf.evaluation.examples import load_examples
from arm_hf.evaluation.report import table

Chat = list[dict[str, str]]
LARGE, TOP_K, WARM_UP = 120_000, 10, 5
ONNX, CROSS = "Xenova/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"


class Workload(NamedTuple):
    new: list[tuple[Chat, list[str]]]  # no text occurs twice
    live: list[Chat]  # successive turns of whole conversations
    live_large: list[Chat]
    small_bank: list[str]
    large_bank: list[str]


def logged_lines(data: Path) -> list[str]:
    """The distinct messages of the training days, shuffled."""
    with gzip.open(data / "train_text.txt.gz", "rt", encoding="utf-8") as file:
        lines = list(dict.fromkeys(line.strip() for line in file))
    random.Random(0).shuffle(lines)
    return lines


def workload(data: Path) -> Workload:
    examples = load_examples(str(data / "test.json.gz"), str(data / "test_answers.tsv"))
    dialogues: dict[str, list[Chat]] = {}
    for example in examples:
        chats = dialogues.setdefault(example.messages[0]["content"], [])
        if example.messages not in chats:
            chats.append(example.messages)
    groups = [sorted(chats, key=len) for chats in dialogues.values()]
    with gzip.open(data / "train.jsonl.gz") as file:
        turns = (message for line in file for message in json.loads(line)["messages"])
        replies = list(dict.fromkeys(turn["content"] for turn in turns if turn["role"] == "assistant"))
    draw = random.Random(0)
    draw.shuffle(replies)
    new = [(draw.choice(chats), replies[100 * n : 100 * n + 100]) for n, chats in enumerate(groups[:205])]
    live, live_large = ([chat for chats in groups[205 + start :: 2] for chat in chats] for start in (0, 1))
    return Workload(new, live, live_large, replies[-100:], logged_lines(data)[:LARGE])


class Arm:
    def __init__(self, source: str | None) -> None:
        model = arm_hf.load(source)
        self.index, self.rank = model.index, lambda chat, replies: model.rank(chat, replies, TOP_K)


class BiEncoder:
    """Exact search over unit vectors."""

    def __init__(self, encode: Callable[[list[str]], np.ndarray]) -> None:
        self.index = encode

    def rank(self, chat: Chat, replies: Any) -> Any:
        query = " [SEP] ".join(message["content"] for message in chat[::-1][:10])
        if isinstance(replies, list):
            vectors = self.index([query, *replies])
            scores = vectors[1:] @ vectors[0]
        else:
            scores = replies @ self.index([query])[0]
        best = np.argpartition(-scores, TOP_K)[:TOP_K]
        return best[np.argsort(-scores[best])]


def onnx_encoder() -> Callable[[list[str]], np.ndarray]:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(hf_hub_download(ONNX, "onnx/model_quantized.onnx"), options)
    tokenizer = Tokenizer.from_file(hf_hub_download(ONNX, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(128)

    def encode(texts: list[str]) -> np.ndarray:
        tokens = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order, vectors = np.argsort([len(ids) for ids in tokens]), np.empty((len(texts), 384), np.float32)
        size = 8 if len(texts) < 1000 else 32  # small batches pad less, and large ones make fewer calls
        for rows in np.split(order, range(size, len(order), size)):
            lengths = np.array([len(tokens[row]) for row in rows])
            mask = np.arange(lengths.max()) < lengths[:, None]
            ids = np.zeros(mask.shape, np.int64)
            ids[mask] = np.concatenate([tokens[row] for row in rows])
            feed = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
            vectors[rows] = np.einsum("btw,bt->bw", session.run(None, feed)[0], mask.astype(np.float32))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return encode


class CrossEncoder:
    index = None

    def __init__(self) -> None:
        import sentence_transformers

        self.model = sentence_transformers.CrossEncoder(CROSS, max_length=256, device="cpu")

    def rank(self, chat: Chat, replies: list[str]) -> Any:
        return self.model.rank(" ".join(message["content"] for message in chat[::-1][:10]), replies, TOP_K)


def build(name: str, source: str | None) -> Any:
    if name.startswith("arm"):
        return Arm(source)
    if name == "bi-encoder, sentence-transformers":
        from arm_hf.evaluation.peers import bi_encoder

        return BiEncoder(bi_encoder(device="cpu").encode)
    return BiEncoder(onnx_encoder()) if name == "bi-encoder, 8-bit ONNX" else CrossEncoder()


def latency(system: Any, calls: Iterable[tuple[Chat, Any]], seconds: float) -> dict[str, float]:
    times: list[float] = []
    for chat, replies in calls:
        started = time.perf_counter()
        system.rank(chat, replies)
        times.append(time.perf_counter() - started)
        if sum(times) > seconds and len(times) >= 3 * WARM_UP:
            break
    median, tail = np.percentile(times[WARM_UP:], [50, 99]) * 1000
    return {"median": median, "p99": tail, "turns": len(times) - WARM_UP}


def measure(name: str, source: str | None, work: Workload, seconds: float) -> dict[str, Any]:
    system = build(name, source)
    result: dict[str, Any] = {"new": latency(system, work.new, seconds)}
    if system.index:
        bank = system.index(work.small_bank)
        result["live"] = latency(system, ((chat, bank) for chat in work.live), seconds)
    if name in ("arm-ubuntu", "bi-encoder, 8-bit ONNX"):  # the others would index for minutes
        started = time.perf_counter()
        bank = system.index(work.large_bank)
        result["index_seconds"] = time.perf_counter() - started
        result["large"] = latency(system, ((chat, bank) for chat in work.live_large), seconds)
    return {**result, "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}


def report(results: dict[str, dict[str, Any]]) -> str:
    def cells(result: dict[str, Any]) -> Sequence[Any]:
        timed = [result.get(case) for case in ("new", "live", "large")]
        seconds = result.get("index_seconds")
        return [
            *(t and f"{t['median']:.2f} ({t['p99']:.1f})" for t in timed),
            seconds and f"{seconds:.1f} s",
            result["peak_mb"],
        ]

    header = [
        "Median ms (99th percentile)",
        "100 new candidates",
        "Bank of 100",
        "Bank of 120,000",
        "Indexing 120,000",
        "Peak MB",
    ]
    return table(header, ([name, *cells(result)] for name, result in results.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="in place of the bundled model")
    parser.add_argument("--minilm", help="a trained arm-minilm")
    parser.add_argument("--only", nargs="*", default=[""], help="the systems whose names hold one of these words")
    parser.add_argument("--seconds", type=float, default=8, help="for each cell, at most")
    parser.add_argument("--output", type=Path, help="also write the results as JSON")
    args = parser.parse_args()
    systems = {"arm-ubuntu": args.model, **({"arm-minilm": args.minilm} if args.minilm else {})}
    systems |= dict.fromkeys(["bi-encoder, 8-bit ONNX", "bi-encoder, sentence-transformers", "cross-encoder"])
    work, results = workload(args.data), {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, source in systems.items():
            if any(word in name for word in args.only):
                results[name] = pool.submit(measure, name, source, work, args.seconds).result()
    print(f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}\n\n{report(results)}")
    if args.output:
        args.output.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
