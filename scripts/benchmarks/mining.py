"""How well and how cheaply `arm-hf mine` finds a desk's replies.

    python scripts/benchmarks/mining.py DATA

DATA holds `star/` and `pretraining/`. STAR's placeholders are filled with names, numbers and ordinary words. A reply is
recovered if one mined row has its words, with placeholders in the same places, and no other row is a version of it.
"""

import argparse
import itertools
import json
import os
import random
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from arm_hf.evaluation.figures import report
from arm_runtime.readers.files import json_records
from arm_runtime.readers.replies import read_replies

VALUES = ["Monday", "Friday", "Chicago", "Alexis", "Old Town Inn", "Cactus Club", "sunny", "North Hill", "Dr. Morgan"]
PLACEHOLDER = re.compile(r"\{[^{}]+\}")
MIN_SENT, TURNS = 20, 1_000_000

Chat = list[dict[str, Any]]


def chats_in(path: Path) -> Iterator[Chat]:
    return (row["messages"] for _, row in json_records(path) if "messages" in row)


def filled(chats: Iterable[Chat]) -> Iterator[Chat]:
    draw = random.Random(0)

    def value(placeholder: re.Match[str]) -> str:
        return str(draw.randint(1, 500)) if placeholder[0].endswith(":d}") else draw.choice(VALUES)

    return ([{**turn, "content": PLACEHOLDER.sub(value, turn["content"])} for turn in chat] for chat in chats)


def mined(chats: Iterable[Chat]) -> tuple[list[str], dict[str, Any]]:
    """The texts that the command writes, and what it cost."""
    with tempfile.TemporaryDirectory() as folder:
        log, output, turns = Path(folder, "chats.jsonl"), Path(folder, "replies.csv"), 0
        with log.open("w") as file:
            for chat in chats:
                print(json.dumps(chat), file=file)
                if (turns := turns + len(chat)) >= TURNS:
                    break
        command = [sys.executable, "-m", "arm_hf_cli", "mine", str(log), str(output)]
        _, _, usage = os.wait4(os.posix_spawn(command[0], command, {**os.environ, "HF_DATASETS_CACHE": folder}), 0)
        texts = [reply["text"] for reply in read_replies(output)]
    seconds, megabytes = round(usage.ru_utime + usage.ru_stime), usage.ru_maxrss // 1024
    return texts, {"Turns": turns, "Rows": len(texts), "CPU seconds": seconds, "Peak MB": megabytes}


def wording(text: str) -> str:
    return re.sub(r"_( _)+", "_", " ".join(re.findall(r"\w+", PLACEHOLDER.sub(" _ ", text.lower()))))


def is_recovered(reply: str, rows: list[str], replies: set[str]) -> bool:
    """All are wordings. A row that is another of the `replies` is no version of this one."""
    versions = re.compile(reply.replace("_", r"\w+( \w+){0,5}"))
    return [row for row in rows if row == reply or (row not in replies and versions.fullmatch(row))] == [reply]


def main(data: Path) -> None:
    star = list(chats_in(data / "star" / "train.jsonl.gz"))
    replies = [reply["text"] for reply in read_replies(data / "star" / "replies.txt")]
    sent = Counter(turn["content"] for chat in star for turn in chat if turn["role"] == "assistant")
    wanted = [reply for reply in replies if sent[reply] >= MIN_SENT]
    texts, cost = mined(filled(star))
    rows, wordings = list(map(wording, texts)), set(map(wording, replies))
    missed = [reply for reply in wanted if not is_recovered(wording(reply), rows, wordings)]
    print("Missed:", *missed, sep="\n  ")
    recovered = f"{len(wanted) - len(missed)} of {len(wanted)}"
    figures = [{"Log": "STAR, placeholders filled in", **cost, f"Recovered, of those sent {MIN_SENT} times": recovered}]

    others = itertools.chain.from_iterable(map(chats_in, sorted(data.glob("pretraining/*.jsonl.gz"))))
    figures.append({"Log": "STAR and the pre-training chats", **mined(itertools.chain(filled(star), others))[1]})
    report("mining", figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    main(parser.parse_args().data)
