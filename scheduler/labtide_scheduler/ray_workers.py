"""Runs the planners and the LLM worker as named actors on a Ray that is already connected."""

import weakref
from collections.abc import Sequence
from typing import Any

import ray

from labtide_campaign.errors import InvalidInput, LabtideError
from labtide_campaign.experiments import Conditions
from labtide_campaign.space import Space
from labtide_campaign.views import Insight
from labtide_workers.actors import LlmWorker, Parcel, PlannerWorker
from labtide_workers.advice.queries import Completion, Endpoint, Prompt
from labtide_workers.planning.requests import Plan, Request


class RayWorkers:
    def __init__(self, endpoint: Endpoint | None = None, device: str = "auto", planners: int | None = None) -> None:
        self.endpoint = endpoint
        resources = ray.cluster_resources()
        gpus = 0 if device == "cpu" else int(resources.get("GPU", 0))
        if device == "cuda" and not gpus:
            raise InvalidInput("--device cuda: Ray sees no GPU")
        self.planners = planners or gpus or max(1, min(4, int(resources.get("CPU", 1)) - 1))

        def actor(kind: type, name: str, *arguments: object, **options: Any) -> Any:
            return ray.remote(kind).options(name=name, max_restarts=-1, **options).remote(name, *arguments)

        shares = {"num_cpus": min(1, resources.get("CPU", 1) / (self.planners + 1))}
        shares["num_gpus"] = gpus and 1 / -(-self.planners // gpus)
        self._planners = [actor(PlannerWorker, f"planner-{n}", device, **shares) for n in range(self.planners)]
        self._llm = actor(LlmWorker, "llm-0", endpoint, num_cpus=0) if endpoint else None
        self._stored: weakref.WeakKeyDictionary[Space, Any] = weakref.WeakKeyDictionary()
        try:
            self.devices: list[str] = ray.get([planner.device.remote() for planner in self._planners], timeout=300)
            if self._llm:
                ray.get(self._llm.ready.remote(), timeout=300)
        except ray.exceptions.RayError as error:
            raise LabtideError(f"a worker couldn't start: {getattr(error, 'cause', None) or error}") from None

    async def plan(self, planner: int, requests: Sequence[Request]) -> list[Plan]:
        return list(await self._planners[planner].plan.remote([self._parcel(request) for request in requests]))

    async def explain(self, request: Request, conditions: Sequence[Conditions] | None) -> Insight:
        answer: Insight | LabtideError = await self._planners[-1].explain.remote(self._parcel(request), conditions)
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

    def _parcel(self, request: Request) -> Parcel:
        campaign = request.campaign
        if campaign.space not in self._stored:
            self._stored[campaign.space] = ray.put(campaign)
        fields = {name: value for name, value in vars(request).items() if name != "campaign"}
        return Parcel(campaign.digest, self._stored[campaign.space], fields)
