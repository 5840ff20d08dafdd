"""Runs the planners and the LLM worker as named actors on a Ray that is already connected."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import ray

from labtide_campaign.errors import InvalidInput, LabtideError, Unavailable
from labtide_campaign.views import Insight
from labtide_workers.actors import LlmWorker, Parcel, PlannerWorker
from labtide_workers.advice.queries import Completion, Endpoint, Prompt
from labtide_workers.planning.requests import Plan, Question, Request

_CPUS = 0.1
"""What a planner reserves: little, so that there is room for it on another node when its own is lost."""
_SPARE_GPUS = 0.1


class RayWorkers:
    def __init__(self, endpoint: Endpoint | None = None, device: str = "auto", planners: int | None = None) -> None:
        self.endpoint, self._device = endpoint, device
        resources = ray.cluster_resources()
        self._gpus = gpus = 0 if device == "cpu" else int(resources.get("GPU", 0))
        if device == "cuda" and not gpus:
            raise InvalidInput("--device cuda: Ray sees no GPU")
        self.planners = planners or gpus or max(1, min(4, int(resources.get("CPU", 1)) - 1))
        share = gpus and (1 - _SPARE_GPUS) / math.ceil(self.planners / gpus)
        self._planners = [self._planner(f"planner-{n}", share) for n in range(self.planners)]
        self._llm = _actor(LlmWorker, "llm-0", endpoint, num_cpus=0) if endpoint else None
        self._sent: defaultdict[int, dict[str, str]] = defaultdict(dict)
        """For each planner, the digest of each campaign as it was last sent."""
        try:
            self.devices: list[str] = ray.get([_alive(planner.device) for planner in self._planners], timeout=300)
            if self._llm:
                ray.get(_alive(self._llm.ready), timeout=300)
        except ray.exceptions.RayError as error:
            raise LabtideError(f"a worker couldn't start: {getattr(error, 'cause', None) or error}") from None

    async def ready(self, planner: int) -> None:
        if planner == len(self._planners):
            self._planners.append(self._planner("planner-spare", self._gpus and _SPARE_GPUS))
        await _alive(self._planners[planner].device)

    def restart(self, planner: int) -> None:
        ray.kill(self._planners[planner], no_restart=False)

    async def plan(self, planner: int, requests: Sequence[Request]) -> list[Plan]:
        return list(await self._ask(planner, requests, self._planners[planner].plan.remote))

    async def explain(self, request: Request, question: Question) -> Insight:
        try:
            await self.ready(spare := self.planners)
            method = self._planners[spare].explain
            answer: Insight | LabtideError = await self._ask(spare, [request], lambda p: method.remote(*p, question))
        except ray.exceptions.RayActorError:
            raise Unavailable("the planner died while it worked on this; ask again") from None
        if isinstance(answer, LabtideError):
            raise answer
        return answer

    async def complete(self, prompt: Prompt) -> Completion:
        assert self._llm
        completion: Completion = await self._llm.complete.remote(prompt)
        return completion

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        assert self._llm
        return list(await self._llm.embed.remote(texts))

    def _planner(self, name: str, gpus: float) -> Any:
        return _actor(PlannerWorker, name, self._device, num_cpus=_CPUS, num_gpus=gpus, scheduling_strategy="SPREAD")

    async def _ask(self, planner: int, requests: Sequence[Request], send: Callable[[list[Parcel]], Any]) -> Any:
        """A campaign can be large, so it travels once, and again only if the planner has lost it."""
        sent, answer = self._sent[planner], None
        while answer is None:
            parcels = [_parcel(request, sent) for request in requests]
            if (answer := await send(parcels)) is None:
                sent.clear()
        return answer


def _actor(kind: type, name: str, *arguments: object, **options: Any) -> Any:
    return ray.remote(kind).options(name=name, max_restarts=-1, **options).remote(name, *arguments)


def _alive(method: Any) -> Any:
    """A call that waits through its actor's restarts."""
    return method.options(max_task_retries=-1).remote()


def _parcel(request: Request, sent: dict[str, str]) -> Parcel:
    campaign = request.campaign
    known, sent[campaign.name] = sent.get(campaign.name) == campaign.digest, campaign.digest
    fields = {name: value for name, value in vars(request).items() if name != "campaign"}
    return Parcel(campaign.name, campaign.digest, None if known else campaign, fields)
