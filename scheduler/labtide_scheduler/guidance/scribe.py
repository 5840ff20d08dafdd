"""The LLM's writing, which no decision waits for: the overview, notes and their verification, and the conclusion."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from labtide_campaign.notes import Note, Standing
from labtide_campaign.text import printable
from labtide_campaign.views import Status
from labtide_scheduler.core import insights, knowledge
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.events import NoteJudged, Written
from labtide_scheduler.guidance.library import Library
from labtide_scheduler.guidance.line import Answer, Line
from labtide_scheduler.guidance.tasks import Tasks
from labtide_workers.advice import prompts
from labtide_workers.advice.queries import Failure, Purpose
from labtide_workers.advice.replies import find_object
from labtide_workers.knowledge.notes import read_notes
from labtide_workers.knowledge.verifier import quoted_in

NOTES_EVERY = 10
"""Results between one taking of notes and the next."""
RETRY, _RETRIES_END = 60.0, 7 * 86_400
"""Seconds from a campaign's end: a conclusion is first asked for again, and it is given up."""
_PASSING = (Failure.TIMEOUT, Failure.UNREACHABLE, Failure.RATE_LIMITED)


class Scribe:
    def __init__(self, line: Line, library: Library, concurrency: int) -> None:
        self._line, self._library = line, library
        self._turns = asyncio.Semaphore(max(1, concurrency // 2))  # the rest of the endpoint stays free for advice
        self.tasks, self._retries = Tasks(), Tasks()

    def notice(self, touched: Sequence[CampaignState]) -> None:
        for state in touched:
            if state.name not in self.tasks and self._due(state):
                self.tasks.start(state.name, self._work(state))
            elif state.name not in self._retries and time.time() < (when := _retry_at(state)) < math.inf:
                self._retries.start(state.name, self._notice_at(when, state))

    async def close(self) -> None:
        await self._retries.close()
        await self.tasks.close()

    async def _notice_at(self, when: float, state: CampaignState) -> None:
        await asyncio.sleep(when - time.time())
        del self._retries[state.name]
        self.notice([state])

    def _due(self, state: CampaignState) -> Purpose | None:
        """Only for campaigns that have asked the LLM for advice, so naming a model doesn't send it old ones."""
        dialogue, options, results = state.dialogue, state.campaign.llm, len(state.evidence)
        if not self._line.serves(state) or dialogue.last_query is None or state.status is Status.CANCELLED:
            return None
        finished = state.status is Status.FINISHED
        if options.strategy == "reasoning" and Purpose.OVERVIEW not in dialogue.written:
            return Purpose.OVERVIEW
        if finished and (dialogue.written_at(Purpose.CONCLUSION) != results or _retry_at(state) <= time.time()):
            return Purpose.CONCLUSION
        noted = dialogue.written_at(Purpose.NOTES)
        if (
            options.notes
            and dialogue.last_advice
            and (noted is None or results - noted >= (1 if finished else NOTES_EVERY))
        ):
            return Purpose.NOTES
        return None

    async def _work(self, state: CampaignState) -> None:
        chores: dict[Purpose, Callable[[CampaignState], Awaitable[Answer[str]]]]
        chores = {Purpose.OVERVIEW: self._overview, Purpose.CONCLUSION: self._conclusion, Purpose.NOTES: self._notes}
        engine = self._line.engine
        while (part := self._due(state)) and engine.lab.campaigns.get(state.name) is state and not engine.failure:
            async with self._turns:
                results = len(state.evidence)
                answer = await chores[part](state) if self._line.may_try() else Answer(failure=self._line.last_failure)
            failure = ": ".join(filter(None, (answer.failure, answer.detail)))
            written = Written(
                at=time.time(),
                campaign=state.name,
                part=part,
                results=results,
                text=answer.value or "",
                failure=failure,
            )
            self._line.record(state, [written])
        del self.tasks[state.name]

    async def _overview(self, state: CampaignState) -> Answer[str]:
        return await self._line.ask(state, prompts.overview(prompts.Briefing(state.campaign)), _prose)

    async def _conclusion(self, state: CampaignState) -> Answer[str]:
        return await self._line.ask(state, prompts.conclusion(insights.briefing(state), state.reason), _prose)

    async def _notes(self, state: CampaignState) -> Answer[str]:
        briefing, model, last = insights.briefing(state), self._line.model(Purpose.NOTES), state.dialogue.last_advice
        briefing = replace(briefing, reasoning=f"{briefing.reasoning} {last.thinking if last else ''}".strip())
        answer = await self._line.ask(
            state, prompts.notes(briefing), lambda text: read_notes(text, briefing.campaign, model)
        )
        new = knowledge.add(self._line.engine.lab, answer.value or [], time.time(), state.name)
        self._line.record(state, new)
        for event in new:
            for note in event.notes:
                await self._check_against_documents(state, note)
        return Answer(failure=answer.failure, detail=answer.detail)

    async def _check_against_documents(self, state: CampaignState, note: Note) -> None:
        """The model points to a sentence, and it counts only if a document really has it."""
        documents = [
            found for found in await self._library.search(note.text, 8, 60) if found.standing is Standing.GIVEN
        ][:3]
        if not documents or self._standing(note) is not Standing.UNVERIFIED:
            return
        prompt = prompts.verification(state.campaign, note.text, texts := [document.text for document in documents])
        verdict = (await self._line.ask(state, prompt, lambda text: find_object(text, "supported"))).value or {}
        quote = printable(verdict.get("quote"), 500)
        position = quoted_in(quote, texts) if verdict.get("supported") is True else None
        if position is not None and self._standing(note) is Standing.UNVERIFIED:
            source = documents[position]
            evidence = f'{source.source}: "{quote}"'
            self._line.record(
                state,
                [
                    NoteJudged(
                        at=time.time(), note=note.id, standing=Standing.VERIFIED, evidence=evidence, passage=source.id
                    )
                ],
            )

    def _standing(self, note: Note) -> Standing | None:
        current = self._line.engine.lab.notes.get(note.id)
        return current.standing if current else None


def _retry_at(state: CampaignState) -> float:
    """If the endpoint was away when the conclusion was due. Each wait is about twice the last."""
    written = state.dialogue.written.get(Purpose.CONCLUSION)
    if state.status is not Status.FINISHED or not written or not written.failure.startswith(_PASSING):
        return math.inf
    waited = written.at - state.status_at
    return written.at + max(RETRY, waited) if waited < _RETRIES_END else math.inf


def _prose(text: str) -> str:
    return "\n".join(printable(line) for line in text[:8000].splitlines())
