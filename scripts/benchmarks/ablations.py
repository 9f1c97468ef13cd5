"""What the role encoders and the knowledge layer are worth to `arm`, in short runs that end before they overfit.

    python scripts/benchmarks/ablations.py DATA/ubuntu-irc [--split dev]

Every run starts from the same table, distilled from MiniLM. Only `test` is recorded.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from arm_hf.data.conversations import load_conversations
from arm_hf.evaluation import abilities, figures
from arm_hf.evaluation.examples import load_examples
from arm_hf.evaluation.measure import model_logits, ranks_of
from arm_hf.training.presets import PRESETS
from arm_hf.training.run import Options, train
from arm_hf.training.start import ENCODER, starting_model

SYSTEMS = {"arm": {}, "arm-shared": {"separate_encoders": False}, "arm-no-knowledge": {"use_knowledge": False}}
SEEDS, FLAGS = (1, 2, 3), ["--max_steps=800", "--per_device_train_batch_size=16", "--eval_strategy=no"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    args = parser.parse_args()
    chats, tools = str(args.data / "train.jsonl.gz"), abilities.invented_tools(args.split)
    answers = str(args.data / "test_answers.tsv") if args.split == "test" else None
    examples = load_examples(str(args.data / f"{args.split}.json.gz"), answers)
    tasks = {"R@1": examples, "Invented tools": abilities.tool_examples(tools, "try {keyword}")}
    rows = []
    with tempfile.TemporaryDirectory() as work:
        starting_model(PRESETS["arm"], ENCODER, load_conversations(chats), {}).save_pretrained(f"{work}/start")
        for name, config in SYSTEMS.items():
            options = Options(chats, f"{work}/run", model_name_or_path=f"{work}/start", config=config, private=False)
            options.overwrite_output_dir, found = True, {title: list[float]() for title in tasks}
            options.knowledge_file = None if "use_knowledge" in config else str(args.data / "commands.jsonl")
            for seed in SEEDS:
                model = train(options, [*FLAGS, f"--seed={seed}"])[0]
                if model.config.use_knowledge:
                    model.add_knowledge({tool["keyword"]: tool["description"] for tool in tools})
                for title, task in tasks.items():
                    found[title].append(np.mean(ranks_of(model_logits(model, task), task) == 1))
                print(name, seed, found, flush=True)
            spread = {title: f"{np.mean(v):.3f} ({min(v):.3f}–{max(v):.3f})" for title, v in found.items()}
            rows.append({"System": f"`{name}`", **spread})
    figures.report("ablations", rows, keep=args.split == "test")


if __name__ == "__main__":
    main()
