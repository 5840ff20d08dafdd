"""Hands jobs to the instruments that ask for work, and watches their leases.

Grants and leases live in memory alone. After a restart a grant has lapsed, and every lease starts afresh.
"""

import asyncio
import logging
import random
import secrets
import time
from collections.abc import Mapping, Sequence

from labtide_campaign.equipment import Equipment
from labtide_campaign.errors import LabtideError, Unavailable
from labtide_campaign.options import PERSON
from labtide_scheduler.core import runs
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.events import Event, Outcome
from labtide_scheduler.core.instrument_state import InstrumentState
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.stopping import review
from labtide_scheduler.core.work_queue import Grant, WorkQueue
from labtide_scheduler.engine import Engine

log = logging.getLogger("labtide")


class Dispatcher:
    def __init__(self, engine: Engine, lease: float) -> None:
        self._engine, self.lease = engine, lease
        self._claims: dict[asyncio.Future[Grant], InstrumentState] = {}
        """Those that wait, oldest first."""
        self._born = time.monotonic()
        self._instruments_heard: dict[str, float] = {}
        self._runs_heard: dict[str, float] = {}
        self.progress: dict[str, str] = {}
        self._queue = WorkQueue(engine.lab, random.Random(), self._is_silent)
        engine.listeners.append(self._changed)

    @property
    def settled(self) -> bool:
        """Whether every instrument has had a lease's time to call."""
        return time.monotonic() - self._born > self.lease

    def silent(self) -> dict[str, float]:
        """The instruments that haven't been heard from for a lease, and since when."""
        offset = time.time() - time.monotonic()
        return {
            name: offset + self._instruments_heard.get(name, self._born)
            for name, instrument in self._engine.lab.instruments.items()
            if instrument.kind != PERSON and self._is_silent(name)
        }

    async def register(self, equipment: Equipment, accounted: Sequence[str]) -> str:
        connection, name, listed = secrets.token_hex(8), equipment.name, set(accounted)

        def command(lab: Lab, now: float) -> list[Event]:
            events = runs.register(lab, equipment, connection, listed, now)
            self._instruments_heard[name] = time.monotonic()
            self._queue.revoke(lambda grant: grant.instrument == name)
            for claim in [claim for claim, instrument in self._claims.items() if instrument.name == name]:
                self._end(claim, runs.superseded(name))
            return events

        await self._engine.execute(command)
        return connection

    async def claim(self, connection: str, seconds: float) -> Grant | None:
        instrument = self._heard_from(connection)
        if not self._queue.has_room(instrument):  # a reply was lost, or it wouldn't be asking again
            lost = next((grant for grant in self._queue.grants.values() if grant.connection == connection), None)
            self._queue.revoke(lambda grant: grant is lost)
        claim: asyncio.Future[Grant] = asyncio.Future()
        self._claims[claim] = instrument
        try:
            self._match()
            if not claim.done():
                await asyncio.wait([claim], timeout=seconds)
            self._claims.pop(claim, None)
            await self._engine.committed()
        except (asyncio.CancelledError, Unavailable):
            self._claims.pop(claim, None)
            if claim.done() and not claim.exception():
                self._queue.revoke(lambda grant: grant is claim.result())
                self._match()
            raise
        return claim.result() if claim.done() else None

    async def start(self, connection: str, run: str) -> None:
        self._heard_from(connection)
        offered = self._queue.grants.get(run)
        grant = self._queue.take(run) if offered and offered.connection == connection else None
        try:
            self._engine.stage(lambda lab, now: runs.start(lab, connection, run, grant, now))
        except LabtideError:
            self._queue.refresh([grant.job.state] if grant else [])
            self._match()
            raise
        self._runs_heard[run] = time.monotonic()
        await self._engine.committed()

    async def heartbeat(self, connection: str, progress: Mapping[str, str]) -> list[str]:
        """Returns the runs that should stop."""
        instrument, lab = self._heard_from(connection), self._engine.lab
        own = [run for id, run in instrument.runs.items() if id in progress]
        for run in own:
            self._runs_heard[run.id], self.progress[run.id] = time.monotonic(), progress[run.id][:200]
        self._engine.stage(lambda lab, now: [event for run in own for event in runs.regain(lab, run, now)])
        unwanted = [run for run in progress if run in lab.runs and runs.should_stop(lab, lab.runs[run])]
        await self._engine.committed()
        return unwanted

    async def report(self, run: str, outcomes: Sequence[Outcome], campaign: str = "", step: int = 0) -> bool:
        """Returns whether this lab started the run, or has taken its results."""
        await self._engine.execute(lambda lab, now: runs.report(lab, run, outcomes, now, campaign, step))
        self._runs_heard.pop(run, None)
        self.progress.pop(run, None)
        return runs.recognised(self._engine.lab, run, outcomes)

    async def run(self) -> None:
        """Ends what has run out of time: grants, leases, reservations and deadlines."""
        while True:
            await asyncio.sleep(min(1, self.lease / 4))
            self._queue.revoke(lambda grant: abs(time.time() - grant.at) > self.lease)
            try:
                self._engine.stage(self._overdue)
            except Unavailable:
                self._born, self._runs_heard = time.monotonic(), {}
            self._match()

    def _overdue(self, lab: Lab, now: float) -> list[Event]:
        stale, events = time.monotonic() - self.lease, []
        for name, instrument in lab.instruments.items():
            for run in instrument.runs.values() if instrument.kind != PERSON else ():
                why = f"no heartbeat from {name} for {self.lease:g} s"
                if self._runs_heard.get(run.id, self._born) < stale and (lost := runs.lose(lab, run, why, now)):
                    campaign = lab.experiments[run.experiments[0]].campaign
                    about = {"campaign": campaign, "experiments": run.experiments, "instrument": name}
                    log.warning(
                        "%s; experiment %s is unknown until it is heard of", why, run.experiments[0], extra=about
                    )
                    events += lost
        return events + [
            event for state in lab.campaigns.values() if state.campaign.stop.deadline for event in review(state, now)
        ]

    def _is_silent(self, name: str) -> bool:
        return self._instruments_heard.get(name, self._born) < time.monotonic() - self.lease

    def _heard_from(self, connection: str) -> InstrumentState:
        instrument = runs.connected(self._engine.lab, connection)
        self._instruments_heard[instrument.name] = time.monotonic()
        return instrument

    def _changed(self, touched: Sequence[CampaignState]) -> None:
        if self._queue.lab is self._engine.lab:
            self._queue.refresh(touched)
        else:
            self._queue = WorkQueue(self._engine.lab, random.Random(), self._is_silent)
            for claim in list(self._claims):
                self._end(claim, Unavailable("the journal has been read again; claim again"))
        self._match()

    def _end(self, claim: asyncio.Future[Grant], error: LabtideError) -> None:
        del self._claims[claim]
        claim.set_exception(error)

    def _match(self) -> None:
        if self._engine.failure or self._queue.empty:
            return
        now, granted = time.time(), []
        for claim, instrument in self._claims.items():
            if grant := self._queue.grant(instrument, now):
                claim.set_result(grant)
                granted.append(claim)
                if self._queue.empty:
                    break
        for claim in granted:
            del self._claims[claim]
