"""The parts of guidance, put together, and what the planning desk needs to know of them."""

import time

from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.engine import Engine
from labtide_scheduler.guidance.advice import AdviceDesk
from labtide_scheduler.guidance.library import Library
from labtide_scheduler.guidance.line import Line
from labtide_scheduler.guidance.scribe import Scribe
from labtide_scheduler.guidance.selection import SelectionDesk
from labtide_scheduler.workers import Workers


class Guidance:
    def __init__(self, engine: Engine, workers: Workers, library: Library) -> None:
        endpoint = workers.endpoint
        self.line = Line(engine, workers)
        self.library = library
        if endpoint and endpoint.embedding_model:
            library.use(workers.embed)
        self.advice, self.selection = AdviceDesk(self.line, self.library), SelectionDesk(self.line, self.library)
        self.scribe = Scribe(self.line, self.library, endpoint.concurrency if endpoint else 1)
        self.waiting: dict[str, float] = {}
        """The campaigns whose decisions are waiting, and since when."""
        engine.listeners.append(self.scribe.notice)
        self.scribe.notice(list(engine.lab.campaigns.values()))

    def wait_for(self, state: CampaignState) -> float:
        """The seconds that a decision which is now due should still wait for the LLM."""
        if state.name in self.advice.queries or self.selection.busy(state):
            since = self.waiting.setdefault(state.name, time.monotonic())
            if (left := since + self.line.patience(state) - time.monotonic()) > 0:
                return left
        self.waiting.pop(state.name, None)
        return 0

    def fallback(self, state: CampaignState) -> str:
        return self.selection.fallback(state) or self.advice.fallback(state)

    async def close(self) -> None:
        self.line.engine.listeners.remove(self.scribe.notice)
        for part in (self.advice.queries, self.selection.queries, self.scribe, self.library):
            await part.close()
