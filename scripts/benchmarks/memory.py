"""What examples give, how they survive changes to the replies, how true the scores are, and what it all costs.

    python scripts/benchmarks/memory.py DATA runs/desks [--parts index edits added calibration ...] [--split dev]
    python scripts/benchmarks/memory.py DATA runs/desks --parts time

Run `desks.py --systems arm` first: this reads the models that it leaves, and passes over desks that have none. The part
`time` runs only when named, and needs an idle machine. Rows measured on `test` are recorded in the tables "memory" and
"memory-time".
"""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import psutil
from sklearn.metrics import roc_auc_score
from tokenizers import Tokenizer

import arm_hf
import arm_runtime
from arm_hf.data.conversations import load_conversations
from arm_hf.evaluation import figures, workloads
from arm_hf.evaluation.examples import Example, load_examples
from arm_hf.evaluation.measure import model_logits, ranks_of
from arm_hf.evaluation.metrics import expected_calibration_error
from arm_hf.training.run import Options, train
from arm_runtime.memory.regression import MAX_EXAMPLES
from arm_runtime.memory.trained import key_of
from arm_runtime.parallel import usable_threads

Row = tuple[str, Any]
ADDED, AGREEING, TURNS, ROUND = 10, 500, 600, 50


class Desk(NamedTuple):
    title: str
    folder: str
    training: str = "train"


DESKS = {
    "banking77": Desk("BANKING77, 10 a reply", "desks/banking77"),
    "banking77-all": Desk("BANKING77, all", "desks/banking77", "train_full"),
    "curekart": Desk("Curekart", "desks/curekart"),
    "star-300": Desk("STAR, 300 chats", "star", "train_300"),
    "star-all": Desk("STAR, all", "star"),
    "abcd": Desk("ABCD", "desks/abcd"),
    "crosswoz": Desk("CrossWOZ", "desks/crosswoz"),
}
SMALL = "banking77", "curekart", "star-300"


@dataclass
class Setting:
    data: Path
    runs: Path
    split: str

    def examples(self, name: str, split: str | None = None) -> list[Example]:
        folder, split = self.data / DESKS[name].folder, split or self.split
        if (replies := folder / "replies.txt").exists():
            return load_examples(str(folder / f"{split}.jsonl.gz"), None, str(replies))
        return workloads.held_out(folder, split)

    def taught(self, name: str) -> list[dict[str, Any]]:
        """The desk's replies, with its training data as their examples."""
        examples = self.examples(name, DESKS[name].training)
        replies = [{**reply, "examples": []} for reply in with_ids(examples[0].candidates)]
        for example in examples:
            replies[example.right[0]]["examples"].append(example.messages)
        return replies

    def trained(self, names: Iterable[str] = DESKS) -> Iterator[tuple[str, Any]]:
        folders = {name: self.runs / name / "arm" for name in names}
        return ((name, arm_runtime.load(path)) for name, path in folders.items() if (path / "config.json").exists())


def with_ids(texts: Sequence[str]) -> list[dict[str, Any]]:
    return [{"id": f"reply-{number}", "text": text} for number, text in enumerate(texts)]


def tops(model: Any, examples: Sequence[Example], bank: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each top score, and whether its reply is right. A tie counts as wrong."""
    found = zip(model.rank_batch([e.messages for e in examples], bank, 2), examples, strict=True)
    pairs = [(one["score"], one["corpus_id"] in e.right and one["score"] > two["score"]) for (one, two), e in found]
    return np.array([score for score, _ in pairs]), np.array([right for _, right in pairs])


def outcome(scores: np.ndarray, right: np.ndarray) -> tuple[float, float]:
    return float(right.mean()), expected_calibration_error(scores, right)


def index(setting: Setting) -> Iterator[Row]:
    model = arm_runtime.load()
    examples = setting.examples("banking77")
    titled = model.index({"text": text, "title": text} for text in examples[0].candidates)
    yield "BANKING77: `index` with titles alone", outcome(*tops(model, examples, titled))
    for name in SMALL:
        examples, replies = setting.examples(name), setting.taught(name)
        bank = model.index(replies if name == "star-300" else ({**r, "title": r["text"]} for r in replies))
        scores, right = tops(model, examples, bank)
        yield f"{DESKS[name].title}: `index` with examples", outcome(scores, right)
        records = load_conversations(setting.data / DESKS[name].folder / f"{setting.split}.jsonl.gz")
        if name == "curekart":
            unfit = [examples[0]._replace(messages=chat) for chat in records["messages"] if len(chat) == 1]
            both = np.concatenate([scores, tops(model, unfit, bank)[0]])
            auc = roc_auc_score(np.arange(len(both)) < len(scores), both)
            yield 'Curekart: `index` with examples, AUC for "nothing fits"', (float(auc),)


def calibration(setting: Setting) -> Iterator[Row]:
    for name, model in setting.trained():
        examples = setting.examples(name)
        scores = [model.scores(row) for row in model_logits(model, examples)]
        top, right = np.array([row.max() for row in scores]), ranks_of(scores, examples) == 1
        yield f"{DESKS[name].title}: trained", outcome(top, right)


def sizes(setting: Setting) -> Iterator[Row]:
    """A fifth of each bank are the right replies of as many turns, and the others come from the training days."""
    model, folder = arm_runtime.load(), setting.data / "ubuntu-irc"
    examples, others = workloads.held_out(folder, setting.split), workloads.distinct_replies(folder)
    random.Random(0).shuffle(examples)
    for size in (100, 1_000, 20_000):
        found = []
        for start in range(0, len(examples), size // 5):
            some = examples[start : start + size // 5]
            rights = [e.candidates[e.right[0]] for e in some]
            texts = list(dict.fromkeys(rights + random.Random(start).sample(others, size)))[:size]
            asked = [e._replace(right=[texts.index(text)]) for e, text in zip(some, rights, strict=True)]
            found.append(tops(model, asked, model.index(texts)))
        yield f"Ubuntu IRC: a bank of {size:,}", outcome(*map(np.concatenate, zip(*found, strict=True)))


def edits(setting: Setting) -> Iterator[Row]:
    """The hardest rewrite: each text becomes an unrelated line of Ubuntu IRC."""
    lines = workloads.distinct_replies(setting.data / "ubuntu-irc")
    for name, model in setting.trained(SMALL):
        examples, memory = setting.examples(name), model.memory
        texts = examples[0].candidates
        model.memory = replace(memory, keys=list(map(key_of, with_ids(texts))))  # as if the replies file had had ids
        rewritten = model.index(with_ids(lines[: len(texts)]))
        yield f"{DESKS[name].title}: trained, every text replaced", outcome(*tops(model, examples, rewritten))
        model.memory = None
        yield f"{DESKS[name].title}: trained, without the memory", outcome(*tops(model, examples, model.index(texts)))


def added(setting: Setting) -> Iterator[Row]:
    replies, examples = setting.taught("banking77"), setting.examples("banking77")
    late = set(random.Random(0).sample(range(len(replies)), ADDED))
    known = [{"id": reply["id"], "text": reply["text"]} for row, reply in enumerate(replies) if row not in late]
    if not ((folder := setting.runs / "banking77" / "arm-but-ten") / "config.json").exists():
        chats = (
            {"messages": [*messages, {"role": "assistant", "content": reply["text"]}]}
            for row, reply in enumerate(replies)
            for messages in (() if row in late else reply["examples"])
        )
        with tempfile.TemporaryDirectory() as files:
            (logs := Path(files, "chats.json")).write_text(json.dumps(list(chats)))
            (listed := Path(files, "replies.json")).write_text(json.dumps(known))
            train(Options(str(logs), str(folder), replies_file=str(listed)))
    model = arm_runtime.load(folder)
    bank = model.index(reply if row in late else {**reply, "examples": []} for row, reply in enumerate(replies))
    (scores, right), new = tops(model, examples, bank), np.array([e.right[0] in late for e in examples])
    for title, part in (("ten replies added after training", new), ("the other 67", ~new)):
        yield f"BANKING77: {title}", outcome(scores[part], right[part])


def prefix(setting: Setting) -> Iterator[Row]:
    for name, model in setting.trained(["star-300"]):
        examples = setting.examples(name)
        bank, right = model.index(examples[0].candidates), 0
        for example in examples:
            typed = " ".join(example.candidates[example.right[0]].split()[:3])
            right += model.rank(example.messages, bank, 1, prefix=typed)[0]["corpus_id"] in example.right
        yield f"{DESKS[name].title}: trained, three words as `prefix`", (right / len(examples),)


def engines(setting: Setting) -> Iterator[Row]:
    for name, light in setting.trained(["star-300"]):
        examples, full = setting.examples(name)[:AGREEING], arm_hf.load(setting.runs / name / "arm")
        full.register_forward_hook(lambda *_: None)  # only the torch engine runs a model with a hook
        first, second = (np.argmax(model_logits(model, examples), 1) for model in (light, full))
        yield f"{DESKS[name].title}: both engines give the same top reply", (float((first == second).mean()),)


def milliseconds(calls: Iterable[Callable[[], Any]]) -> list[float]:
    times = []
    for call in calls:
        started = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - started))
    return times


def in_turns(systems: dict[str, Callable[[Any], Any]], chats: Sequence[Any]) -> Iterator[Row]:
    """Median times. The systems take turns in short rounds, so that all meet the same machine."""
    times: dict[str, list[float]] = {name: [] for name in systems}
    for start in range(0, len(chats), ROUND):
        for name, system in systems.items():
            time.sleep(0.1)  # until the threads of the one before have stopped spinning
            times[name] += milliseconds(partial(system, chat) for chat in chats[start : start + ROUND])
    return ((f"{name}, ms", float(np.median(own))) for name, own in times.items())


def bi_encoder(files: dict[str, bytes], replies: Sequence[str]) -> Callable[[workloads.Chat], Any]:
    """The memory's own encoder as a peer: on all threads, it reads the last ten turns, cut at 128 tokens."""
    tokens, weights = files.values()
    options, tokenizer = onnxruntime.SessionOptions(), Tokenizer.from_buffer(tokens)
    options.intra_op_num_threads = usable_threads()
    session = onnxruntime.InferenceSession(weights, options)
    tokenizer.no_padding()
    tokenizer.enable_truncation(128)

    def encode(text: str) -> np.ndarray:
        ids = np.array([tokenizer.encode(text).ids])
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return session.run(None, feed)[0][0].mean(0)

    vectors = np.array(list(map(encode, replies)))
    return lambda chat: (vectors @ encode(" [SEP] ".join(m["content"] for m in chat[::-1][:10]))).argsort()


def timing(setting: Setting) -> Iterator[Row]:
    model, replies = arm_runtime.load(), setting.taught("banking77")
    questions = [example.messages for example in setting.examples("banking77")[:TURNS]]
    yield "`index` with 770 examples, opening the encoder too, s", milliseconds([lambda: model.index(replies)])[0] / 1e3
    live = workloads.turns_of(workloads.dialogues(examples := setting.examples("star-300")))[:TURNS]
    for name, trained in setting.trained(["star-300", "star-all"]):
        peer = bi_encoder(trained.memory.features.sentences.files, texts := examples[0].candidates)
        ours = partial(trained.rank, replies=trained.index(texts), top_k=workloads.TOP_K)
        title = f"{DESKS[name].title}: a live turn"
        yield from in_turns({title: ours, f"{title} of MiniLM, 8-bit ONNX": peer}, live)
    yield from _growth(model, replies, questions)
    yield from _filters(model, setting.data / "ubuntu-irc")


def _growth(model: Any, replies: list[dict[str, Any]], questions: list[workloads.Chat]) -> Iterator[Row]:
    """The examples are chats of three of BANKING77's 770 questions, so the encoder reads only those."""
    texts, draw = [chat[0]["content"] for reply in replies for chat in reply["examples"]], random.Random(0)
    turns = [[{"role": role, "content": text} for text in texts] for role in ("user", "assistant", "user")]
    for share, size in enumerate((MAX_EXAMPLES // 100, MAX_EXAMPLES // 10, MAX_EXAMPLES)):
        asked = [[*map(draw.choice, turns[:2]), *chat] for chat in questions[share::3]]
        pairs = [(list(map(draw.choice, turns)), draw.choice(replies)["id"]) for _ in range(size - ROUND)]
        bank, before = model.index(with_ids([r["text"] for r in replies])), psutil.Process().memory_info().rss
        (whole,) = milliseconds([partial(bank.learn_all, pairs)])
        grown = (psutil.Process().memory_info().rss - before) >> 20
        learn = np.median(milliseconds(partial(bank.learn, chat, "reply-0") for chat in asked[:ROUND]))
        turn = np.median(milliseconds(partial(model.rank, chat, bank, workloads.TOP_K) for chat in asked[ROUND:]))
        yield f"{size:,} examples", f"{whole / 1000:.1f} s, {grown} MB; `learn` {learn:.1f} ms; a turn {turn:.1f} ms"
        del bank, pairs


def _filters(model: Any, folder: Path) -> Iterator[Row]:
    lines = workloads.logged_lines(folder)[: workloads.LARGE_BANK]
    bank = model.index({"text": text, "half": row % 2, "team": row % 100} for row, text in enumerate(lines))
    chats = workloads.turns_of(workloads.dialogues(workloads.held_out(folder)))[:TURNS]
    filters: dict[str, dict[str, Any]] = {
        "a turn": {},
        "`where` keeps half": {"where": {"half": 0}},
        "`where` keeps a hundredth": {"where": {"team": 7}},
        "`prefix` of one letter": {"prefix": "i"},
        "`prefix` of two words": {"prefix": "you can"},
    }

    def rank(options: dict[str, Any], own: Any, chat: workloads.Chat) -> None:
        own.rank(chat, bank, workloads.TOP_K, **options)

    # Each has a model of its own, since a model remembers the turns that it has read.
    systems = {name: partial(rank, options, arm_runtime.load()) for name, options in filters.items()}
    yield from in_turns({f"A bank of {len(lines):,}: {name}": system for name, system in systems.items()}, chats)


def main() -> None:
    parts = {part.__name__: part for part in (calibration, index, edits, added, prefix, engines, sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--parts", nargs="+", choices=[*parts, "time"], default=list(parts))
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    args = parser.parse_args()
    setting, keep = Setting(args.data, args.runs, args.split), args.split == "test"
    for name in args.parts:
        if name == "time":
            found = ((title, v if isinstance(v, str) else figures.rounded(v)) for title, v in timing(setting))
            figures.report("memory-time", [{"Case": title, "Cost": value} for title, value in found], keep)
        else:
            columns = "Case", "R@1", "Calibration error"
            rows = [dict(zip(columns, (title, *values), strict=False)) for title, values in parts[name](setting)]
            figures.report("memory", rows, keep=False)
            if keep:
                figures.record("memory", figures.updated("memory", rows))


if __name__ == "__main__":
    main()
