"""A model and named banks that follow their files."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from arm_runtime.bank.bank import ReplyBank
from arm_runtime.ranker import Ranker
from arm_runtime.readers.replies import read_replies
from arm_runtime.server.feedback import Feedback
from arm_runtime.server.service import MODEL, Service

logger = logging.getLogger("arm_hf")


def read_bank(model: Ranker, path: Path, mapping: Mapping[str, str] | None = None) -> ReplyBank:
    """A saved bank or a file of replies."""
    bank = model.load_bank(path) if path.is_dir() else model.index(read_replies(path, mapping))
    if not bank:
        raise ValueError(f"{path}: holds no replies")
    return bank


class Watcher:
    """Starts a `service`, and swaps in what changes. `paths` has the banks', and the model's folder under `MODEL`."""

    def __init__(
        self,
        open_model: Callable[[], Ranker],
        paths: Mapping[str, Path],
        mapping: Mapping[str, str] | None = None,
        feedback: Feedback | None = None,
    ) -> None:
        self._open_model, self._paths, self._mapping = open_model, paths, mapping
        self._seen = {name: _state(path) for name, path in paths.items()}
        self._tried, model = dict(self._seen), open_model()
        banks = {name: read_bank(model, path, mapping) for name, path in paths.items() if name != MODEL}
        self.service = Service(model, banks, feedback)

    def refresh(self) -> None:
        """Reads what has changed and then stood still since the last call: half a file can look valid."""
        for name, path in self._paths.items():
            before, self._seen[name] = self._seen[name], _state(path)
            if not before == self._seen[name] != self._tried[name]:
                continue
            self._tried[name], what = before, "model" if name == MODEL else f"bank '{name}'"
            try:
                if name == MODEL:
                    model = self._open_model()
                    if _state(path) == before:
                        self.service.swap_model(model)
                else:
                    bank = read_bank(self.service.live.model, path, self._mapping)
                    if _state(path) == before:
                        self.service.swap_bank(name, bank)
            except Exception as error:  # whatever is wrong with the new files, the watch must go on
                logger.warning("Keeping the old %s: %s", what, error)
                self.service.mark_stale(name)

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
    """Of a folder, only the visible files count: a training run keeps its checkpoints beside them."""
    try:
        paths = sorted(file for file in path.glob("[!.]*") if file.is_file()) if path.is_dir() else [path]
        files = [file.stat() for file in paths]
    except OSError:
        return []
    return [(file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in files]
