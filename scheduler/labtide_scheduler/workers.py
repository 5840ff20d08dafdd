"""What the scheduler needs from its workers."""

from collections.abc import Sequence
from typing import Protocol

from labtide_campaign.views import Insight
from labtide_workers.advice.queries import Completion, Endpoint, Prompt
from labtide_workers.planning.requests import Plan, Question, Request


class Workers(Protocol):
    planners: int
    """There is a spare beyond these, with this as its number. It starts when it is first needed."""
    endpoint: Endpoint | None

    async def ready(self, planner: int) -> None:
        """Returns once the planner is alive."""

    def restart(self, planner: int) -> None:
        """For one that doesn't answer."""

    async def plan(self, planner: int, requests: Sequence[Request]) -> list[Plan]: ...

    async def explain(self, request: Request, question: Question) -> Insight: ...

    async def complete(self, prompt: Prompt) -> Completion: ...

    async def embed(self, texts: Sequence[str]) -> list[list[float]]: ...
