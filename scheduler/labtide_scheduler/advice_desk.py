"""Asks the LLM after new results, and says how long a decision may wait for it."""

import asyncio
import contextlib
import statistics
import time
from collections import deque

from labtide_campaign.errors import Unavailable
from labtide_campaign.experiments import Experiment, State
from labtide_campaign.views import Status
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.events import Consulted
from labtide_scheduler.core.stopping import stop_reason
from labtide_scheduler.engine import Engine
from labtide_scheduler.workers import Workers
from labtide_workers.advice.queries import Failure, Query, Reply

CHEAP = 0.02
"""A delay of this share of an experiment's duration is worth a better decision."""
FAILURES_TO_BREAK = 3
COOL_DOWN = 30.0
SHOWN = 20
"""The model sees this many of the latest results, and as many of the best."""
_GRACE = 5.0
"""Beyond a query's deadline, for a worker that has died or hangs."""


class AdviceDesk:
    def __init__(self, engine: Engine, workers: Workers) -> None:
        self._engine, self._workers = engine, workers
        self._queries: dict[str, asyncio.Task[None]] = {}
        self._latencies: deque[float] = deque(maxlen=9)
        self._failures = 0
        """In a row, of the endpoint itself."""
        self._last_failure = Failure.UNREACHABLE
        self._retry_at = 0.0
        self.waiting: dict[str, float] = {}
        """The campaigns whose decisions are waiting, and since when."""

    def notice(self, state: CampaignState) -> None:
        """Start a query if there are new results. Those that come while one is in flight go into the next."""
        asked = state.last_query is not None and state.last_query.results == len(state.evidence)
        if asked or not self._uses_llm(state) or state.name in self._queries:
            return
        if state.status is not Status.RUNNING or stop_reason(state, time.time()):
            return
        if self._broken:  # one query after each cool-down finds out whether the endpoint is back
            if time.monotonic() < self._retry_at:
                return
            self._retry_at = time.monotonic() + COOL_DOWN
        earlier = state.last_advice.reasoning if state.last_advice else ""
        query = Query(state.campaign, _shown(state), len(state.evidence), earlier)
        self._queries[state.name] = asyncio.create_task(self._ask(query))

    def wait_for(self, state: CampaignState) -> float:
        """The seconds that a decision which is now due should still wait for fresh advice."""
        if state.name in self._queries and not self._broken:
            since = self.waiting.setdefault(state.name, time.monotonic())
            if (left := since + self._patience(state) - time.monotonic()) > 0:
                return left
        self.waiting.pop(state.name, None)
        return 0

    def fallback(self, state: CampaignState) -> str:
        """Why a decision made now goes without the LLM, if it does and shouldn't."""
        if not self._uses_llm(state) or state.has_model_advice:
            return ""
        if self._broken:
            return f"llm {self._last_failure}"
        return f"llm {(state.last_query and state.last_query.failure) or 'late'}"

    async def close(self) -> None:
        for task in self._queries.values():
            task.cancel()
        await asyncio.gather(*self._queries.values(), return_exceptions=True)

    @property
    def _broken(self) -> bool:
        return self._failures >= FAILURES_TO_BREAK

    def _uses_llm(self, state: CampaignState) -> bool:
        return self._workers.endpoint is not None and state.campaign.llm.strategy != "none"

    def _patience(self, state: CampaignState) -> float:
        options = state.campaign.llm
        if options.wait is not None:
            return options.wait
        if not state.decisions:
            return options.timeout + _GRACE
        affordable = CHEAP * (state.duration or 0)
        return affordable if self._latencies and statistics.median(self._latencies) <= affordable else 0

    async def _ask(self, query: Query) -> None:
        assert self._workers.endpoint is not None
        campaign, began = query.campaign, time.monotonic()
        try:
            async with asyncio.timeout(campaign.llm.timeout + _GRACE):
                reply = await self._workers.consult(query)
        except Exception as error:
            reply = Reply(failure=Failure.UNREACHABLE, detail=f"the LLM worker failed ({type(error).__name__})")
        self._learn(reply, seconds := time.monotonic() - began)
        del self._queries[campaign.name]
        event = Consulted(
            at=time.time(),
            campaign=campaign.name,
            adviser=self._workers.endpoint.model,
            results=query.total,
            seconds=seconds,
            advice=[advice.model_dump(mode="json", exclude_none=True) for advice in reply.advice],
            reasoning=reply.reasoning,
            failure=reply.failure or "",
            detail=reply.detail,
        )
        with contextlib.suppress(Unavailable):
            self._engine.stage(lambda lab, _: [event] if campaign.name in lab.campaigns else [])

    def _learn(self, reply: Reply, seconds: float) -> None:
        if reply.failure in (None, Failure.TIMEOUT):
            self._latencies.append(seconds)
        if reply.failure is None or reply.failure is Failure.INVALID_REPLY:
            self._failures = 0
        else:
            self._failures, self._last_failure = self._failures + 1, reply.failure
            self._retry_at = time.monotonic() + COOL_DOWN


def _shown(state: CampaignState) -> list[Experiment]:
    evidence, goals = list(state.evidence.values()), state.campaign.goals
    completed = [experiment for experiment in evidence if experiment.state is State.COMPLETED]
    scores = goals.scores(goals.values([experiment.results for experiment in completed]))[:, 0]
    best = [*state.front()[:SHOWN], *(completed[row] for row in (-scores).argsort()[:SHOWN].tolist())]
    ids = {experiment.id for experiment in (*best[:SHOWN], *evidence[-SHOWN:])}
    return [experiment for experiment in evidence if experiment.id in ids]
