"""Connects one driver to a lab, and keeps the protocol's promises for it."""

import asyncio
import contextlib
import logging
import sqlite3
from collections.abc import Sequence
from pathlib import Path

import msgspec

from labtide_campaign.errors import LabtideError, NotFound, Refused
from labtide_campaign.home import Home
from labtide_instruments.driving import Job
from labtide_instruments.instrument import Fault, Instrument, equipment_of
from labtide_instruments.ledger import Entry, Ledger
from labtide_instruments.link import Link
from labtide_protos.convert import to_message
from labtide_protos.route import Credentials, Route
from labtide_protos.v1 import instrument_pb2 as pb

log = logging.getLogger("labtide.instrument")

_CLAIM_SECONDS = 20


class Agent:
    """Without `scheduler`, it follows that of the lab in `home`. Its own record is kept in `home` either way."""

    def __init__(
        self,
        instrument: Instrument,
        scheduler: str | Sequence[str] | None = None,
        home: str | Path | None = None,
        credentials: Credentials | str | Path | None = None,
    ) -> None:
        self.instrument, self.equipment = instrument, equipment_of(instrument)
        self._home = Home.at(home)
        self._link = Link(Route(scheduler, credentials, home))
        self._jobs: dict[str, Job] = {}
        """From the start of a run until its report is acknowledged."""
        self._work: set[asyncio.Task[None]] = set()
        self._connection, self._lease = "", 60.0
        self._stopping = asyncio.Event()

    @property
    def busy(self) -> int:
        return len(self._work)

    def stop(self) -> None:
        """Take no more work. `serve` returns once what is running has been reported."""
        self._stopping.set()

    async def serve(self) -> None:
        """Cancelling this abandons what is running. A later start reconciles from the record on disk."""
        with contextlib.closing(Ledger(self._home.folder("instruments"), self.equipment.name)) as self._ledger:
            tasks: list[asyncio.Task[object]] = []
            try:
                for entry in self._ledger.entries():
                    await self._reconcile(entry)
                tasks += map(asyncio.create_task, (self._take_work(), self._stopping.wait(), self._beat()))
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                tasks[0].cancel()
                await asyncio.gather(*self._work)
                for task in tasks:
                    if task.done() and not task.cancelled():
                        task.result()
            finally:
                for task in (*tasks, *self._work):
                    task.cancel()
                await asyncio.gather(*tasks, *self._work, return_exceptions=True)
                await self._link.close()

    async def _reconcile(self, entry: Entry) -> None:
        job = Job(entry.grant)
        if not entry.acted:
            report = job.report_all(Fault("the controller stopped before it acted", retry=True))
        elif (found := entry.report or await job.recover(self.instrument)) is not None:
            self._ledger.finished(report := found)
        else:
            log.warning("%s was interrupted; it stays unknown until an operator settles it", _ids(job))
            return self._ledger.forget(entry.grant.run)
        self._jobs[report.run] = job
        return self._spawn(asyncio.create_task(self._deliver(report, precious=entry.acted)))

    async def _take_work(self) -> None:
        while True:
            fields = msgspec.structs.asdict(self.equipment) | {"runs": list(self._jobs)}
            registered = await self._link.call("Register", to_message(pb.RegisterRequest, fields))
            self._connection, self._lease = registered.connection, registered.lease_seconds
            log.info("%s is connected, as a %s", self.equipment.name, self.equipment.kind)
            with contextlib.suppress(NotFound):  # the scheduler has another journal now
                while True:
                    await self._claim()

    async def _claim(self) -> None:
        while len(self._work) >= self.equipment.slots:
            for task in (await asyncio.wait(self._work, return_when=asyncio.FIRST_COMPLETED))[0]:
                task.result()
        request = pb.ClaimRequest(connection=self._connection, wait_seconds=_CLAIM_SECONDS)
        claimed = await self._link.call("Claim", request, _CLAIM_SECONDS + 10)
        if claimed.HasField("grant"):
            self._ledger.granted(claimed.grant)
            started = asyncio.Event()
            self._spawn(asyncio.create_task(self._do(Job(claimed.grant), started)))
            await started.wait()

    def _spawn(self, task: asyncio.Task[None]) -> None:
        def done(_: object) -> None:
            if task.cancelled() or task.exception() is None:
                self._work.discard(task)
            else:  # it stays in the set, so that `serve` raises it
                self.stop()

        self._work.add(task)
        task.add_done_callback(done)

    async def _do(self, job: Job, answered: asyncio.Event) -> None:
        run = job.grant.run
        try:
            await self._link.call("Start", pb.StartRequest(connection=self._connection, run=run))
        except (Refused, NotFound):
            # An earlier send may have gone through before the refusal, so say that nothing was done.
            self._jobs[run] = job
            answered.set()
            return await self._deliver(job.report_all(Fault("the start was refused", retry=True)), precious=False)
        self._jobs[run] = job
        answered.set()
        self._ledger.acting(run)
        log.info("started %s", _ids(job))
        report = await job.run(self.instrument, self.equipment)
        try:
            self._ledger.finished(report)
        except sqlite3.Error:
            log.exception("can't write the result of %s to disk; delivering it from memory", _ids(job))
        return await self._deliver(report, precious=True)

    async def _deliver(self, report: pb.ReportRequest, precious: bool) -> None:
        answer = await self._link.call("Report", report)
        job = self._jobs.pop(report.run)
        if answer.recognised or not precious:
            self._ledger.forget(report.run)
            log.info("reported %s", _ids(job))
        else:
            log.warning(
                "this lab never started %s; its result stays in %s for the next start", _ids(job), self._ledger.path
            )

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(min(self._lease / 4, 1))
            runs = {
                run: "; ".join(e.status for e in job.experiments[:3] if e.status) for run, job in self._jobs.items()
            }
            with contextlib.suppress(LabtideError):  # `_take_work` meets the same refusal, and deals with it
                answer = await self._link.call("Heartbeat", pb.HeartbeatRequest(connection=self._connection, runs=runs))
                for run in self._jobs.keys() & answer.cancel:
                    for experiment in self._jobs[run].experiments:
                        experiment.cancelled = True


def _ids(job: Job) -> str:
    return f"plate {job.grant.plate}" if job.grant.plate else f"experiment {job.experiments[0].id}"
