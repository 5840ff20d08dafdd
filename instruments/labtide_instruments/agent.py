"""Connects one driver to a lab, and keeps the protocol's promises for it."""

import asyncio
import contextlib
import logging
import sqlite3
import time
from collections.abc import Coroutine, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from labtide_campaign.errors import InvalidInput, LabtideError, NotFound, Refused
from labtide_campaign.home import Home
from labtide_instruments.driving import Job
from labtide_instruments.instrument import Fault, Instrument, equipment_of
from labtide_instruments.ledger import Ledger
from labtide_instruments.link import Link
from labtide_instruments.safety import Safety
from labtide_protos.convert import to_message
from labtide_protos.route import Credentials, Route
from labtide_protos.v1 import instrument_pb2 as pb

log = logging.getLogger("labtide.instrument")

_CLAIM_SECONDS = 20
_ATTACH_SECONDS = 300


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
        self._safety = Safety(instrument)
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
        with contextlib.closing(self._open_ledger()) as self._ledger:
            tasks: list[asyncio.Task[object]] = []
            try:
                await self._reconcile()
                tasks += map(asyncio.create_task, (self._take_work(), self._stopping.wait(), self._beat()))
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                tasks[0].cancel()
                await asyncio.gather(*self._work, return_exceptions=True)  # one slot's error must not end the others
                for task in (*self._work, *tasks):
                    if task.done() and not task.cancelled():
                        task.result()
            finally:
                for job in self._jobs.values():
                    job.cancel()  # a plain driver's thread can't be stopped in any other way
                for task in (*tasks, *self._work):
                    task.cancel()
                await asyncio.gather(*tasks, *self._work, return_exceptions=True)
                await self._safety.leave()
                await self._link.close()

    def _open_ledger(self) -> Ledger:
        return Ledger(self._home.folder("instruments"), self.equipment.name)

    def _job(self, grant: pb.Grant, remembered: Sequence[dict[str, Any]] = ()) -> Job:
        return Job(grant, partial(self._ledger.remember, grant.run), remembered)

    async def _reconcile(self) -> None:
        """Interrupted runs come before the safe state, which might end what the hardware is still doing for them."""
        recoveries = []
        for entry in self._ledger.entries():
            job = self._jobs[entry.grant.run] = self._job(entry.grant, entry.remembered)
            if entry.acted and not entry.report:
                self._safety.adopt()
                recoveries.append(self._spawn(self._recover(job)))
            else:
                report = entry.report or job.report_all(Fault("the controller stopped before it acted", retry=True))
                self._spawn(self._deliver(report, entry.files, precious=entry.acted))
        if recoveries:  # those that fail at once are then missing from Register, and unknown without waiting a lease
            await asyncio.wait(recoveries, timeout=2)
            return
        try:
            await self._safety.reach()
        except Fault:
            if self._work:  # finished results needn't wait for the hardware to be mended
                await asyncio.wait(self._work, timeout=5)
            raise

    async def _recover(self, job: Job) -> None:
        if (report := await job.recover(self.instrument)) is not None:
            return await self._finish(job, report)
        log.warning("%s was interrupted; it stays unknown until an operator settles it", job)
        del self._jobs[job.grant.run]
        self._ledger.forget(job.grant.run)
        await self._safety.end(troubled=True)
        return None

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
            self._spawn(self._do(self._job(claimed.grant), started))
            await started.wait()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def done(_: object) -> None:
            if task.cancelled() or task.exception() is None:
                self._work.discard(task)
            else:  # it stays in the set, so that `serve` raises it
                self.stop()

        self._work.add(task := asyncio.create_task(work))
        task.add_done_callback(done)
        return task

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
        try:
            await self._safety.begin()
        except Fault as unsafe:
            return await self._deliver(job.report_all(unsafe), precious=False)
        self._ledger.acting(run)
        log.info("started %s", job)
        return await self._finish(job, await job.run(self.instrument, self.equipment))

    async def _finish(self, job: Job, report: pb.ReportRequest) -> None:
        files = job.files
        try:
            self._ledger.finished(report, files)
        except sqlite3.Error:
            log.exception("can't write the result of %s to disk; delivering it from memory", job)
        await self._safety.end_run(job, report)
        await self._deliver(report, files, precious=True)

    async def _deliver(
        self, report: pb.ReportRequest, files: Sequence[pb.AttachRequest] = (), *, precious: bool
    ) -> None:
        for file in files:
            try:
                await self._link.call("Attach", file, _ATTACH_SECONDS)
            except InvalidInput as error:
                log.warning("%s isn't attached: %s", file.name, error)
        answer = await self._link.call("Report", report)
        job = self._jobs.pop(report.run)
        if answer.recognised or not precious:
            self._ledger.forget(report.run)
            log.info("reported %s%s", job, next((f": {o.detail}" for o in report.outcomes if o.detail), ""))
        else:
            log.warning("this lab never started %s; its result stays in %s for the next start", job, self._ledger.path)

    async def _beat(self) -> None:
        """Every second while a run lasts, for progress and cancellation. Otherwise as seldom as the lease allows."""
        runs: dict[str, str] = {}
        sent = time.monotonic()
        while True:
            await asyncio.sleep(min(self._lease / 4, 1))
            earlier, runs = runs, {run: job.progress for run, job in self._jobs.items()}
            if runs.keys().isdisjoint(earlier) and time.monotonic() - sent < self._lease / 4 - 1:
                continue
            sent = time.monotonic()
            with contextlib.suppress(LabtideError):  # `_take_work` meets the same refusal, and deals with it
                answer = await self._link.call("Heartbeat", pb.HeartbeatRequest(connection=self._connection, runs=runs))
                for run in self._jobs.keys() & answer.cancel:
                    self._jobs[run].cancel()
