"""What a run may do to its output folder: resume, start, or leave it alone."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerState, TrainingArguments

from arm_hf.hub.checkpoint import CARD_MODEL_ID
from arm_runtime.checkpoint_format import CARD_FILE, CONFIG_FILE

_RUN_FILE = "unfinished-run.json"  # a checkpoint's first file and its last: it says which run wrote the folder
_STATE_FILE = "trainer_state.json"


def check_free(folder: Path, overwrite: bool) -> None:
    """What `check_folder` leaves open: a finished model, a README that is not its card, and checkpoints."""
    if (card := folder / CARD_FILE).exists() and not re.search(CARD_MODEL_ID.format(".*").encode(), card.read_bytes()):
        raise ValueError(
            f"{card}: the model's card would replace this file of yours; move it, or choose another folder"
        )
    if (folder / CONFIG_FILE).exists() and not overwrite:
        raise ValueError(f"{folder}: holds a finished model; choose another folder, or pass --overwrite_output_dir")
    for path in _numbered(folder):
        if not _is_ours(path):
            raise ValueError(
                f"{path}: training could replace this, and did not write it; move it, or choose another folder"
            )


class Checkpoints(TrainerCallback):
    """Marks, finds and deletes a run's checkpoints. `identity` holds digests of all that decides what it learns."""

    def __init__(self, args: TrainingArguments, identity: dict[str, str]) -> None:
        self.folder, self.identity, self.started = Path(args.output_dir), identity, False
        # `Trainer` would also delete a copy that the user has named checkpoint-best.
        self.limit, args.save_total_limit = args.save_total_limit, None

    def to_resume(self, chosen: str | None, overwrite: bool) -> Path | None:
        """The `chosen` checkpoint, or else the newest complete one of this same run. Changes nothing."""
        if chosen and not _is_complete(Path(chosen)):
            raise ValueError(f"{chosen}: not a complete checkpoint of an unfinished run")
        complete = [path for path in self._ours() if _is_complete(path)]
        for path in ([] if overwrite else complete) + ([Path(chosen)] if chosen else []):
            if changed := self._changed(path):
                advice = "" if chosen else "; choose another folder, or pass --overwrite_output_dir"
                raise ValueError(
                    f"{path}: is of an unfinished run whose {changed} differed, so it can't be resumed{advice}"
                )
        return Path(chosen) if chosen else next((path for path in reversed(complete) if not self._changed(path)), None)

    def mark(self, step: int) -> None:
        (path := self.folder / f"checkpoint-{step}").mkdir(parents=True, exist_ok=True)
        (path / _RUN_FILE).write_text(json.dumps(self.identity))

    def on_step_end(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        """Another run's checkpoints go only once this one has made a step."""
        if not self.started and args.should_save:
            for path in self._ours():
                if _step(path) >= state.global_step or not _is_complete(path) or self._changed(path):
                    _remove(path)
        self.started = True

    def on_save(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        """The newest and the best always stay."""
        if self.limit and self.limit > 0 and args.should_save:
            paths = self._ours()
            older = [path for path in paths[:-1] if _step(path) != state.best_global_step]
            for path in older[: max(0, len(paths) - self.limit)]:
                _remove(path)

    def finish(self) -> None:
        """The best checkpoint is now the model at the root, so all can go."""
        for path in self._ours():
            _remove(path)

    def _ours(self) -> list[Path]:
        return [path for path in _numbered(self.folder) if _is_ours(path)]

    def _changed(self, checkpoint: Path) -> str | None:
        earlier = json.loads((checkpoint / _RUN_FILE).read_bytes())
        return next((name for name, digest in self.identity.items() if digest != earlier.get(name)), None)


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def _numbered(folder: Path) -> list[Path]:
    paths = (path for path in folder.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdecimal())
    return sorted(paths, key=_step)


def _is_ours(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink() and ((path / _RUN_FILE).exists() or not any(path.iterdir()))


def _is_complete(checkpoint: Path) -> bool:
    """`Trainer` writes its state last."""
    try:
        for name in (_RUN_FILE, _STATE_FILE):
            json.loads((checkpoint / name).read_bytes())
    except OSError, ValueError:
        return False
    return all((checkpoint / name).exists() for name in ("model.safetensors", "optimizer.pt", "scheduler.pt"))


def _remove(checkpoint: Path) -> None:
    """In an order that lets a kill leave only an incomplete checkpoint that is known to be ours."""
    for path in sorted(checkpoint.iterdir(), key=lambda path: (path.name != _STATE_FILE, path.name == _RUN_FILE)):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    checkpoint.rmdir()
