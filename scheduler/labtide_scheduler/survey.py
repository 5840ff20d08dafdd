"""A look at the whole lab, taken a little at a time so that dispatch goes on meanwhile."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from labtide_campaign.options import PERSON
from labtide_campaign.views import InstrumentView
from labtide_scheduler.core import needs
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.jobs import Job
from labtide_scheduler.core.needs import Kind, Need
from labtide_scheduler.core.views import instrument_view
from labtide_scheduler.core.waiting import Live, Wait, could_run, wait_of
from labtide_scheduler.engine import Engine

T = TypeVar("T")

_SLICE, _PAUSE, _LEISURE = 0.0003, 0.001, 0.02
_LIFE, _FEW, _LONGEST_LIFE = 0.006, 100, 6.0
"""Seconds for which callers share a survey: for each campaign and instrument beyond a few, and at most."""


async def paced(items: Iterable[T], awaited: Callable[[], bool] = lambda: True) -> AsyncIterator[T]:
    """Leaves the event loop to others most of the time. A thread would hold it up more, by taking the GIL."""
    due = time.monotonic() + _SLICE
    for item in items:
        yield item
        if time.monotonic() > due:
            await asyncio.sleep(_PAUSE if awaited() else _LEISURE)
            due = time.monotonic() + _SLICE


@dataclass
class Survey:
    at: float
    waits: dict[CampaignState, Wait] = field(default_factory=dict)
    instruments: list[InstrumentView] = field(default_factory=list)
    needs: list[Need] = field(default_factory=list)
    idle_with_work: list[str] = field(default_factory=list)
    """Instruments that are idle although they could serve a campaign that waits."""


class Surveyor:
    def __init__(self, engine: Engine, live: Callable[[], Live]) -> None:
        self._engine, self._live = engine, live
        self._last, self._begun, self._forgotten = Survey(0.0), -math.inf, -math.inf
        self._wanted_since = -math.inf
        self._task: asyncio.Task[None] | None = None

    def forget(self) -> None:
        """So that whoever has just acted sees what followed."""
        self._forgotten = time.monotonic()

    async def look(self) -> Survey:
        """A large lab's survey is shared for a while, and is still given out while the next is taken."""
        now, lab = time.monotonic(), self._engine.lab
        life = min(_LONGEST_LIFE, _LIFE * max(0, len(lab.campaigns) + len(lab.instruments) - _FEW))
        self._wanted_since = max(self._wanted_since, oldest := max(self._forgotten, now - life))
        if self._begun < now - life / 2:
            self._renewal()
        while self._begun < oldest:
            await asyncio.shield(self._renewal())
        return self._last

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    def _awaited(self) -> bool:
        return self._begun < self._wanted_since

    def _renewal(self) -> asyncio.Task[None]:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._survey())
        return self._task

    async def _survey(self) -> None:
        begun = time.monotonic()
        lab, live = self._engine.lab, self._live()
        survey, jobs = Survey(live.now), dict[tuple[str, str | None], list[Job]]()
        async for state in paced(list(lab.campaigns.values()), self._awaited):
            survey.waits[state] = wait = wait_of(lab, state, live)
            survey.needs += needs.of_campaign(state, wait)
            if job := wait.job:
                jobs.setdefault((job.wanted.kind, job.wanted.name), []).append(job)
        async for instrument in paced(list(lab.instruments.values()), self._awaited):
            survey.instruments.append(view := instrument_view(lab, instrument, live))
            survey.needs += needs.of_instrument(view)
            waiting = (job for name in (None, view.name) for job in jobs.get((view.kind, name), ()))
            idle = view.state == "idle" and view.kind != PERSON and not instrument.bookings
            if idle and any(not job.to_secure and could_run(lab, instrument, job, live) for job in waiting):
                survey.idle_with_work.append(view.name)
        urgency = list(Kind)
        survey.needs.sort(key=lambda need: (urgency.index(need.kind), need.since))
        self._last, self._begun = survey, begun
