"""STAR as real logs would be.

    python scripts/star_variants.py DATA/star OUTPUT_DIR

writes three sets of 300 training dialogues: `few.jsonl`; `filled-train.jsonl` (the same with placeholders filled in, as
in `filled-test.jsonl`); and `early.jsonl` with `early.txt` (none uses a tenth of the replies, which are thus new).
"""

import random
import re
import sys
from pathlib import Path
from typing import Any

from train_ubuntu import write_lines

from arm_hf.data.conversations import load_conversations
from arm_runtime.readers.replies import read_replies

DIALOGUES = 300
WORDS = ["Monday", "Friday", "Chicago", "Alexis", "Old Town Inn", "Cactus Club", "sunny", "North Hill", "Dr. Morgan"]


def filled(record: dict[str, Any], draw: random.Random) -> dict[str, Any]:
    def value(placeholder: re.Match[str]) -> str:
        return str(draw.randint(1, 500)) if placeholder[0].endswith(":d}") else draw.choice(WORDS)

    return {"messages": [{**m, "content": re.sub(r"\{[^{}]+\}", value, m["content"])} for m in record["messages"]]}


def main(star: Path, output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    draw, replies = random.Random(0), [reply["text"] for reply in read_replies(star / "replies.txt")]
    train, test = (load_conversations(star / f"{split}.jsonl.gz").to_list() for split in ("train", "test"))
    write_lines(output / "few.jsonl", few := draw.sample(train, DIALOGUES))
    for split, records in (("train", few), ("test", test)):
        write_lines(output / f"filled-{split}.jsonl", (filled(record, draw) for record in records))
    late = set(draw.sample(replies, len(replies) // 10))
    early = [record for record in train if not late & {message["content"] for message in record["messages"]}]
    write_lines(output / "early.jsonl", draw.sample(early, DIALOGUES))
    (output / "early.txt").write_text("".join(f"{reply}\n" for reply in replies if reply not in late), "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
