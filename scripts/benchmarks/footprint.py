"""What it costs to install and start: each system in a fresh process, from nothing to its first answer.

    python scripts/benchmarks/footprint.py DATA

Installs `runtime[serve]` into a temporary environment. Run it on an idle machine, from the root of a clone.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path
from typing import Any

from arm_hf.evaluation import figures, workloads
from arm_hf.training.start import ENCODER

RUNS = 5
READ = "import json, sys; replies, chats = json.load(open(sys.argv[1]))\n"
OURS = """
import {0}
model = {0}.load()
bank = model.index(replies)
rank = lambda chat: model.rank(chat, bank, 10)
"""
THEIRS = f"""
from sentence_transformers import SentenceTransformer
model = SentenceTransformer({ENCODER!r}, device="cpu", local_files_only=True)
bank = model.encode(replies)
rank = lambda chat: bank @ model.encode(" ".join(message["content"] for message in chat))
"""
FINISH = """
rank(chats[0])
print(flush=True)
for chat in chats[1:]:
    rank(chat)
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def start_up(python: str | Path, script: str, work: Path) -> dict[str, Any]:
    seconds = []
    for _ in range(RUNS):
        started, command = time.perf_counter(), [python, "-I", "-c", READ + script + FINISH, work]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            assert child.stdout and child.stdout.readline(), "it failed before its first answer"
            seconds.append(time.perf_counter() - started)
            kilobytes = int(child.stdout.read())
    return {"First answer, s": figures.rounded(statistics.median(seconds)), "Peak memory, MB": kilobytes // 1000}


def install(folder: Path) -> tuple[Path, int]:
    """Its Python, and the megabytes that the install adds to an empty environment."""

    def size() -> int:
        return sum(path.lstat().st_size for path in (folder / "env").rglob("*"))

    venv.create(folder / "env", with_pip=True, symlinks=True)
    python, empty = folder / "env/bin/python", size()
    source = shutil.copytree("runtime", folder / "runtime", ignore=shutil.ignore_patterns("build", "*.egg-info"))
    subprocess.run([python, "-I", "-m", "pip", "install", "--quiet", f"{source}[serve]"], check=True)
    return python, (size() - empty) // 1_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    irc = parser.parse_args().data / "ubuntu-irc"
    chats = workloads.turns_of(workloads.dialogues(workloads.held_out(irc)))[:100]
    with tempfile.TemporaryDirectory() as folder:
        (work := Path(folder, "work.json")).write_text(json.dumps([workloads.distinct_replies(irc)[:100], chats]))
        python, disk = install(Path(folder))
        rows = [
            {"System": "`arm_runtime`", **start_up(python, OURS.format("arm_runtime"), work), "On disk, MB": disk},
            {"System": "`arm_hf`", **start_up(sys.executable, OURS.format("arm_hf"), work)},
            {"System": "sentence-transformers", **start_up(sys.executable, THEIRS, work)},
        ]
    figures.report("footprint", rows)


if __name__ == "__main__":
    main()
