"""Reasoning BO's selection: the planner makes a shortlist while experiments run, and the LLM picks from it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from labtide_campaign.experiments import Origin
from labtide_campaign.views import Status
from labtide_scheduler.core import decisions, insights
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.decisions import Decision
from labtide_scheduler.core.stopping import stop_reason
from labtide_scheduler.guidance.library import Library
from labtide_scheduler.guidance.line import Line
from labtide_scheduler.guidance.tasks import Tasks
from labtide_workers.advice import prompts
from labtide_workers.advice.replies import read_selection
from labtide_workers.planning.requests import OPENING, Plan


@dataclass
class _Round:
    """One shortlist. It lives in memory alone: after a restart, a new one is made."""

    decision: Decision
    needed: int
    busy: bool = True
    plan: Plan = field(default_factory=Plan)
    chosen: list[int] = field(default_factory=list)
    """Positions in the plan that haven't been proposed yet."""
    failure: str = ""


class SelectionDesk:
    def __init__(self, line: Line, library: Library) -> None:
        self._line, self._library = line, library
        self._rounds: dict[str, _Round] = {}
        self.queries = Tasks()

    def applies(self, state: CampaignState) -> bool:
        opened = len(state.evidence) >= OPENING or state.campaign.related is not None
        return state.campaign.llm.strategy == "reasoning" and self._line.serves(state) and opened

    def busy(self, state: CampaignState) -> bool:
        return state.name in self._rounds and self._rounds[state.name].busy

    def shortlist(self, state: CampaignState) -> Decision | None:
        """The request for a shortlist, if one is due: five candidates for every three needed, and at least three."""
        campaign, last, now = state.campaign, self._rounds.get(state.name), time.time()
        if (
            not self.applies(state)
            or self._line.broken
            or state.status is not Status.RUNNING
            or stop_reason(state, now)
        ):
            return None
        if last and (last.busy or last.chosen or last.decision.request.decision == state.decisions):
            return None
        experiments = min(campaign.plate_size or campaign.in_flight, state.budget_left - len(state.proposed))
        if state.exhausted or (needed := math.ceil(experiments / campaign.replicates)) <= 0:
            return None
        decision = replace(
            decisions.decide(state, max(3, math.ceil(5 * needed / 3)) * campaign.replicates), shortlist=True
        )
        self._rounds[state.name] = _Round(decision, needed, failure=last.failure if last else "")
        return decision

    def offer(self, state: CampaignState, plan: Plan | None, done: Callable[[], None]) -> None:
        """Put the planner's shortlist to the LLM. None if the planner failed."""
        if plan is None or not plan.conditions:
            self._rounds[state.name].busy = False
        else:
            self.queries.start(state.name, self._select(state, self._rounds[state.name], plan, done))

    def take(self, state: CampaignState, count: int) -> tuple[Decision, Plan] | None:
        """The LLM's next picks, ready to be committed, if it has made any."""
        if (current := self._rounds.get(state.name)) is None:
            return None
        if current.decision.request.campaign is not state.campaign:
            current.chosen = []
        taken = math.ceil(count / state.campaign.replicates)
        picks, current.chosen, shortlist = current.chosen[:taken], current.chosen[taken:], current.plan
        if not picks:
            return None
        decision = decisions.decide(state, len(picks) * state.campaign.replicates)
        plan = replace(
            shortlist,
            conditions=[shortlist.conditions[n] for n in picks],
            origins=[Origin.SELECTED] * len(picks),
            backing=[shortlist.backing[n] for n in picks],
        )
        return replace(decision, advisers=tuple(dict.fromkeys([*current.decision.advisers, self._line.model()]))), plan

    def fallback(self, state: CampaignState) -> str:
        """Why the planner's own top candidates run, if the LLM should have selected."""
        if not self.applies(state):
            return ""
        failure = self._rounds[state.name].failure if state.name in self._rounds else ""
        return f"llm selection {self._line.last_failure if self._line.broken else failure or 'late'}"

    async def _select(self, state: CampaignState, current: _Round, plan: Plan, done: Callable[[], None]) -> None:
        try:
            size, count = len(plan.conditions), min(current.needed, len(plan.conditions))
            briefing = replace(insights.briefing(state), knowledge=await self._library.recall(state))
            prompt = prompts.selection(briefing, plan.conditions, count)
            answer = await self._line.ask(state, prompt, lambda text: read_selection(text, size, count))
            current.plan, current.chosen, current.failure = plan, answer.value or [], answer.failure
        finally:
            current.busy = False
            done()
