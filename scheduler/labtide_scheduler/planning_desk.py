"""Sends the campaigns that need a plan to the planners, in batches, and commits the answers.

The first planner takes only quick campaigns, and the spare the slow ones. The others take whatever waits.
While the first is held up or dead, the spare stands in for it.
"""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Iterator, Sequence
from functools import partial

from labtide_campaign.errors import Unavailable
from labtide_scheduler.core import decisions
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.decisions import Decision
from labtide_scheduler.core.recovery import set_aside
from labtide_scheduler.engine import Engine
from labtide_scheduler.guidance.desks import Guidance
from labtide_scheduler.guidance.line import CHEAP
from labtide_scheduler.metrics import Metrics
from labtide_scheduler.triage import DEADLY, Lane, Triage
from labtide_scheduler.workers import Workers
from labtide_workers.planning.requests import Plan

log = logging.getLogger("labtide")

HELD_UP = 2.0
"""Seconds on one batch after which the first planner counts as held up."""
PATIENCE = {False: 120.0, True: 1800.0}
"""Seconds after which a planner is restarted, by whether its batch is known to be slow."""


class PlanningDesk:
    def __init__(self, engine: Engine, workers: Workers, guidance: Guidance, metrics: Metrics) -> None:
        self._engine, self._workers, self._guidance, self._metrics = engine, workers, guidance, metrics
        self._due = Triage()
        """Campaigns that have changed since they were last looked at."""
        self._in_flight: set[str] = set()
        self._first_is_held_up = False
        self._wake = asyncio.Event()
        self._rng = random.Random()

    async def run(self) -> None:
        self._engine.listeners.append(self._changed)
        try:
            self._changed(list(self._engine.lab.campaigns.values()))
            async with asyncio.TaskGroup() as group:
                for planner in range(self._workers.planners + 1):
                    group.create_task(self._feed(planner))
        finally:
            self._engine.listeners.remove(self._changed)

    def _changed(self, touched: Sequence[CampaignState]) -> None:
        for state in touched:
            self._look_again(state.name)

    def _look_again(self, name: str) -> None:
        """One that is with a planner is looked at when it comes back."""
        if name not in self._in_flight and name in self._engine.lab.campaigns:
            self._due.add(self._engine.lab.campaigns[name])
            self._wake.set()

    async def _feed(self, planner: int) -> None:
        alive = planner < self._workers.planners
        while True:
            if (lane := self._lane_for(planner)) is None:
                self._wake.clear()
                await self._wake.wait()
            elif not alive:
                with self._watching(planner):
                    alive = await self._revived(planner)
            elif batch := self._collect(lane):
                with self._watching(planner):
                    alive = await self._plan(planner, batch, PATIENCE[lane.slow])

    def _lane_for(self, planner: int) -> Lane | None:
        quick, slow = self._due.next_lane(slow=False), self._due.next_lane(slow=True)
        if planner == self._workers.planners:
            return (quick if self._first_is_held_up else None) or slow
        return quick if planner == 0 else quick or slow

    @contextlib.contextmanager
    def _watching(self, planner: int) -> Iterator[None]:
        def held_up() -> None:
            self._first_is_held_up = True
            self._wake.set()

        if planner > 0:
            yield
            return
        alarm = asyncio.get_running_loop().call_later(HELD_UP, held_up)
        try:
            yield
        finally:
            alarm.cancel()
            self._first_is_held_up = False

    async def _revived(self, planner: int) -> bool:
        try:
            await self._workers.ready(planner)
        except Exception as error:
            log.error("planner %d can't start: %s", planner, getattr(error, "cause", None) or error)
            await asyncio.sleep(2 * HELD_UP)
            return False
        return True

    def _collect(self, lane: Lane) -> list[Decision]:
        batch: list[Decision] = []
        for name in self._due.drain(lane, batch):
            if name in self._engine.lab.campaigns and not self._engine.failure:
                with self._contained(name):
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
        cheap = self._due.seconds.get(state.name, 0) < CHEAP * (state.duration or 0) or not state.spent
        replaces = decisions.outdated(state) if cheap and not selection.applies(state) else []
        if not count and not replaces:
            return batch
        if wait := guidance.wait_for(state):
            asyncio.get_running_loop().call_later(wait, self._look_again, state.name)
            return batch
        batch.append(decisions.decide(state, count + len(replaces), replaces, guidance.fallback(state)))
        self._in_flight.add(state.name)
        return batch

    async def _plan(self, planner: int, batch: Sequence[Decision], patience: float) -> bool:
        """Returns whether the planner answered."""
        lab, began = self._engine.lab, time.monotonic()
        names = [decision.request.campaign.name for decision in batch]
        plans: Sequence[Plan | None] = [None] * len(batch)
        try:
            async with asyncio.timeout(patience):
                plans = await self._workers.plan(planner, [decision.request for decision in batch])
        except Exception as error:
            if isinstance(error, TimeoutError):
                self._workers.restart(planner)
                self._due.seconds |= dict.fromkeys(names, patience / len(batch))
            self._blame(set(names), type(error).__name__)
        else:
            self._metrics.decisions.labels(planner if planner < self._workers.planners else "spare").inc(len(batch))
            self._metrics.batch_size.observe(len(batch))
            self._metrics.planner_seconds.observe(time.monotonic() - began)
            self._due.answered(names, time.monotonic() - began)
        for name, decision, answer in zip(names, batch, plans, strict=True):
            plan = answer if lab is self._engine.lab else None  # or it rests on events that a failed commit dropped
            with self._contained(name):
                if decision.shortlist:
                    self._guidance.selection.offer(lab.campaigns[name], plan, partial(self._look_again, name))
                else:
                    self._in_flight.remove(name)
                    if plan is not None:
                        self._commit(decision, plan)
            self._look_again(name)
        return plans[0] is not None

    def _commit(self, decision: Decision, plan: Plan) -> None:
        self._engine.stage(lambda lab, now: decisions.commit(lab, decision, plan, now, self._rng))
        self._metrics.llm_decisions.inc(
            self._guidance.line.serves(self._engine.lab.campaigns[decision.request.campaign.name])
        )
        if decision.fallback:
            self._metrics.llm_fallbacks.labels(decision.fallback.split()[-1]).inc()

    def _blame(self, names: set[str], cause: str) -> None:
        log.warning("a planner failed, and its work will be asked for again: %s", cause)
        self._metrics.planner_failures.inc()
        self._due.failures.update(names)
        for name in names:
            if self._due.failures[name] >= DEADLY:
                self._set_aside(name, f"the planner died or hung on it {DEADLY} times in a row ({cause})")

    @contextlib.contextmanager
    def _contained(self, name: str) -> Iterator[None]:
        """What goes wrong with one campaign stops no other."""
        try:
            yield
        except Unavailable:  # every campaign is looked at again once the journal is back
            pass
        except Exception as error:
            log.exception("%s couldn't be planned", name, extra={"campaign": name})
            self._set_aside(name, f"{type(error).__name__}: {error}"[:300])

    def _set_aside(self, name: str, cause: str) -> None:
        del self._due.failures[name]
        if name in self._engine.lab.campaigns:
            with contextlib.suppress(Unavailable):
                self._engine.stage(lambda lab, now: set_aside(lab, name, f"set aside: {cause}", now))
