"""The journal in one SQLite file."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from labtide_campaign.errors import Unavailable
from labtide_scheduler.journal.base import Conflict, Deposed, InUse

_SET_UP = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
CREATE TABLE IF NOT EXISTS entries (position INTEGER PRIMARY KEY, entry BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS writers (token INTEGER PRIMARY KEY);
"""
_APPEND = """
INSERT INTO entries SELECT :position + 1, :entry
WHERE :token = (SELECT max(token) FROM writers) AND :position = (SELECT coalesce(max(position), 0) FROM entries)
"""
_READ = "SELECT entry FROM entries WHERE position > ? ORDER BY position"


class SqliteJournal:
    shared = False

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        self._lock = FileLock(f"{path}.lock", mode=0o600, thread_local=False)
        self._database: sqlite3.Connection | None = None

    def read(self, position: int = 0) -> Iterator[bytes]:
        if not self._path.exists():
            return
        # Its own connection, so that it sees one moment while appends go on.
        with self._explained(), contextlib.closing(sqlite3.connect(self._path, check_same_thread=False)) as reader:
            if reader.execute("SELECT count(*) FROM sqlite_master").fetchone() != (0,):
                yield from (entry for (entry,) in reader.execute(_READ, (position,)))

    def lead(self, holder: str = "", *, by_force: bool = False) -> None:
        with self._explained():
            if by_force:  # a scheduler that finds itself deposed gives up the lock
                self._take_token()
            try:
                self._lock.acquire(timeout=30 if by_force else 0)
            except Timeout:
                raise InUse(self.name) from None
            self._take_token()

    def check(self) -> None:
        with self._explained():
            if self._writer.execute("SELECT max(token) FROM writers").fetchone() != (self._token,):
                raise Deposed(self.name)

    def append(self, position: int, entry: bytes) -> None:
        values = {"position": position, "entry": entry, "token": self._token}
        with self._explained():
            if not self._writer.execute(_APPEND, values).rowcount:
                self.check()
                if next(self.read(position), None) != entry:
                    raise Conflict(f"{self.name} doesn't end at entry {position}")

    def replace(self, entries: Iterable[bytes]) -> None:
        with self._explained(), self._writer as database:
            database.execute("BEGIN IMMEDIATE")
            self.check()
            database.execute("DELETE FROM entries")
            database.executemany("INSERT INTO entries VALUES (?, ?)", enumerate(entries, 1))

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
        self._lock.release()

    @property
    def _writer(self) -> sqlite3.Connection:
        if self._database is None:
            if not self._path.exists():
                self._path.touch(0o600)
            self._database = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
            self._database.executescript(_SET_UP)
        return self._database

    def _take_token(self) -> None:
        self._token = self._writer.execute("INSERT INTO writers DEFAULT VALUES").lastrowid

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise Unavailable(f"{self.name}: {error}") from None
