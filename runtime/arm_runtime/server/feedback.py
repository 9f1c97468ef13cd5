"""The examples that a server was sent, in an SQLite file that only its owner can read."""

import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from arm_runtime.text.conversation import ROLE_NAMES, Conversation, Turn

_APPLICATION, _VERSION = int.from_bytes(b"armF"), 1
_TABLES = f"""
BEGIN;
CREATE TABLE examples (bank TEXT, digest BLOB, example TEXT);
CREATE INDEX by_digest ON examples (digest);
CREATE TABLE erased (bank TEXT, digest BLOB, PRIMARY KEY (bank, digest));
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {_VERSION};
COMMIT;
"""
# Nothing erased stays in a free page or in the journal, a commit is on the disk, and no second server gets in.
_SETTINGS = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = TRUNCATE;
PRAGMA secure_delete = ON;
PRAGMA synchronous = FULL;
PRAGMA temp_store = MEMORY;
BEGIN EXCLUSIVE;
COMMIT;
"""

Example = tuple[Conversation, str]  # with the id, or else the text, of its reply


def digests(turns: Iterable[Turn]) -> list[bytes]:
    """One for the conversation as it stood after each turn."""
    found, running = [], hashlib.sha256()
    for turn in turns:
        running.update(json.dumps(turn).encode())
        found.append(running.digest())
    return found


def as_example(turns: Sequence[Turn], reply: str) -> Example:
    return [{"role": ROLE_NAMES[role], "content": text} for role, text in turns], reply


class Feedback:
    """For one thread at a time. `counts` has each bank's number of examples."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise ValueError(f"{path}: is a folder; name a file for the feedback, such as {path / 'feedback.db'}")
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(0o600)
        try:
            self._file = file = sqlite3.connect(path, timeout=1, check_same_thread=False)
            marks = [file.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")]
            if (size := path.stat().st_size) and marks != [_APPLICATION, _VERSION]:
                raise sqlite3.DatabaseError("another program or a newer arm_hf wrote it")
            path.chmod(0o600)  # SQLite gives its journal the same mode
            file.executescript(_SETTINGS + ("" if size else _TABLES))
            self.counts = Counter(dict(file.execute("SELECT bank, count(*) FROM examples GROUP BY bank")))
        except sqlite3.Error as error:
            cause = "another server is using it" if "locked" in str(error) else error
            raise ValueError(f"{path}: can't keep feedback there: {cause}") from None

    def examples(self, bank: str) -> list[Example]:
        rows = self._file.execute("SELECT example FROM examples WHERE bank = ? ORDER BY rowid", [bank])
        return [tuple(json.loads(example)) for (example,) in rows]

    def erased(self, bank: str) -> set[bytes]:
        """The digests of erased examples that came with the bank, and so are in its own files still."""
        return {digest for (digest,) in self._file.execute("SELECT digest FROM erased WHERE bank = ?", [bank])}

    @contextmanager
    def adding(self, bank: str, turns: Sequence[Turn], reply: str) -> Iterator[None]:
        """Keeps the example, unless the block fails."""
        with self._transaction():
            row = bank, digests(turns)[-1], json.dumps(as_example(turns, reply))
            self._file.execute("INSERT INTO examples VALUES (?, ?, ?)", row)
            yield
        self.counts[bank] += 1

    def erase(self, wanted: set[bytes], bank: str | None, own: Mapping[str, set[bytes]]) -> Counter[str]:
        """From one bank, or from all that there have been. `own` has the examples that came with each bank."""
        gone, chosen = Counter[str](), "FROM examples WHERE digest = ? AND bank = coalesce(?, bank)"
        with self._transaction():
            for digest in wanted:
                gone.update(name for (name,) in self._file.execute(f"SELECT bank {chosen}", [digest, bank]))
                self._file.execute(f"DELETE {chosen}", [digest, bank])
            marks = [(name, digest) for name in own if bank in (None, name) for digest in wanted & own[name]]
            self._file.executemany("INSERT OR IGNORE INTO erased VALUES (?, ?)", marks)
        self.counts.subtract(gone)
        return gone

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with self._file:
                yield
        except sqlite3.OperationalError as error:
            raise OSError(f"can't write to the feedback file: {error}") from None
