"""The scheduler's parts, put together on one event loop."""

import asyncio
import time

from labtide_campaign.home import Home
from labtide_campaign.views import Insight
from labtide_scheduler.core.beliefs import Beliefs, overview
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.waiting import Live
from labtide_scheduler.dispatch import Dispatcher
from labtide_scheduler.engine import Engine
from labtide_scheduler.guidance.desks import Guidance
from labtide_scheduler.guidance.library import Library
from labtide_scheduler.journal import Journal
from labtide_scheduler.metrics import Metrics
from labtide_scheduler.planning_desk import PlanningDesk
from labtide_scheduler.survey import Surveyor
from labtide_scheduler.workers import Workers
from labtide_workers.planning.requests import Question, Request


class Scheduler:
    """It answers calls as soon as its journal is read. It plans once it has workers, which take longer to start."""

    def __init__(self, home: Home, journal: Journal, lease: float) -> None:
        self.home, self.metrics = home, Metrics()
        self.engine = Engine(journal, self.metrics)
        self.dispatcher = Dispatcher(self.engine, lease)
        self.workers: Workers | None = None
        self._guidance: Guidance | None = None
        self.library = Library(self.engine)
        self.surveyor = Surveyor(self.engine, self.live)

    async def work_with(self, workers: Workers) -> None:
        """Plans, asks for advice and watches leases, until it is cancelled."""
        self.workers, self._guidance = workers, Guidance(self.engine, workers, self.library)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(PlanningDesk(self.engine, workers, self._guidance, self.metrics).run())
                group.create_task(self.dispatcher.run())
        finally:
            self.workers = None
            await self._guidance.close()

    def live(self) -> Live:
        return Live(
            now=time.time(),
            home=str(self.home.path),
            model=self.workers.endpoint.model if self.workers and self.workers.endpoint else "",
            silent=self.dispatcher.silent(),
            progress=self.dispatcher.progress,
            awaiting_advice=self._guidance.waiting if self._guidance else (),
            writing=self._guidance.scribe.tasks if self._guidance else (),
        )

    async def beliefs(self, state: CampaignState) -> Beliefs | None:
        campaign, asked = state.campaign, overview(state)
        return Beliefs.of(campaign, await self.explain(*asked)) if asked else None

    async def explain(self, request: Request, question: Question) -> Insight:
        """In this process, if the journal was opened for one command and so has no workers."""
        if self.workers is not None:
            return await self.workers.explain(request, question)

        def here() -> Insight:
            from labtide_workers.planning.insight import explain  # it loads torch

            return explain(request, question)

        return await asyncio.to_thread(here)
