"""What a run may do to its output folder: resume, start, or leave it alone."""

import json
import shutil
from pathlib import Path

from arm_runtime.storage import finish_save, staged

_RUN_FILE = "unfinished-run.json"


def check_free(folder: Path, overwrite: bool) -> None:
    if not folder.exists() or overwrite:
        return
    finish_save(folder)
    if (folder / "config.json").exists():
        raise ValueError(f"{folder}: holds a finished model; choose another folder, or pass --overwrite_output_dir")
    if not (folder / _RUN_FILE).exists() and ((folder / "README.md").exists() or _checkpoints(folder)):
        raise ValueError(
            f"{folder}: holds files that training would replace; choose another folder, or pass --overwrite_output_dir"
        )


def begin(folder: Path, identity: dict[str, str], overwrite: bool) -> Path | None:
    """Records what is being trained. Returns the newest complete checkpoint of that same run, if there is one."""
    earlier = json.loads((folder / _RUN_FILE).read_bytes()) if (folder / _RUN_FILE).exists() else {}
    changed = [name for name in identity if identity[name] != earlier.get(name)]
    complete = [checkpoint for checkpoint in _checkpoints(folder) if _is_complete(checkpoint)]
    if changed and complete and not overwrite:
        raise ValueError(
            f"{folder}: holds an unfinished run whose {changed[0]} differed, so it can't be resumed; "
            "choose another folder, or pass --overwrite_output_dir"
        )
    for checkpoint in _checkpoints(folder):
        if changed or checkpoint not in complete:
            _remove(checkpoint)
    with staged(folder) as stage:
        (stage / _RUN_FILE).write_text(json.dumps(identity))
    return complete[-1] if complete and not changed else None


def finish(folder: Path) -> None:
    """The best checkpoint is now the model at the root, so the others can go."""
    for checkpoint in _checkpoints(folder):
        _remove(checkpoint)
    (folder / _RUN_FILE).unlink()


def _remove(checkpoint: Path) -> None:
    (checkpoint / "trainer_state.json").unlink(missing_ok=True)
    shutil.rmtree(checkpoint)


def _checkpoints(folder: Path) -> list[Path]:
    numbered = [(path.name.removeprefix("checkpoint-"), path) for path in folder.glob("checkpoint-*")]
    return [path for _, path in sorted((int(step), path) for step, path in numbered if step.isdigit())]


def _is_complete(checkpoint: Path) -> bool:
    """`Trainer` writes its state last. A kill while it deletes an old checkpoint can leave that file alone."""
    try:
        json.loads((checkpoint / "trainer_state.json").read_bytes())
    except (OSError, ValueError):
        return False
    return all((checkpoint / name).exists() for name in ("model.safetensors", "optimizer.pt", "scheduler.pt"))
