"""Sends every campaign that needs a plan to the next free planner, all in one batch, and commits the answers."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Sequence

from labtide_campaign.errors import Unavailable
from labtide_scheduler.advice_desk import CHEAP, AdviceDesk
from labtide_scheduler.core import decisions
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.decisions import Decision
from labtide_scheduler.engine import Engine
from labtide_scheduler.metrics import Metrics
from labtide_scheduler.workers import Workers
from labtide_workers.planning.requests import Plan

log = logging.getLogger("labtide")

MOST_IN_BATCH = 1024


class PlanningDesk:
    def __init__(self, engine: Engine, workers: Workers, advice: AdviceDesk, metrics: Metrics) -> None:
        self._engine, self._workers, self._advice, self._metrics = engine, workers, advice, metrics
        self._due: dict[str, None] = {}
        """Campaigns that have changed since they were last looked at."""
        self._in_flight: set[str] = set()
        self._seconds: dict[str, float] = {}
        """How long each campaign's last plan took to come back."""
        self._wake = asyncio.Event()
        self._rng = random.Random()

    async def run(self) -> None:
        self._engine.listeners.append(self._changed)
        try:
            self._changed(list(self._engine.lab.campaigns.values()))
            async with asyncio.TaskGroup() as group:
                for planner in range(self._workers.planners):
                    group.create_task(self._feed(planner))
        finally:
            self._engine.listeners.remove(self._changed)

    def _changed(self, touched: Sequence[CampaignState]) -> None:
        for state in touched:
            self._look_again(state.name)

    def _look_again(self, name: str) -> None:
        self._due[name] = None
        self._wake.set()

    async def _feed(self, planner: int) -> None:
        while True:
            if batch := self._collect():
                await self._plan(planner, batch)
            else:
                self._wake.clear()
                await self._wake.wait()

    def _collect(self) -> list[Decision]:
        batch, now = [], time.time()
        for name in [name for name in self._due if name not in self._in_flight][:MOST_IN_BATCH]:
            del self._due[name]
            if (state := self._engine.lab.campaigns.get(name)) is None or self._engine.failure:
                continue
            self._advice.notice(state)
            count = decisions.wanted(state, now)
            cheap = self._seconds.get(name, 0) < CHEAP * (state.duration or 0)
            replaces = decisions.outdated(state) if cheap or not state.spent else []
            if not count and not replaces:
                continue
            if wait := self._advice.wait_for(state):
                asyncio.get_running_loop().call_later(wait, self._look_again, name)
            else:
                batch.append(decisions.decide(state, count + len(replaces), replaces, self._advice.fallback(state)))
                self._in_flight.add(name)
        if not batch and any(name not in self._in_flight for name in self._due):
            return self._collect()
        return batch

    async def _plan(self, planner: int, batch: Sequence[Decision]) -> None:
        lab, began = self._engine.lab, time.monotonic()
        try:
            plans = await self._workers.plan(planner, [decision.request for decision in batch])
        except Exception as error:
            log.warning(
                "a planner failed, and its work will be asked for again: %s", str(error).strip().splitlines()[:1]
            )
            await asyncio.sleep(1)
        else:
            seconds = time.monotonic() - began
            self._metrics.batch_size.observe(len(batch))
            self._metrics.planner_seconds.observe(seconds)
            for decision, plan in zip(batch, plans, strict=True):
                self._seconds[decision.request.campaign.name] = seconds
                if lab is self._engine.lab:  # or it was made on events that a failed commit has dropped
                    self._commit(decision, plan)
        for decision in batch:
            self._in_flight.remove(name := decision.request.campaign.name)
            self._look_again(name)

    def _commit(self, decision: Decision, plan: Plan) -> None:
        with contextlib.suppress(Unavailable):
            self._engine.stage(lambda lab, now: decisions.commit(lab, decision, plan, now, self._rng))
        if decision.fallback:
            self._metrics.llm_fallbacks.labels(decision.fallback.removeprefix("llm ")).inc()
