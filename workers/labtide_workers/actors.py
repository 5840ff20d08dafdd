"""The workers as Ray actors. They hold nothing that matters: any can die, and any request can be repeated."""

import logging
import math
import time
from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray

from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput, LabtideError
from labtide_campaign.views import Insight
from labtide_workers.advice.queries import Completion, Endpoint, Prompt
from labtide_workers.planning.requests import Plan, Question, Request

log = logging.getLogger("labtide_workers")

_KEPT = 4096
_LOG_EVERY = 10.0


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
        self._unlogged, self._logged_at = Counter[str](), -math.inf
        _start_log(f"{name} is ready on {self._device}")

    def __repr__(self) -> str:
        """Ray's dashboard and logs show this."""
        return self._name

    def device(self) -> str:
        if self._asked_for == "cuda" and self._device != "cuda":
            raise InvalidInput("--device cuda: this installation of PyTorch can't use the GPU")
        return self._device

    def plan(self, parcels: Sequence[Parcel]) -> list[Plan] | None:
        """None if it no longer has one of the campaigns."""
        if (requests := self._unpack(parcels)) is None:
            return None
        began, plans = time.monotonic(), self._plan(requests, self._device)
        self._unlogged.update(parcel.name for parcel in parcels)
        if began - self._logged_at > _LOG_EVERY:
            count, names, seconds = self._unlogged.total(), list(self._unlogged)[:5], time.monotonic() - began
            log.info("made %d plans, for campaigns such as %s; the last batch took %.3f s", count, names, seconds)
            self._unlogged, self._logged_at = Counter(), began
        return plans

    def explain(self, parcel: Parcel, question: Question) -> Insight | LabtideError | None:
        try:
            return (
                None if (asked := self._unpack([parcel])) is None else self._explain(asked[0], question, self._device)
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
        _start_log(f"{name} is ready to ask {endpoint.model}")

    def __repr__(self) -> str:
        return self._name

    async def ready(self) -> None:
        """Returns once the worker has started."""

    async def complete(self, prompt: Prompt) -> Completion:
        began, completion = time.monotonic(), await self._chat.complete(prompt)
        log.info("%s: %s after %.1f s", prompt.purpose, completion.failure or "answered", time.monotonic() - began)
        return completion

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return await self._chat.embed(texts)


def _start_log(first_line: str) -> None:
    """Ray keeps an actor's standard error, and its dashboard shows that."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    log.info("%s", first_line)
