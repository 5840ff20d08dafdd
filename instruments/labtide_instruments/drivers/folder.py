"""For vendor software that reads a worklist from a folder and writes a result file."""

import asyncio
import csv
import glob
import io
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from labtide_campaign.cells import Column
from labtide_campaign.errors import InvalidInput
from labtide_campaign.files import write_whole
from labtide_campaign.schema import Duration, Name
from labtide_campaign.table_writer import check_writable, write_table
from labtide_campaign.tables import read_table
from labtide_instruments.drivers import setup
from labtide_instruments.drivers.shared import ticks
from labtide_instruments.instrument import Experiment, Fault, Infeasible, Instrument, Results, Verdict, only

log = logging.getLogger("labtide.instrument")

_UNFINISHED_LINE = 15
"""A text file that ends in mid-line must be quiet for this many times as long: `71.5` may so far read `7`."""
_NOT_TEXT = (".xlsx", ".json", ".xls", ".xlsm", ".ods")
_FORMULA = re.compile(r"=|[-+@].*([A-Za-z]{3}\(|\|)")
"""What makes a spreadsheet compute, call a function or start a program. A name such as `-OMe` does not."""

Row = dict[str, Any]
Stamp = tuple[int, int]


class WatchedFolder(Instrument):
    class Setup(setup.Setup):
        worklist: Name
        """`{id}` stands for the experiment's id, or the plate's."""
        results: Name
        """Likewise, and `*` for any part of the name."""
        outputs: Annotated[dict[Name, str | None], Field(min_length=1)]
        timeout: setup.Timeout
        settle: Duration = 2
        """How long a file must stay unchanged before it is read."""
        headings: dict[Name, Name] = {}  # noqa: RUF012 - pydantic copies defaults
        """The vendor's heading for each column that has another."""
        infeasible: tuple[str, ...] = ("infeasible",)
        faulted: tuple[str, ...] = ("faulted", "fault", "error", "failed", "aborted")
        separator: Literal[",", ";", "\t", "|"] | None = None
        decimal: Literal[".", ","] | None = None
        encoding: Literal["utf-8", "utf-8-sig", "utf-16", "cp1252"] = "utf-8"

        @model_validator(mode="after")
        def _check(self) -> Self:
            if (self.slots or 1) > 1 and "{id}" not in self.worklist:
                raise ValueError("worklist: with several slots, its name needs {id}")
            return self

    def __init__(self, setup: Setup, folder: Path) -> None:
        self._setup, self._folder = setup, folder
        check_writable(folder / setup.worklist)
        if not (results := (folder / setup.results).parent).is_dir() and set("*{").isdisjoint(str(results)):
            raise InvalidInput(f"results: there is no folder {results}")

    async def run(self, experiment: Experiment) -> Results:
        return only(await self.run_plate([experiment]))

    async def run_plate(self, experiments: Sequence[Experiment]) -> Sequence[Verdict]:
        await asyncio.to_thread(self._begin, experiments)  # a shared drive may be slow
        return await self._follow(experiments)

    async def recover(self, experiments: Sequence[Experiment]) -> Sequence[Verdict] | None:
        """The vendor's software has gone on meanwhile."""
        return await self._follow(experiments) if experiments[0].remembered else None

    def _begin(self, experiments: Sequence[Experiment]) -> None:
        """What is in the result files already belongs to an earlier attempt or step."""
        if (worklist := self._worklist(experiments)).exists():
            raise Fault(f"{worklist} is still there from earlier work")
        old = self._stamps(experiments)
        old_rows: dict[str, dict[str, list[Row]]] = {}
        if old and "{id}" not in self._setup.results:  # the newest may be a log that grows
            newest = max(old, key=old.__getitem__)
            try:
                old_rows[newest] = self._rows(Path(newest), experiments)
            except InvalidInput as error:
                log.info("an earlier result file can't be read: %s", error)
        experiments[0].remember(old=old, old_rows=old_rows)
        self._write(worklist, experiments)

    async def _follow(self, experiments: Sequence[Experiment]) -> Sequence[Verdict]:
        first, verdicts = experiments[0], dict[str, Verdict]()
        seen: dict[str, tuple[Stamp, float]] = {}
        read = {name: tuple(stamp) for name, stamp in first.remembered["old"].items()}
        waiting = f"waiting for {self._setup.results.replace('{id}', _id(experiments))}"
        async for now in ticks(self._setup.timeout, min(self._setup.settle / 2 + 0.01, 1)):
            for name, stamp in (await asyncio.to_thread(self._stamps, experiments)).items():
                if name not in seen or seen[name][0] != stamp:
                    seen[name] = stamp, now
                elif read.get(name) != stamp and (quiet := now - seen[name][1]) >= self._setup.settle:
                    try:
                        verdicts |= await asyncio.to_thread(self._take, name, stamp, quiet, experiments)
                        read[name] = stamp
                    except (InvalidInput, OSError) as error:
                        waiting = f"waiting for a whole file: {error}"
            if len(verdicts) == len(experiments) or first.cancelled:
                break
            first.progress(f"{len(verdicts)} of {len(experiments)} wells; {waiting}" if verdicts else waiting)
        try:
            self._worklist(experiments).unlink(missing_ok=True)  # or the software might run it again, or late
        except OSError as error:
            log.warning("the worklist can't be removed: %s", error)
        why = "cancelled" if first.cancelled else f"no result in {self._setup.timeout:g} s ({waiting})"
        missing = Fault(f"{why}; see that the vendor's software has stopped")
        return [verdicts.get(experiment.id, missing) for experiment in experiments]

    def _take(self, name: str, stamp: Stamp, quiet: float, experiments: Sequence[Experiment]) -> dict[str, Verdict]:
        """The verdicts in a file. Raises while it is locked or half written."""
        path = Path(name)
        rows, content = self._rows(path, experiments), path.read_bytes()
        ended = path.suffix.lower() in _NOT_TEXT or content.rstrip(b"\0").endswith((b"\n", b"\r"))
        if _stamp(path) != stamp or not (ended or quiet >= _UNFINISHED_LINE * self._setup.settle):
            raise InvalidInput(f"{path.name} is still being written")
        verdicts, old_rows = {}, experiments[0].remembered["old_rows"].get(name, {})
        for experiment in experiments:
            own, old = rows[experiment.id], old_rows.get(experiment.id, [])
            if (verdict := self._verdict(own[len(old) :] if own[: len(old)] == old else own)) is not None:
                verdicts[experiment.id] = verdict
        if verdicts:
            experiments[0].attach(path, content)
        return verdicts

    def _rows(self, path: Path, experiments: Sequence[Experiment]) -> dict[str, list[Row]]:
        """By experiment. A file whose name doesn't say whose it is must say so in each row."""
        named = "{id}" in self._setup.results
        columns = {name: Column(unit=unit or "", lenient=True) for name, unit in self._setup.outputs.items()}
        for name in {"experiment", "well", "state", "detail"} - columns.keys():
            columns[name] = Column(text=True, optional=named or name != "experiment", lenient=True)
        headings = {name: self._setup.headings.get(name, name) for name in columns}
        sheet = read_table(path, {headings[name]: columns[name] for name in columns}, self._setup.decimal or "")
        rows = [{name: row[key] for name, key in headings.items() if key in row} for row in sheet.rows()]
        if headings["experiment"] in sheet.table:
            return {e.id: [row for row in rows if str(row["experiment"]).upper() == e.id] for e in experiments}
        if not experiments[0].plate:
            return {experiments[0].id: rows}
        if headings["well"] not in sheet.table:
            raise InvalidInput(f"{path}: there is no column {headings['experiment']!r} or {headings['well']!r}")
        return {e.id: [row for row in rows if _well(row["well"]) == e.well] for e in experiments}

    def _verdict(self, rows: Sequence[Row]) -> Verdict | None:
        """None while there is no row, or a result is still blank."""
        if not rows:
            return None
        if any(row != rows[0] for row in rows):
            return Fault(f"the result file has {len(rows)} different rows for it")
        state, detail = (str(rows[0].get(name) or "") for name in ("state", "detail"))
        for words, verdict in ((self._setup.infeasible, Infeasible), (self._setup.faulted, Fault)):
            if state.casefold() in map(str.casefold, words):
                return verdict(detail or state)
        results = {name: rows[0][name] for name in self._setup.outputs}
        return None if None in results.values() else results

    def _write(self, path: Path, experiments: Sequence[Experiment]) -> None:
        rows = []
        for experiment in experiments:
            own = {"experiment": experiment.id} | ({"well": experiment.well} if experiment.plate else {})
            rows.append({self._setup.headings.get(k, k): v for k, v in (own | experiment.values | own).items()})
        if path.suffix.lower() in _NOT_TEXT:
            return write_table(path, rows)
        names = list(dict.fromkeys(name for row in rows for name in row))
        text, separator = io.StringIO(), self._setup.separator or ("," if path.suffix.lower() == ".csv" else "\t")
        csv.writer(text, delimiter=separator).writerows(
            map(self._cell, line) for line in (names, *(map(row.get, names) for row in rows))
        )
        return write_whole(path, text.getvalue().encode(self._setup.encoding))

    def _cell(self, value: Any) -> Any:
        """A program would take the apostrophe that guards an export's text as part of the name, so there is none."""
        if isinstance(value, str) and (_FORMULA.match(value) or not value.isprintable()):
            raise Fault(f"{value[:80]!r} can't go in a worklist: it looks like a formula, or has a control character")
        return repr(value).replace(".", self._setup.decimal or ".") if isinstance(value, float) else value

    def _worklist(self, experiments: Sequence[Experiment]) -> Path:
        return self._folder / self._setup.worklist.replace("{id}", _id(experiments))

    def _stamps(self, experiments: Sequence[Experiment]) -> dict[str, Stamp]:
        pattern = self._folder / self._setup.results.replace("{id}", _id(experiments))
        paths = map(Path, glob.glob("*".join(map(glob.escape, str(pattern).split("*")))))  # noqa: PTH207 - absolute
        worklist = self._worklist(experiments)
        stamps = {str(path): _stamp(path) for path in paths if path != worklist and not path.name.startswith("~$")}
        return {name: stamp for name, stamp in stamps.items() if stamp}


def _id(experiments: Sequence[Experiment]) -> str:
    return experiments[0].plate or experiments[0].id


def _well(name: str | None) -> str:
    """`b07` is B7."""
    return re.sub(r"(?<=[A-Z])0+", "", str(name).upper())


def _stamp(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
