"""Named banks that follow their files."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from arm_runtime.bank.bank import ReplyBank
from arm_runtime.ranker import Ranker
from arm_runtime.readers.replies import read_replies

logger = logging.getLogger("arm_hf")


def read_bank(model: Ranker, path: Path, mapping: Mapping[str, str] | None = None) -> ReplyBank:
    """A saved bank or a file of replies, ready to rank against."""
    bank = model.load_bank(path) if path.is_dir() else model.index(read_replies(path, mapping))
    if not bank:
        raise ValueError(f"{path}: holds no replies")
    model.rank("", bank, top_k=1)  # catches up with the glossary and fills the caches before a request has to
    return bank


class WatchedBanks:
    """`current` holds the last valid bank of each name. A request keeps the one that it began with."""

    def __init__(self, model: Ranker, paths: Mapping[str, Path], mapping: Mapping[str, str] | None = None) -> None:
        self._model, self._paths, self._mapping = model, paths, mapping
        self._seen = {name: _state(path) for name, path in paths.items()}
        self._tried = dict(self._seen)
        self.current = {name: read_bank(model, path, mapping) for name, path in paths.items()}

    def refresh(self) -> None:
        """Reads the banks that have changed and then stood still since the last call: half a file can look valid."""
        for name, path in self._paths.items():
            before, self._seen[name] = self._seen[name], _state(path)
            if not before == self._seen[name] != self._tried[name]:
                continue
            self._tried[name] = before
            try:
                bank = read_bank(self._model, path, self._mapping)
            except Exception as error:  # whatever is wrong with the new files, the watch must go on
                logger.warning("Keeping the old bank '%s': %s", name, error)
                continue
            if _state(path) == before:
                self.current[name] = bank
                logger.info("Bank '%s' now has %d replies", name, len(bank))

    @contextmanager
    def watching(self, seconds: float = 0.5) -> Iterator[None]:
        """Refreshes in the background."""
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(seconds):
                self.refresh()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            stop.set()


def _state(path: Path) -> list[tuple[int, ...]]:
    try:
        files = [file.stat() for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    except OSError:
        return []
    return [(file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in files]
