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


def install_cpu_torch() -> None:
    """On Linux, pip's default torch brings gigabytes of CUDA. uv knows where PyTorch keeps its small build."""
    python("-m", "pip", "install", "--quiet", "uv")
    if python("-m", "uv", "pip", "install", "--python", str(PYTHON), "--torch-backend", "cpu", "torch"):
        print("Found no CPU build of torch, so the default one is installed.", file=sys.stderr)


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
        venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
        if sys.platform == "linux" and not shutil.which("nvidia-smi") and python("-c", "import torch", quiet=True):
            install_cpu_torch()
        if failed := python("-m", "pip", "install", "--quiet", "--editable", target):
            return failed
        installed.write_bytes(wanted)
    return python("-m", *command, *more)


if __name__ == "__main__":
    sys.exit(main())
