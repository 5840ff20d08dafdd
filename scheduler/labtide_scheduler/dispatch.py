"""Hands proposals to the instruments that ask for work, and watches their leases.

Grants and leases live in memory alone. After a restart a grant has lapsed, and every lease starts afresh.
"""

import asyncio
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from labtide_campaign.equipment import Equipment
from labtide_campaign.errors import LabtideError, Unavailable
from labtide_campaign.experiments import Experiment
from labtide_scheduler.core import runs, sharing
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.events import Event, Outcome
from labtide_scheduler.core.lab import InstrumentState, Lab
from labtide_scheduler.core.stopping import review
from labtide_scheduler.engine import Engine


@dataclass(frozen=True)
class Grant:
    run: str
    connection: str
    experiments: Sequence[Experiment]
    lapses: float


class Dispatcher:
    def __init__(self, engine: Engine, lease: float) -> None:
        self._engine, self.lease = engine, lease
        self._claims: dict[asyncio.Future[Grant], str] = {}
        """Those that wait, oldest first, each with its connection."""
        self._grants: dict[str, Grant] = {}
        self._ready: dict[str, None] = {name: None for name, state in engine.lab.campaigns.items() if state.proposed}
        self._born = time.monotonic()
        self._instruments_heard: dict[str, float] = {}
        self._runs_heard: dict[str, float] = {}
        self.progress: dict[str, str] = {}
        engine.listeners.append(self._changed)

    def silent(self) -> set[str]:
        stale = time.monotonic() - self.lease
        return {name for name in self._engine.lab.instruments if self._instruments_heard.get(name, self._born) < stale}

    async def register(self, equipment: Equipment, accounted: Sequence[str]) -> str:
        connection = secrets.token_hex(8)
        self._instruments_heard[equipment.name] = time.monotonic()
        await self._engine.execute(lambda lab, now: runs.register(lab, equipment, connection, accounted, now))
        current = {instrument.connection for instrument in self._engine.lab.instruments.values()}
        self._grants = {run: grant for run, grant in self._grants.items() if grant.connection in current}
        self._match()
        return connection

    async def claim(self, connection: str, seconds: float) -> Grant | None:
        instrument = self._heard_from(connection)
        unstarted = [run for run, grant in self._grants.items() if grant.connection == connection]
        if unstarted and not self._has_room(instrument):  # a reply was lost, or it wouldn't be asking again
            del self._grants[unstarted[0]]
        claim: asyncio.Future[Grant] = asyncio.Future()
        self._claims[claim] = connection
        try:
            self._match()
            await asyncio.wait([claim], timeout=seconds)
            self._claims.pop(claim, None)
            await self._engine.committed()
        except (asyncio.CancelledError, Unavailable):
            self._claims.pop(claim, None)
            if claim.done() and not claim.exception():
                self._grants.pop(claim.result().run, None)
                self._match()
            raise
        return claim.result() if claim.done() else None

    async def start(self, connection: str, run: str) -> None:
        self._heard_from(connection)
        grant = self._grants.get(run)
        ids = [e.id for e in self._grants.pop(run).experiments] if grant and grant.connection == connection else None
        try:
            self._engine.stage(lambda lab, now: runs.start(lab, connection, run, ids, now))
        except LabtideError:
            self._match()
            raise
        self._runs_heard[run] = time.monotonic()
        await self._engine.committed()

    async def heartbeat(self, connection: str, progress: Mapping[str, str]) -> list[str]:
        """Returns the runs that should stop."""
        instrument, lab = self._heard_from(connection), self._engine.lab
        for run in instrument.runs.keys() & progress.keys():
            self._runs_heard[run], self.progress[run] = time.monotonic(), progress[run][:200]
            self._engine.stage(lambda lab, now: runs.regain(lab, instrument.runs[run], now))  # noqa: B023 - called at once
        unwanted = [run for run in progress if run in lab.runs and runs.should_stop(lab, lab.runs[run])]
        await self._engine.committed()
        return unwanted

    async def report(self, run: str, outcomes: Sequence[Outcome]) -> bool:
        """Returns whether this lab started the run."""
        await self._engine.execute(lambda lab, now: runs.report(lab, run, outcomes, now))
        self._runs_heard.pop(run, None)
        self.progress.pop(run, None)
        return run in self._engine.lab.runs

    async def run(self) -> None:
        """Ends what has run out of time: grants, leases and deadlines."""
        while True:
            await asyncio.sleep(min(1, self.lease / 4))
            self._grants = {run: grant for run, grant in self._grants.items() if grant.lapses > time.monotonic()}
            try:
                self._engine.stage(self._overdue)
            except Unavailable:
                self._born, self._runs_heard = time.monotonic(), {}
            self._match()

    def _overdue(self, lab: Lab, now: float) -> list[Event]:
        stale, events = time.monotonic() - self.lease, []
        for name, instrument in lab.instruments.items():
            for run in instrument.runs.values():
                if self._runs_heard.get(run.id, self._born) < stale:
                    events += runs.lose(lab, run, f"no heartbeat from {name} for {self.lease:g} s", now)
        return events + [
            event for state in lab.campaigns.values() if state.campaign.stop.deadline for event in review(state, now)
        ]

    def _heard_from(self, connection: str) -> InstrumentState:
        instrument = runs.connected(self._engine.lab, connection)
        self._instruments_heard[instrument.equipment.name] = time.monotonic()
        return instrument

    def _has_room(self, instrument: InstrumentState) -> bool:
        granted = sum(grant.connection == instrument.connection for grant in self._grants.values())
        return len(instrument.runs) + granted < instrument.equipment.slots

    def _changed(self, touched: Sequence[CampaignState]) -> None:
        for state in touched:
            if state.proposed:
                self._ready[state.name] = None
        self._match()

    def _match(self) -> None:
        if not self._claims or self._engine.failure:
            return
        lab, now = self._engine.lab, time.time()
        ready = [state for name in self._ready if (state := lab.campaigns.get(name)) and state.proposed]
        self._ready = {state.name: None for state in ready}
        granted = {experiment.id for grant in self._grants.values() for experiment in grant.experiments}
        for claim, connection in list(self._claims.items()):
            try:
                instrument = runs.connected(lab, connection)
            except LabtideError as error:
                del self._claims[claim]
                claim.set_exception(error)
                continue
            if not ready or instrument.held or not self._has_room(instrument):
                continue
            if job := sharing.choose(lab, ready, instrument.equipment, granted, now):
                grant = Grant(secrets.token_hex(6), connection, job, time.monotonic() + self.lease)
                self._grants[grant.run] = grant
                granted.update(experiment.id for experiment in job)
                del self._claims[claim]
                claim.set_result(grant)
