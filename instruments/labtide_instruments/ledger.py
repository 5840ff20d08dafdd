"""The controller's own record on disk, so that a crash neither loses a result nor repeats an action."""

import json
import sqlite3
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from labtide_campaign.errors import Refused
from labtide_protos.v1.instrument_pb2 import AttachRequest, Grant, ReportRequest


@dataclass(frozen=True)
class Entry:
    grant: Grant
    acted: bool
    """Whether the driver may have been called."""
    report: ReportRequest | None
    remembered: list[dict[str, Any]]
    """By experiment, or empty."""
    files: list[AttachRequest]


class Ledger:
    """An entry lasts from a grant until the scheduler has its report.

    Leave to act and results are synced. A power cut may undo the rest, which leaves a run unknown or resends a report.
    """

    def __init__(self, folder: Path, instrument: str) -> None:
        self.path = folder / f"{quote(instrument, safe='')}.sqlite"
        self._database = sqlite3.connect(self.path, isolation_level=None, timeout=1, check_same_thread=False)
        self._lock = threading.Lock()  # a plain driver remembers things from its own thread
        try:
            self._database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                "CREATE TABLE IF NOT EXISTS runs (run TEXT PRIMARY KEY, granted, acted, report, remembered);"
                "CREATE TABLE IF NOT EXISTS files (run REFERENCES runs ON DELETE CASCADE, request);"
                "PRAGMA foreign_keys = ON;"
            )
        except sqlite3.Error as error:
            self._database.close()
            raise Refused(f"{self.path}: {error}; is a controller named {instrument} running already?") from None

    def granted(self, grant: Grant) -> None:
        self._write("INSERT INTO runs VALUES (?, ?, 0, NULL, '[]')", grant.run, grant.SerializeToString(), synced=False)

    def acting(self, run: str) -> None:
        self._write("UPDATE runs SET acted = 1 WHERE run = ?", run)

    def remember(self, run: str, remembered: Sequence[dict[str, Any]]) -> None:
        self._write("UPDATE runs SET remembered = ? WHERE run = ?", json.dumps(remembered), run)

    def finished(self, report: ReportRequest, files: Sequence[AttachRequest] = ()) -> None:
        """The result first: a disk with no room for the files may still have room for that."""
        self._write("UPDATE runs SET report = ? WHERE run = ?", report.SerializeToString(), report.run)
        for file in files:
            self._write("INSERT INTO files VALUES (?, ?)", report.run, file.SerializeToString())

    def forget(self, run: str) -> None:
        self._write("DELETE FROM runs WHERE run = ?", run, synced=False)

    def entries(self) -> list[Entry]:
        files = [AttachRequest.FromString(file) for (file,) in self._database.execute("SELECT request FROM files")]
        return [
            Entry(
                Grant.FromString(grant),
                bool(acted),
                report and ReportRequest.FromString(report),
                json.loads(remembered),
                [file for file in files if file.run == run],
            )
            for run, grant, acted, report, remembered in self._database.execute("SELECT * FROM runs")
        ]

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _write(self, statement: str, *values: object, synced: bool = True) -> None:
        with self._lock:
            self._database.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            self._database.execute(statement, values)
