"""Sends every campaign that needs a plan to the next free planner, all in one batch, and commits the answers."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Sequence
from functools import partial

from labtide_campaign.errors import Unavailable
from labtide_scheduler.core import decisions
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.decisions import Decision
from labtide_scheduler.engine import Engine
from labtide_scheduler.guidance.desks import Guidance
from labtide_scheduler.guidance.line import CHEAP
from labtide_scheduler.metrics import Metrics
from labtide_scheduler.workers import Workers
from labtide_workers.planning.requests import Plan

log = logging.getLogger("labtide")

MOST_IN_BATCH = 1024


class PlanningDesk:
    def __init__(self, engine: Engine, workers: Workers, guidance: Guidance, metrics: Metrics) -> None:
        self._engine, self._workers, self._guidance, self._metrics = engine, workers, guidance, metrics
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
        batch: list[Decision] = []
        while len(batch) < MOST_IN_BATCH and (names := [name for name in self._due if name not in self._in_flight]):
            for name in names[: MOST_IN_BATCH - len(batch)]:
                del self._due[name]
                if name in self._engine.lab.campaigns and not self._engine.failure:
                    batch += self._consider(self._engine.lab.campaigns[name])
        return batch

    def _consider(self, state: CampaignState) -> list[Decision]:
        """What the planner is to be asked about a campaign now, if anything."""
        guidance, selection = self._guidance, self._guidance.selection
        guidance.advice.notice(state)
        count = decisions.wanted(state, time.time())
        if count and (selected := selection.take(state, count)):
            guidance.waiting.pop(state.name, None)
            self._commit(*selected)
            return []
        # A shortlist is of use if it is ready in time: while experiments run, or while the decision waits.
        ahead = guidance.line.patience(state) > 0 if count else bool(state.running)
        batch = [shortlist] if ahead and (shortlist := selection.shortlist(state)) else []
        cheap = self._seconds.get(state.name, 0) < CHEAP * (state.duration or 0) or not state.spent
        replaces = decisions.outdated(state) if cheap and not selection.applies(state) else []
        if not count and not replaces:
            return batch
        if wait := guidance.wait_for(state):
            asyncio.get_running_loop().call_later(wait, self._look_again, state.name)
            return batch
        self._in_flight.add(state.name)
        return [*batch, decisions.decide(state, count + len(replaces), replaces, guidance.fallback(state))]

    async def _plan(self, planner: int, batch: Sequence[Decision]) -> None:
        lab, began = self._engine.lab, time.monotonic()
        plans: Sequence[Plan | None]
        try:
            plans = await self._workers.plan(planner, [decision.request for decision in batch])
        except Exception as error:
            log.warning("a planner failed, and its work will be asked for again: %s", type(error).__name__)
            plans = [None] * len(batch)
            await asyncio.sleep(1)
        else:
            self._metrics.batch_size.observe(len(batch))
            self._metrics.planner_seconds.observe(time.monotonic() - began)
        for decision, answer in zip(batch, plans, strict=True):
            name = decision.request.campaign.name
            plan = answer if lab is self._engine.lab else None  # or it rests on events that a failed commit dropped
            self._seconds[name] = time.monotonic() - began
            if decision.shortlist:
                self._guidance.selection.offer(lab.campaigns[name], plan, partial(self._look_again, name))
            else:
                self._in_flight.remove(name)
                if plan is not None:
                    self._commit(decision, plan)
            self._look_again(name)

    def _commit(self, decision: Decision, plan: Plan) -> None:
        with contextlib.suppress(Unavailable):
            self._engine.stage(lambda lab, now: decisions.commit(lab, decision, plan, now, self._rng))
        if decision.fallback:
            self._metrics.llm_fallbacks.labels(decision.fallback.removeprefix("llm ")).inc()
