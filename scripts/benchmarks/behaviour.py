"""How a model copes with the way people write: files of cases, emoji, echoes, a "no", and invented tools.

    python scripts/benchmarks/behaviour.py DATA CASES [--model arm-ubuntu] [--split dev]

DATA holds `ubuntu-irc/` and `star/`; CASES holds `behaviour/` and `shop/`. It trains twice by the default command, on
the shop and on STAR's 300 chats. Only `test` with arm-base is recorded.
"""

import argparse
import json
import random
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import arm_hf
from arm_hf.evaluation import figures
from arm_hf.evaluation.abilities import invented_tools, reworded, tool_examples
from arm_hf.evaluation.examples import Example, load_examples
from arm_hf.evaluation.measure import model_logits, ranks_of
from arm_hf.training.run import Options, train

TITLES = {
    "r@1": "R@1 on Ubuntu IRC",
    "emoji_cost": "R@1 lost to an emoji in the last turn and another in a wrong reply",
    "echo_wins": "A rewording of the user's last message beats the right reply",
    "confirms_after_no": 'A booking is confirmed after a "no", on STAR',
    "invented_tools": "R@1 among 20 invented tools",
}
REFUSALS = ["no", "No, thanks.", "no, don't book it", "Not now.", "nope"]


def passes(model: Any, case: dict[str, Any], replies: list[str]) -> bool:
    (top,) = model.rank(case["messages"], case.get("replies", replies), top_k=1)
    return top["text"] in case.get("right", [top["text"]]) and case.get("at_least", 0) <= top["score"] < case.get(
        "below", 2
    )


def case_files(model: Any, paths: Sequence[Path]) -> dict[str, float]:
    files = {path.stem: json.loads(path.read_text("utf-8")) for path in paths}
    passed = {name: [passes(model, case, file["replies"]) for case in file["cases"]] for name, file in files.items()}
    return {name: float(np.mean(cases)) for name, cases in passed.items()}


def first(model: Any, examples: Sequence[Example]) -> float:
    return float(np.mean(ranks_of(model_logits(model, examples), examples) == 1))


def said(example: Example, text: str) -> Example:
    return example._replace(messages=[*example.messages[:-1], {"role": "user", "content": text}])


def on_ubuntu(model: Any, examples: Sequence[Example]) -> dict[str, float]:
    draw, emoji, echoes = random.Random(0), [], []
    for example in examples:
        last, right = example.messages[-1]["content"], example.right[0]
        replies, wrong = list(example.candidates), (right + 1) % len(example.candidates)
        replies[wrong] += " 🎉"
        emoji.append(said(example, last + " 🙏")._replace(candidates=replies))
        echoes.append(Example(example.messages, [replies[right], reworded(last, draw)], [0]))
    plain = first(model, examples)
    return {"r@1": plain, "emoji_cost": plain - first(model, emoji), "echo_wins": 1 - first(model, echoes)}


def confirms_after_no(model: Any, examples: Sequence[Example]) -> float:
    """Where the user accepted an offer to book and the agent confirmed, the user now declines."""
    offer, confirmation = re.compile(r"\bbook .*\?$"), re.compile(r"booked|booking is done|completed this booking")
    accepted = [
        example
        for example in examples
        if len(example.messages) > 1
        and offer.search(example.messages[-2]["content"])
        and confirmation.search(example.candidates[example.right[0]])
    ]
    declined = [said(example, refusal) for example in accepted for refusal in REFUSALS]
    tops = [e.candidates[int(row.argmax())] for e, row in zip(declined, model_logits(model, declined), strict=True)]
    return float(np.mean([bool(confirmation.search(top)) for top in tops]))


def trained(source: str, chats: Path, replies: Path) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return train(Options(str(chats), folder, replies_file=str(replies), model_name_or_path=source))[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--model", choices=["arm-base", "arm-ubuntu"], default="arm-base")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    args = parser.parse_args()
    model, ubuntu, star = arm_hf.load(args.model), args.data / "ubuntu-irc", args.data / "star"
    paths = sorted((args.cases / "behaviour").glob("*.json"))
    answers = str(ubuntu / "test_answers.tsv") if args.split == "test" else None
    found = on_ubuntu(model, load_examples(str(ubuntu / f"{args.split}.json.gz"), answers))
    found |= case_files(model, [path for path in paths if not path.stem.startswith("shop_")])
    shop = trained(args.model, args.cases / "shop/plain.jsonl", args.cases / "shop/replies.txt")
    found |= case_files(shop, [path for path in paths if path.stem.startswith("shop_")])
    turns = load_examples(str(star / f"{args.split}.jsonl.gz"), replies_file=str(star / "replies.txt"))
    desk = trained(args.model, star / "train_300.jsonl.gz", star / "replies.txt")
    found["confirms_after_no"] = confirms_after_no(desk, turns)
    tools = invented_tools(args.split)
    model.add_knowledge({tool["keyword"]: tool["description"] for tool in tools})
    found["invented_tools"] = first(model, tool_examples(tools, "try {keyword}"))
    rows = [{"Measure": TITLES.get(name, f"Right in `{name}`"), "Share": float(share)} for name, share in found.items()]
    figures.report("behaviour", rows, keep=(args.model, args.split) == ("arm-base", "test"))


if __name__ == "__main__":
    main()
