"""The recipe of the bundled arm-ubuntu, which learns from a trained arm-minilm.

    python scripts/recipes/ubuntu.py DATA/ubuntu-irc runs/arm-minilm runs/arm-ubuntu [--bundle]

It resumes after an interruption, and keeps about 4 GB of working files beside the output folder. A run that is
not interrupted leaves its time in `training.json`, for the model card.
"""

import argparse
import gzip
import json
import random
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoTokenizer

import arm_hf
from arm_hf.data.conversations import load_conversations
from arm_hf.data.knowledge import load_knowledge
from arm_hf.evaluation.examples import load_examples
from arm_hf.evaluation.measure import model_logits
from arm_hf.pretraining.bundling import bundle
from arm_hf.training.augmentation import FRAMES, invented_name
from arm_hf.training.calibration import calibrate
from arm_hf.training.distillation import Teacher, imitate_vectors
from arm_hf.training.presets import PRESETS
from arm_hf.training.run import Options, train
from arm_hf.training.start import ENCODER, starting_model
from arm_runtime.text.conversation import USER
from arm_runtime.text.glossary import Glossary
from arm_runtime.text.tokens import ID_MASK

WRITTEN = Path(__file__).parents[1] / "data"
STAGES = [  # conversations, tokens read of each text, flags
    ("wide.jsonl", 128, "--num_train_epochs=1.5 --learning_rate=2e-3"),
    ("wide.jsonl", 128, "--num_train_epochs=2.25 --learning_rate=1.5e-3 --seed=43"),
    ("narrow.jsonl", 640, "--num_train_epochs=1 --learning_rate=5e-4 --seed=44"),
]
FLAGS = ["--per_device_train_batch_size=40", "--eval_strategy=no", "--dataloader_num_workers=1"]
EMAILS, EVERYDAY_TOKENS = 2500, 5000  # the encoder numbers its commonest words first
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
        logits = teacher([[(USER, question)] for question in questions], replies)
        best, chosen = logits.masked_fill((distance < 0) | (distance >= REACH), -torch.inf).max(1)
        for row in (best > MIN_LOGIT).nonzero()[:, 0].tolist():
            yield chat(f"lines-{start // 128}", questions[row], replies[int(chosen[row])])


def emails(teacher: Teacher, chats: Sequence[dict[str, Any]], lines: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Opening questions buried in small talk, which the teacher reads bare."""
    tokens = teacher.model.tokenize(lines)
    rarest = np.maximum.reduceat(tokens.codes & ID_MASK, tokens.starts())
    plain = [line for line, token in zip(lines, rarest, strict=True) if token < EVERYDAY_TOKENS]
    written = (WRITTEN / "small_talk.txt").read_text("utf-8").splitlines()
    for record in random.sample([record for record in chats if len(record["messages"]) > 1], EMAILS):
        question, reply = (message["content"] for message in record["messages"][:2])
        talk = random.sample(written, random.randint(2, 20)) + random.sample(plain, random.randint(2, 20))
        parts = random.choices(talk, k=random.randint(6, 40))
        parts.insert(random.choice([0, len(parts), random.randrange(len(parts))]), question)
        teacher.rows[" ".join(parts)] = teacher.rows[question]
        yield chat(record["thread"], " ".join(parts), reply)


def write_lines(path: Path, records: Iterable[dict[str, Any]]) -> str:
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
    return str(path)


def prepare(data: Path, teacher_folder: str, work: Path) -> Teacher:
    """Writes the student's conversations, its glossary, and the encoder that its table starts from."""
    random.seed(0)
    work.mkdir(parents=True, exist_ok=True)
    chats = [{"thread": r["group"], "messages": r["messages"]} for r in load_conversations(data / "train.jsonl.gz")]
    turns = [message["content"] for record in chats for message in record["messages"]]
    lines = unlinked_lines(data, turns)
    tools = [json.loads(line) for line in (WRITTEN / "tool_questions.jsonl").read_text("utf-8").splitlines()]
    texts = [*turns, *lines, *(text for tool in tools for text in tool.values())]
    teacher = Teacher(arm_hf.load(teacher_folder), texts, work)
    teacher.model.encoder.backbone.model.save_pretrained(work / "encoder")
    AutoTokenizer.from_pretrained(ENCODER).save_pretrained(work / "encoder")

    links = work / f"links-{teacher.model.fingerprint()[:12]}.jsonl"
    if not links.exists():
        write_lines(links, teacher_links(teacher, lines))
    more = [swapped(record) for record in chats if len(record["messages"]) > 2]
    more += map(json.loads, links.read_text("utf-8").splitlines())
    glossary, tool_chats = load_knowledge(data / "commands.jsonl").to_list(), []
    for number, tool in list(enumerate(tools)) * TOOL_COPIES:
        reply = random.choice(FRAMES).format(name := invented_name())
        glossary.append({"keyword": name, "description": tool["description"]})
        tool_chats.append(chat(f"tool-{number}", tool["question"], reply))
        teacher.rows[reply] = teacher.rows[tool["description"]]  # the teacher reads the description itself
    write_lines(work / "wide.jsonl", chats + more + tool_chats)
    write_lines(work / "narrow.jsonl", [*chats, *tool_chats, *emails(teacher, chats, lines)])
    write_lines(work / "glossary.jsonl", glossary)
    return teacher


def distil(data: Path, teacher: Teacher, work: Path) -> Path:
    """Runs the stages that are not finished yet, and returns the last one's folder."""
    start = work / "stage-0"
    if not (start / "config.json").exists():
        student = starting_model(PRESETS["arm"], str(work / "encoder"), load_conversations(work / "wide.jsonl"), {})
        imitate_vectors(student, teacher)
        student.save_pretrained(start)
    torch.set_num_threads(max(1, torch.get_num_threads() - 1))  # the teacher scores batches in the loader's process
    for number, (chats, tokens, flags) in enumerate(STAGES, 1):
        folder = work / f"stage-{number}"
        if not (folder / "config.json").exists():
            options = Options(str(work / chats), str(folder), str(data / "dev.json.gz"), model_name_or_path=str(start))
            options.knowledge_file, options.training_tokens = str(work / "glossary.jsonl"), tokens
            options.private, options.retain = False, 0
            train(options, [*FLAGS, *flags.split()], teacher)
        start = folder
    return start


def finish(trained: Path, data: Path, folder: Path) -> None:
    """Rounds to float16, swaps in the glossary that may be published, and calibrates what users will get."""
    model = arm_hf.load(trained).half().float()
    model.glossary, model.card = Glossary({}), None  # the last stage's card tells of that stage alone
    model.add_knowledge(load_knowledge(WRITTEN / "ubuntu_glossary.jsonl"))
    examples = load_examples(str(data / "dev.json.gz"))
    calibrate(model, model_logits(model, examples), examples)
    model.save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("teacher")
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--bundle", action="store_true", help="replace the package's model with the result")
    args = parser.parse_args()
    work = args.output_dir.parent / "distillation"
    resumed, started = work.exists(), time.monotonic()
    finish(distil(args.data, prepare(args.data, args.teacher, work), work), args.data, args.output_dir)
    if not resumed:
        (args.output_dir / "training.json").write_text(json.dumps({"minutes": (time.monotonic() - started) / 60}))
    if args.bundle:
        bundle(args.output_dir, "arm-ubuntu")


if __name__ == "__main__":
    main()
