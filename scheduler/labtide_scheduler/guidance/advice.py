"""Asks the LLM for advice: before the first experiment, and after new results."""

import time
from dataclasses import replace

from labtide_campaign.views import Status
from labtide_scheduler.core import insights
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.events import Consulted
from labtide_scheduler.core.stopping import stop_reason
from labtide_scheduler.guidance.library import Library
from labtide_scheduler.guidance.line import Line
from labtide_scheduler.guidance.tasks import Tasks
from labtide_workers.advice import prompts
from labtide_workers.advice.replies import read_advice


class AdviceDesk:
    def __init__(self, line: Line, library: Library) -> None:
        self._line, self._library = line, library
        self.queries = Tasks()

    def notice(self, state: CampaignState) -> None:
        """Start a query if there are new results. Those that come while one is in flight go into the next."""
        last = state.dialogue.last_query
        if (last and last.results == len(state.evidence)) or not self._line.serves(state) or state.name in self.queries:
            return
        if state.status is Status.RUNNING and not stop_reason(state, time.time()) and self._line.may_try():
            self.queries.start(state.name, self._ask(state))

    def fallback(self, state: CampaignState) -> str:
        """Why a decision made now goes without the LLM's advice, if it does and shouldn't."""
        if not self._line.serves(state) or state.has_model_advice:
            return ""
        last = state.dialogue.last_query
        return f"llm {self._line.last_failure if self._line.broken else (last and last.failure) or 'late'}"

    async def _ask(self, state: CampaignState) -> None:
        briefing = insights.briefing(state)
        briefing = replace(briefing, knowledge=await self._library.recall(state))
        answer = await self._line.ask(
            state, prompts.advice(briefing), lambda text: read_advice(text, briefing.campaign)
        )
        event = Consulted(
            at=time.time(),
            campaign=state.name,
            adviser=self._line.model(),
            results=briefing.total,
            failure=answer.failure,
            detail=answer.detail,
        )
        del self.queries[state.name]
        self._line.record(
            state, [event if answer.value is None else insights.weighed(state, event, answer.value, answer.thinking)]
        )
