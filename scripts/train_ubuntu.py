"""The recipe of the bundled arm-ubuntu, which learns from a trained arm-minilm.

    python scripts/train_ubuntu.py DATA/ubuntu-irc runs/arm-minilm runs/arm-ubuntu [--bundle] [TrainingArguments flags]

It resumes after an interruption, and keeps about 4 GB of working files beside the output folder.
"""

import argparse
import gzip
import json
import logging
import random
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from distil import Teacher
from transformers import AutoTokenizer

import arm_hf
from arm_hf.data.conversations import load_conversations
from arm_hf.data.knowledge import load_knowledge
from arm_hf.evaluation.examples import load_examples
from arm_hf.evaluation.measure import model_logits
from arm_hf.loading import BUNDLED
from arm_hf.model.conversation import USER
from arm_hf.model.glossary import Glossary
from arm_hf.training.augmentation import FRAMES, invented_name
from arm_hf.training.calibration import calibrate
from arm_hf.training.run import Options, train
from arm_hf.training.start import ENCODER

WRITTEN = Path(__file__).with_name("data")
FLAGS = ["--num_train_epochs", "5", "--per_device_train_batch_size", "48"]
REACH, MIN_LOGIT, TOOL_COPIES = 12, 6.0, 2


def chat(thread: str, *texts: str) -> dict[str, Any]:
    roles = ("user", "assistant")
    return {"thread": thread, "messages": [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]}


def swapped(record: dict[str, Any]) -> dict[str, Any]:
    """The dialogue from the other side, which makes the asker's turns examples too."""
    other = {"user": "assistant", "assistant": "user"}
    return {**record, "messages": [{**message, "role": other[message["role"]]} for message in record["messages"]]}


def unlinked_lines(data: Path, turns: Iterable[str]) -> list[str]:
    """The channel's messages that no dialogue holds, in order. A turn is its messages joined by a full stop."""
    used = {part for turn in turns for part in turn.split(". ")}
    with gzip.open(data / "train_text.txt.gz", "rt", encoding="utf-8") as file:
        lines = (line.strip() for line in file)
        return list(dict.fromkeys(line for line in lines if len(line.split()) >= 4 and line.split(". ")[0] not in used))


def teacher_links(teacher: Teacher, lines: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Each line with the one, among the next few, that the teacher takes for a likely reply to it."""
    for start in range(0, len(lines) - 1, 32):
        questions, replies = lines[start : start + 32], lines[start + 1 : start + 32 + REACH]
        distance = torch.arange(len(replies)) - torch.arange(len(questions))[:, None]
        _, logits = teacher([[(USER, question)] for question in questions], replies)
        best, chosen = logits.masked_fill((distance < 0) | (distance >= REACH), -torch.inf).max(1)
        for row in (best > MIN_LOGIT).nonzero()[:, 0].tolist():
            yield chat(f"lines-{start // 128}", questions[row], replies[int(chosen[row])])


def write_lines(path: Path, records: Iterable[dict[str, Any]]) -> str:
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
    return str(path)


def prepare(data: Path, teacher_folder: str, work: Path) -> tuple[Teacher, str, str]:
    """The teacher, the student's conversations, and the glossary that it trains with."""
    random.seed(0)
    work.mkdir(parents=True, exist_ok=True)
    chats = [{"thread": r["group"], "messages": r["messages"]} for r in load_conversations(data / "train.jsonl.gz")]
    turns = [message["content"] for record in chats for message in record["messages"]]
    replies = [
        message["content"] for record in chats for message in record["messages"] if message["role"] == "assistant"
    ]
    lines = unlinked_lines(data, turns)
    tools = [json.loads(line) for line in (WRITTEN / "tool_questions.jsonl").read_text("utf-8").splitlines()]
    teacher = Teacher(
        arm_hf.load(teacher_folder), [*turns, *lines, *(t for tool in tools for t in tool.values())], work
    )
    teacher.model.encoder.backbone.model.save_pretrained(work / "encoder")  # the student's table starts from it
    AutoTokenizer.from_pretrained(ENCODER).save_pretrained(work / "encoder")
    links, glossary = (
        work / f"links-{teacher.model.fingerprint()[:12]}.jsonl",
        load_knowledge(data / "commands.jsonl").to_list(),
    )
    if not links.exists():
        write_lines(links, teacher_links(teacher, lines))
    chats += [swapped(record) for record in chats if len(record["messages"]) > 2]
    chats += map(json.loads, links.read_text("utf-8").splitlines())
    for number, tool in list(enumerate(tools)) * TOOL_COPIES:
        reply = random.choice(FRAMES).format(name := invented_name())
        glossary.append({"keyword": name, "description": tool["description"]})
        chats.append(chat(f"tool-{number}", tool["question"], reply))
        teacher.rows[reply] = teacher.rows[tool["description"]]  # the teacher reads the description itself
    teacher.mine_from(lines + replies)
    return teacher, write_lines(work / "chats.jsonl", chats), write_lines(work / "glossary.jsonl", glossary)


def finish(folder: Path, data: Path) -> None:
    """Rounds to float16, swaps in the glossary that may be published, and calibrates what users will get."""
    model = arm_hf.load(folder).half().float()
    model.glossary = Glossary({})
    model.add_knowledge(load_knowledge(WRITTEN / "ubuntu_glossary.jsonl"))
    examples = load_examples(str(data / "dev.json.gz"))
    calibrate(model, model_logits(model, examples), examples)
    model.save_pretrained(folder)


def bundle(folder: Path) -> None:
    """Copies the model into the package, which has the code already."""
    BUNDLED.mkdir(exist_ok=True)
    for name in ("model.safetensors", "tokenizer_config.json", "glossary.json"):
        shutil.copyfile(folder / name, BUNDLED / name)
    config, tokenizer = (json.loads((folder / name).read_bytes()) for name in ("config.json", "tokenizer.json"))
    del config["auto_map"]
    (BUNDLED / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    (BUNDLED / "tokenizer.json").write_text(json.dumps(tokenizer, ensure_ascii=False, separators=(",", ":")), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("teacher")
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--bundle", action="store_true", help="replace the package's model with the result")
    args, flags = parser.parse_known_args()
    logging.basicConfig()
    logging.getLogger("arm_hf").setLevel(logging.INFO)
    if not (args.output_dir / "config.json").exists():
        work = args.output_dir.parent / "distillation"
        teacher, chats, glossary = prepare(args.data, args.teacher, work)
        dev = str(args.data / "dev.json.gz")
        options = Options(
            chats, str(args.output_dir), dev, knowledge_file=glossary, model_name_or_path=str(work / "encoder")
        )
        train(options, [*FLAGS, *flags], teacher)
    finish(args.output_dir, args.data)
    if args.bundle:
        bundle(args.output_dir)


if __name__ == "__main__":
    main()
