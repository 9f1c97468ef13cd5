"""Needs only Python: sets up a virtual environment in .venv, then ranks the example or runs the tests."""

import argparse
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VERSION = tuple(map(int, (ROOT / ".python-version").read_text().split(".")))
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TASKS = {
    "example": (".", ["arm_hf_cli", "rank", "examples/chat.json", "examples/replies.txt"]),
    "test": (".[test]", ["pytest"]),
}


def python(*arguments: str, quiet: bool = False) -> int:
    return subprocess.run([PYTHON, *arguments], cwd=ROOT, capture_output=quiet).returncode


def install(target: str) -> int:
    """uv is three times as fast as pip, and knows where PyTorch keeps its build without gigabytes of CUDA."""
    outdated = PYTHON.exists() and python("-c", f"import sys; assert sys.version_info[:2] == {VERSION}", quiet=True)
    venv.create(ROOT / ".venv", clear=bool(outdated), with_pip=True, symlinks=os.name != "nt")
    pip, wanted = ["-m", "pip", "install", "--quiet"], ["--editable", target]
    uv = ["-m", "uv", "pip", "install", "--quiet", "--python", str(PYTHON)]
    python(*pip, "uv")
    if sys.platform == "linux" and not shutil.which("nvidia-smi"):
        if not python(*uv, "--torch-backend", "cpu", *wanted, quiet=True):
            return 0
        print("Found no CPU build of torch, so the default one is installed.", file=sys.stderr)
    return python(*uv, *wanted) and python(*pip, *wanted)  # only pip knows a mirror that pip.conf names


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    args, more = parser.parse_known_args()
    if sys.version_info[:2] != VERSION:
        name = "python{}.{}".format(*VERSION)
        if not (other := shutil.which(name)):
            sys.exit(f"arm_hf needs {name}, the latest Python for which onnxruntime has a build")
        return subprocess.run([other, __file__, *sys.argv[1:]]).returncode
    target, command = TASKS[args.task]
    installed, wanted = ROOT / ".venv" / f"installed-{args.task}", (ROOT / "pyproject.toml").read_bytes()
    if not installed.exists() or installed.read_bytes() != wanted:
        print("Installing into .venv; this takes a few minutes, once.", file=sys.stderr)
        if failed := install(target):
            return failed
        installed.write_bytes(wanted)
    return python("-m", *command, *more)


if __name__ == "__main__":
    sys.exit(main())
