"""Writes several files into a folder so that a kill or a full disk leaves all the old ones or all the new ones."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

_PARTIAL, _COMPLETE = ".partial-save-", ".complete-save"


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yields an empty folder, whose files then replace those in `folder`. Readers call `finish_save` first."""
    folder.mkdir(parents=True, exist_ok=True)
    finish_save(folder)
    for abandoned in folder.glob(f"{_PARTIAL}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=folder) as parent:
        stage = Path(parent, "files")
        stage.mkdir()
        try:
            yield stage
        except SafetensorError as error:
            raise OSError(f"{folder}: nothing was saved: {error}") from error
        for path in stage.iterdir():
            path.chmod(stage.stat().st_mode & 0o666)  # safetensors writes files that only their owner can read
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        stage.rename(folder / _COMPLETE)  # the moment at which the save counts
    finish_save(folder)


def finish_save(folder: Path) -> bool:
    """Moves into place the files of a save that was complete when it was interrupted. Says if there was one."""
    pending = folder / _COMPLETE
    if not pending.is_dir():
        return False
    with suppress(FileNotFoundError):  # another process got there first
        for path in sorted(pending.iterdir()):
            with suppress(FileNotFoundError):
                path.replace(folder / path.name)
        pending.rmdir()
    return True
