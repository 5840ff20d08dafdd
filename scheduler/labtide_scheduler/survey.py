"""A look at the whole lab, taken a little at a time so that dispatch goes on meanwhile."""

import asyncio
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

FRESH = 1.0
"""Seconds for which callers share one survey."""
_SLICE = 0.001


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Leaves the event loop to others after each millisecond. A thread would hold it up more, by taking the GIL."""
    due = time.monotonic() + _SLICE
    for item in items:
        yield item
        if time.monotonic() > due:
            await asyncio.sleep(_SLICE)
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
        self._last: Survey | None = None
        self._turn, self._forgotten = asyncio.Lock(), 0.0

    def forget(self) -> None:
        """So that whoever has just acted sees what followed."""
        self._forgotten = time.time()

    async def look(self, *, anew: bool = False) -> Survey:
        async with self._turn:
            now = time.time()
            if anew or self._last is None or not max(self._forgotten, now - FRESH) < self._last.at <= now:
                self._last = await self._survey()
            return self._last

    async def _survey(self) -> Survey:
        lab, live = self._engine.lab, self._live()
        survey, jobs = Survey(live.now), dict[tuple[str, str | None], list[Job]]()
        async for state in paced(list(lab.campaigns.values())):
            survey.waits[state] = wait = wait_of(lab, state, live)
            survey.needs += needs.of_campaign(state, wait)
            if job := wait.job:
                jobs.setdefault((job.wanted.kind, job.wanted.name), []).append(job)
        async for instrument in paced(list(lab.instruments.values())):
            survey.instruments.append(view := instrument_view(lab, instrument, live))
            survey.needs += needs.of_instrument(view)
            waiting = (job for name in (None, view.name) for job in jobs.get((view.kind, name), ()))
            idle = view.state == "idle" and view.kind != PERSON and not instrument.bookings
            if idle and any(not job.to_secure and could_run(lab, instrument, job, live) for job in waiting):
                survey.idle_with_work.append(view.name)
        urgency = list(Kind)
        survey.needs.sort(key=lambda need: (urgency.index(need.kind), need.since))
        return survey
