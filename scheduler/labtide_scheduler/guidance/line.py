"""The one way to the LLM: it keeps each campaign's tokens, breaks the circuit, and journals every exchange."""

import asyncio
import contextlib
import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from labtide_campaign.errors import InvalidInput, Unavailable
from labtide_campaign.notes import Exchange
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.events import Event, Exchanged
from labtide_scheduler.engine import Engine
from labtide_scheduler.workers import Workers
from labtide_workers.advice.budget import count_tokens
from labtide_workers.advice.queries import Completion, Failure, Prompt, Purpose

T = TypeVar("T")

CHEAP = 0.02
"""A delay of this share of an experiment's duration is worth a better decision."""
FAILURES_TO_BREAK = 3
COOL_DOWN = 30.0
_GRACE = 5.0
"""Beyond a query's deadline, for a worker that has died or hangs."""


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T | None = None
    thinking: str = ""
    failure: str = ""
    detail: str = ""


class Line:
    def __init__(self, engine: Engine, workers: Workers) -> None:
        self.engine, self._workers = engine, workers
        self._latencies: deque[float] = deque(maxlen=9)
        self._failures = 0
        """In a row, of the endpoint itself."""
        self._retry_at = 0.0
        self.last_failure = Failure.UNREACHABLE

    def model(self, purpose: Purpose = Purpose.ADVICE) -> str:
        return self._workers.endpoint.model_for(purpose) if self._workers.endpoint else ""

    def serves(self, state: CampaignState) -> bool:
        return self._workers.endpoint is not None and state.campaign.llm.strategy != "none"

    @property
    def broken(self) -> bool:
        return self._failures >= FAILURES_TO_BREAK

    def may_try(self) -> bool:
        """While the circuit is broken, one query after each cool-down finds out whether the endpoint is back."""
        if self.broken:
            if time.monotonic() < self._retry_at:
                return False
            self._retry_at = time.monotonic() + COOL_DOWN
        return True

    def patience(self, state: CampaignState) -> float:
        """The longest that a decision of this campaign waits for the LLM."""
        options = state.campaign.llm
        if self.broken:
            return 0
        if options.wait is not None:
            return options.wait
        if not state.decisions:
            return options.timeout + _GRACE
        affordable = CHEAP * (state.duration or 0)
        return affordable if self._latencies and statistics.median(self._latencies) <= affordable else 0

    async def ask(self, state: CampaignState, prompt: Prompt | None, read: Callable[[str], T]) -> Answer[T]:
        """`read` turns the reply into a value, or raises InvalidInput."""
        options = state.campaign.llm
        if not self.serves(state):  # the campaign was changed meanwhile
            return Answer(failure=Failure.REFUSED, detail="the campaign no longer uses an LLM")
        if prompt is None:
            return Answer(
                failure=Failure.OVER_BUDGET,
                detail=f"the prompt needs over {options.prompt_tokens} tokens; raise llm.prompt_tokens",
            )
        if (
            state.dialogue.tokens + sum(count_tokens(message["content"]) for message in prompt.messages)
            > options.tokens
        ):
            return Answer(failure=Failure.OVER_BUDGET, detail=f"the campaign's {options.tokens} tokens are spent")
        began = time.monotonic()
        try:
            async with asyncio.timeout(prompt.timeout + _GRACE):
                completion = await self._workers.complete(prompt)
        except Exception as error:
            completion = Completion(
                failure=Failure.UNREACHABLE, detail=f"the LLM worker failed ({type(error).__name__})"
            )
        seconds = time.monotonic() - began
        if prompt.purpose in (Purpose.ADVICE, Purpose.SELECTION):
            self._learn(completion.failure, seconds)
        answer = _read(completion, read)
        exchange = Exchange(
            purpose=prompt.purpose,
            model=self.model(prompt.purpose),
            prompt=list(prompt.messages),
            reply=completion.text,
            thinking=completion.thinking,
            failure=answer.failure,
            detail=answer.detail,
            tokens=completion.tokens,
            seconds=seconds,
        )
        self.record(state, [Exchanged(at=time.time(), campaign=state.name, exchange=exchange)])
        return answer

    def record(self, state: CampaignState, events: Sequence[Event]) -> None:
        """Dropped if the journal is away, or has since lost the state that they are about."""
        with contextlib.suppress(Unavailable):
            self.engine.stage(lambda lab, _: events if lab.campaigns.get(state.name) is state else [])

    def _learn(self, failure: Failure | None, seconds: float) -> None:
        if failure in (None, Failure.TIMEOUT):
            self._latencies.append(seconds)
        if failure is None or failure is Failure.INVALID_REPLY:
            self._failures = 0
        else:
            self._failures, self.last_failure = self._failures + 1, failure
            self._retry_at = time.monotonic() + COOL_DOWN


def _read(completion: Completion, read: Callable[[str], T]) -> Answer[T]:
    if completion.failure:
        return Answer(failure=completion.failure, detail=completion.detail)
    try:
        return Answer(read(completion.text), completion.thinking)
    except InvalidInput as error:
        return Answer(failure=Failure.INVALID_REPLY, detail=str(error))
