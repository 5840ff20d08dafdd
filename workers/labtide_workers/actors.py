"""The workers as Ray actors. They hold nothing that matters: any can die, and any request can be repeated."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray

from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput, LabtideError
from labtide_campaign.experiments import Conditions
from labtide_campaign.views import Insight
from labtide_workers.advice.queries import Completion, Endpoint, Prompt
from labtide_workers.planning.requests import Plan, Request

_KEPT = 4096


@dataclass(frozen=True)
class Parcel:
    """A request, without its campaign if the worker has been sent that before."""

    name: str
    digest: str
    campaign: Campaign | None
    fields: dict[str, Any]


class PlannerWorker:
    def __init__(self, name: str, device: str) -> None:
        import torch  # here, so that the scheduler can import this module without torch

        from labtide_workers.planning import insight, planner

        self._name, self._plan, self._explain = name, planner.plan, insight.explain
        self._campaigns: OrderedDict[str, Campaign] = OrderedDict()
        torch.set_num_threads(1)
        self._asked_for = device
        self._device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"

    def __repr__(self) -> str:
        """Ray's dashboard and logs show this."""
        return self._name

    def device(self) -> str:
        if self._asked_for == "cuda" and self._device != "cuda":
            raise InvalidInput("--device cuda: this installation of PyTorch can't use the GPU")
        return self._device

    def plan(self, parcels: Sequence[Parcel]) -> list[Plan] | None:
        """None if it no longer has one of the campaigns."""
        return None if (requests := self._unpack(parcels)) is None else self._plan(requests, self._device)

    def explain(self, parcel: Parcel, conditions: Sequence[Conditions] | None) -> Insight | LabtideError | None:
        try:
            return (
                None if (asked := self._unpack([parcel])) is None else self._explain(asked[0], conditions, self._device)
            )
        except LabtideError as error:
            return error

    def _unpack(self, parcels: Sequence[Parcel]) -> list[Request] | None:
        requests = []
        for parcel in parcels:
            campaign = self._campaigns.pop(parcel.name, None)
            if campaign is None or campaign.digest != parcel.digest:
                campaign = parcel.campaign
            if campaign is None:
                return None
            self._campaigns[parcel.name] = campaign
            requests.append(Request(campaign, **parcel.fields))
        while len(self._campaigns) > _KEPT:
            self._campaigns.popitem(last=False)
        return requests


class LlmWorker:
    def __init__(self, name: str, endpoint: Endpoint) -> None:
        from labtide_workers.advice.chat import Chat

        self._name, self._chat = name, Chat(endpoint)

    def __repr__(self) -> str:
        return self._name

    async def ready(self) -> None:
        """Returns once the worker has started."""

    async def complete(self, prompt: Prompt) -> Completion:
        return await self._chat.complete(prompt)

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return await self._chat.embed(texts)
