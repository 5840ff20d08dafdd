"""The journal in one SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from filelock import FileLock, Timeout

from labtide_campaign.errors import Unavailable
from labtide_scheduler.journal.base import Conflict, Deposed, InUse

_SET_UP = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
CREATE TABLE IF NOT EXISTS entries (position INTEGER PRIMARY KEY, entry BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS writers (token INTEGER PRIMARY KEY);
"""


class SqliteJournal:
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._lock = FileLock(f"{path}.lock", thread_local=False)
        try:
            self._lock.acquire(timeout=0)
            self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._database.executescript(_SET_UP)
            self._token = self._database.execute("INSERT INTO writers DEFAULT VALUES").lastrowid
        except Timeout:
            raise InUse(f"another scheduler is using {path}") from None
        except (sqlite3.Error, OSError) as error:
            self._lock.release()
            raise Unavailable(f"{path} can't be opened: {error}") from None

    def read(self) -> Iterator[bytes]:
        with closing(sqlite3.connect(self.name)) as reader:  # its own connection, so that appends go on meanwhile
            yield from (entry for (entry,) in reader.execute("SELECT entry FROM entries ORDER BY position"))

    def append(self, position: int, entry: bytes) -> None:
        execute = self._database.execute
        with self._database:
            execute("BEGIN IMMEDIATE")
            token, length = execute("SELECT (SELECT max(token) FROM writers), max(position) FROM entries").fetchone()
            if token != self._token:
                raise Deposed(f"another scheduler has taken over {self.name}")
            if (length or 0) == position:
                execute("INSERT INTO entries VALUES (?, ?)", (position + 1, entry))
            elif execute("SELECT entry FROM entries WHERE position = ?", (position + 1,)).fetchone() != (entry,):
                raise Conflict(f"{self.name} has {length or 0} entries, not {position}")

    def close(self) -> None:
        self._database.close()
        self._lock.release()
