"""A store on disk for whatever is slow to derive, keyed by content and by the model used."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from support.console import UserError

Item = TypeVar("Item")


def cache_folder() -> Path:
    return Path(os.environ.get("CONCAPS_CACHE") or "corpora/.cache")


def key(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()[:20]


def model_identity(name: str) -> object:
    """A hub name as it is; a local file or folder with its sizes and dates, as it may change."""
    path = Path(name)
    if not name or not path.exists():
        return name
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


class Cache:
    """One SQLite file. Each write is a transaction, so a killed process loses nothing stored."""

    def __init__(self) -> None:
        self.file = cache_folder() / "cache.sqlite"
        self.written = 0  # bytes, by this object
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self._connections: dict[int, sqlite3.Connection] = {}
        with self._explained():
            self.db.execute("PRAGMA page_size = 32768")
            self.db.execute("CREATE TABLE IF NOT EXISTS cache (key BLOB PRIMARY KEY, value BLOB)")

    @property
    def db(self) -> sqlite3.Connection:
        """This process's own connection: a forked worker must not use its parent's."""
        if os.getpid() not in self._connections:
            self._connections[os.getpid()] = sqlite3.connect(self.file, timeout=600)
        return self._connections[os.getpid()]

    def __contains__(self, key: bytes) -> bool:
        with self._explained():
            return bool(self.db.execute("SELECT 1 FROM cache WHERE key = ?", [key]).fetchone())

    def fetch(
        self,
        keys: Sequence[bytes],
        items: Sequence[Item],
        compute: Callable[[list[Item]], Sequence[bytes]],
    ) -> list[bytes]:
        """The value for each key. `compute` gets the items whose keys are new, each once."""
        missing = {key: item for key, item in zip(keys, items) if key not in self}
        values = compute(list(missing.values())) if missing else []
        self.written += sum(map(len, values))
        with self._explained(), self.db:
            if missing:
                insert = "INSERT OR IGNORE INTO cache VALUES (?, ?)"
                self.db.executemany(insert, zip(missing, values))
            query = "SELECT value FROM cache WHERE key = ?"
            return [self.db.execute(query, [key]).fetchone()[0] for key in keys]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise UserError(
                f"the cache {self.file} failed ({error}); free some space, delete that file, "
                "or set CONCAPS_CACHE to another folder"
            ) from error
