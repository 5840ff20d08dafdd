"""Calls of the campaign service from inside its process, under the rules that hold over gRPC."""

from typing import Any

from google.protobuf.message import Message

from labtide_campaign.errors import Denied
from labtide_scheduler.access import rules
from labtide_scheduler.api.campaigns import CampaignService
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.scheduler import Scheduler


class Calls:
    def __init__(self, scheduler: Scheduler) -> None:
        self._engine, self._service = scheduler.engine, CampaignService(scheduler)

    async def __call__(self, method: str, request: Message) -> Any:
        rules.check(rules.present_caller(), f"CampaignService/{method}", request, self._engine.lab)
        return await getattr(self._service, method)(request, None)


def may(caller: rules.Caller, lab: Lab, request: Message, method: str) -> bool:
    try:
        rules.check(caller, f"CampaignService/{method}", request, lab)
    except Denied:
        return False
    return True
