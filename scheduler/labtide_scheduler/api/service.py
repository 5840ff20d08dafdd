"""What the parts of the campaign service share."""

import random
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from msgspec.structs import replace

from labtide_campaign.experiments import Experiment
from labtide_campaign.views import CampaignView
from labtide_protos.convert import plain
from labtide_protos.v1 import campaign_pb2 as pb
from labtide_scheduler.core import views
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.engine import Command
from labtide_scheduler.scheduler import Scheduler

T = TypeVar("T")


class Service:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._engine = scheduler, scheduler.engine
        self._rng = random.Random()

    async def _view(self, look: Callable[[Lab], T]) -> T:
        """What is seen now, once it is committed."""
        seen = look(self._engine.lab)
        await self._engine.committed()
        return seen

    async def _on_campaign(self, name: str, command: Command) -> CampaignView:
        self._engine.stage(command)
        return await self._view(lambda lab: views.campaign_view(lab, lab.campaign(name), self._scheduler.live()))

    async def _on_experiment(self, id: str, command: Command) -> Experiment:
        self._engine.stage(command)
        return await self._view(lambda lab: replace(lab.experiment(id)))

    async def _listed(self, name: str, experiments: Iterable[Experiment]) -> dict[str, Any]:
        """As an `ExperimentList`."""
        campaign = self._engine.lab.campaign(name).campaign
        copies = await self._view(lambda _: list(map(replace, experiments)))
        return {"experiments": copies, "order": [*campaign.space.axes, *campaign.goals.names]}


def cells_of(rows: Iterable[pb.Row]) -> list[dict[str, Any]]:
    return [plain(row)["cells"] for row in rows]
