"""The controller's own record on disk, so that a crash neither loses a result nor repeats an action."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from labtide_campaign.errors import Refused
from labtide_protos.v1.instrument_pb2 import Grant, ReportRequest


@dataclass(frozen=True)
class Entry:
    grant: Grant
    acted: bool
    """Whether the driver may have been called."""
    report: ReportRequest | None


class Ledger:
    """An entry lasts from a grant until the scheduler has its report. Each write is synced before it returns."""

    def __init__(self, folder: Path, instrument: str) -> None:
        self.path = folder / f"{quote(instrument, safe='')}.sqlite"
        self._database = sqlite3.connect(self.path, isolation_level=None, timeout=1)
        try:
            self._database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "CREATE TABLE IF NOT EXISTS runs (run TEXT PRIMARY KEY, granted BLOB, acted INTEGER, report BLOB);"
            )
        except sqlite3.Error as error:
            self._database.close()
            raise Refused(f"{self.path}: {error}; is a controller named {instrument} running already?") from None

    def granted(self, grant: Grant) -> None:
        self._database.execute("INSERT INTO runs VALUES (?, ?, 0, NULL)", (grant.run, grant.SerializeToString()))

    def acting(self, run: str) -> None:
        self._database.execute("UPDATE runs SET acted = 1 WHERE run = ?", (run,))

    def finished(self, report: ReportRequest) -> None:
        self._database.execute("UPDATE runs SET report = ? WHERE run = ?", (report.SerializeToString(), report.run))

    def forget(self, run: str) -> None:
        self._database.execute("DELETE FROM runs WHERE run = ?", (run,))

    def entries(self) -> list[Entry]:
        return [
            Entry(Grant.FromString(grant), bool(acted), report and ReportRequest.FromString(report))
            for grant, acted, report in self._database.execute("SELECT granted, acted, report FROM runs")
        ]

    def close(self) -> None:
        self._database.close()
