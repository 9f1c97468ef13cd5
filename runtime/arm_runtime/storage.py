"""Saves that replace only our own files, and that a kill or a full disk leaves all old or all new.

A save locks the folder, writes to a hidden one, marks that complete with one rename, then moves the files into place.
If it stops before the rename, the old files stay; if after, the next load finishes the move.
"""

import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import reduce
from operator import and_
from pathlib import Path

from safetensors import SafetensorError

Ours = Callable[[Path], set[str]]  # the names in a folder that an earlier save of the same kind wrote
_PARTIAL, _COMPLETE, _OBSOLETE, _LOCK = ".partial-save", ".complete-save", ".obsolete", ".save-lock"
_allowed_modes: ContextVar[int] = ContextVar("allowed_modes", default=0o777)


def check_free(folder: Path, names: Iterable[str], ours: Ours) -> None:
    """Refuses a save of `names` that would replace a file which we did not write."""
    finish_save(folder)
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder}: is a file; give a folder")
    if foreign := [name for name in sorted(set(names) - ours(folder)) if os.path.lexists(folder / name)]:
        raise ValueError(f"{folder / foreign[0]}: saving would replace this file of yours; choose another folder")


@contextmanager
def as_private_as(*sources: str | Path | None) -> Iterator[None]:
    """Files that are saved meanwhile are open to nobody who can't read these. Only existing paths count."""
    paths = [Path(source).expanduser() for source in sources if source]
    modes = [path.stat().st_mode for path in paths if path.exists()]
    closed = [others for others in (0o070, 0o007) if any(not mode & others & 0o444 for mode in modes)]
    token = _allowed_modes.set(_allowed_modes.get() & ~sum(closed))
    try:
        yield
    finally:
        _allowed_modes.reset(token)


@contextmanager
def staged(folder: Path, ours: Ours | None = None, private: Collection[str] = ()) -> Iterator[Path]:
    """Yields an empty folder, whose files then replace those in `folder`. Readers call `finish_save` first.

    With `ours`, no other file is replaced, and those of ours that the new save lacks are removed. A file keeps the mode
    of the one that it replaces; those named in `private` are for their owner alone.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        _finish(folder)
        parent, stage = folder / _PARTIAL, folder / _PARTIAL / "files"
        shutil.rmtree(parent, ignore_errors=True)  # what a killed save left
        try:
            parent.mkdir(0o700)
            stage.mkdir()
            yield stage
            _seal(stage, folder, ours, private)
            stage.rename(folder / _COMPLETE)  # the moment at which the save counts
        except SafetensorError as error:
            raise OSError(f"{folder}: nothing was saved: {error}") from error
        finally:
            shutil.rmtree(parent, ignore_errors=True)
        _finish(folder)


def finish_save(folder: Path) -> bool:
    """Moves into place the files of a save that was complete when it was interrupted. Says if there was one."""
    if not (folder / _COMPLETE).is_dir():
        return False
    with _locked(folder):
        _finish(folder)
    return True


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    from filelock import FileLock  # slow to import, and readers seldom need it

    path = folder / _LOCK
    while True:
        with path.open("ab") as opened, FileLock(path):
            if os.fstat(opened.fileno()).st_nlink:  # or else the holder before removed the file, to leave no litter
                try:
                    yield
                finally:
                    with suppress(PermissionError):  # Windows removes no open file
                        path.unlink()
                return


def _seal(stage: Path, folder: Path, ours: Ours | None, private: Collection[str]) -> None:
    """Checks the staged files against the folder, gives them their modes, and gets them onto the disk."""
    names, earlier = {path.name for path in stage.iterdir()}, ours(folder) if ours else set()
    if ours:
        check_free(folder, names, ours)
    modes = {name: (folder / name).stat().st_mode for name in names | earlier if (folder / name).is_file()}
    obsolete = sorted(modes.keys() - names)
    # A new file, such as a shard, may stand in for one that goes. safetensors alone would leave 0600.
    usual = reduce(and_, (modes[name] for name in obsolete if name not in private), stage.stat().st_mode & 0o666)
    (stage / _OBSOLETE).write_text(json.dumps(obsolete))
    for path in stage.iterdir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
        path.chmod(modes.get(path.name, usual) & (0o600 if path.name in private else _allowed_modes.get()))


def _finish(folder: Path) -> None:
    if not (pending := folder / _COMPLETE).is_dir():
        return
    if (listed := pending / _OBSOLETE).exists():
        for name in json.loads(listed.read_bytes()):
            (folder / Path(name).name).unlink(missing_ok=True)
        listed.unlink()
    for path in sorted(pending.iterdir()):
        path.replace(folder / path.name)
    pending.rmdir()
