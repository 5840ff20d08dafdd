"""The part of the campaign service that operators call."""

from typing import Any

from labtide_campaign.text import short
from labtide_campaign.views import InstrumentView
from labtide_protos.convert import plain
from labtide_protos.v1 import campaign_pb2 as pb
from labtide_protos.v1 import common_pb2
from labtide_scheduler.api.calls import answers, read_outcome
from labtide_scheduler.api.service import Service, cells_of
from labtide_scheduler.core import audit, operating, proposals, quality, views
from labtide_scheduler.core.events import Queued
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.engine import Command


class Operating(Service):
    @answers(pb.InstrumentView)
    async def Hold(self, request: pb.HoldRequest) -> Any:
        name, reason = request.instrument, short(request.reason)
        return await self._on_instrument(name, lambda lab, now: operating.hold(lab, name, reason, request.drain, now))

    @answers(pb.InstrumentView)
    async def Release(self, request: pb.InstrumentName) -> Any:
        name = request.instrument
        return await self._on_instrument(name, lambda lab, now: operating.release(lab, name, now))

    @answers(pb.InstrumentView)
    async def Reserve(self, request: pb.ReserveRequest) -> Any:
        name, until = request.instrument, request.until
        return await self._on_instrument(
            name, lambda lab, now: operating.reserve(lab, name, request.campaign, until, now)
        )

    @answers(pb.Experiment)
    async def Settle(self, request: common_pb2.Outcome) -> Any:
        outcome = read_outcome(request)
        return await self._on_experiment(request.experiment, lambda lab, now: operating.settle(lab, outcome, now))

    @answers(pb.Experiment)
    async def Retry(self, request: pb.CorrectRequest) -> Any:
        id, reason = request.experiment, short(request.reason)
        return await self._on_experiment(id, lambda lab, now: operating.retry(lab, id, reason, now))

    @answers(pb.ExperimentList)
    async def Approve(self, request: pb.Selection) -> Any:
        name, ids = request.campaign, request.ids
        self._engine.stage(lambda lab, now: proposals.approve(lab, name, ids, now))
        return await self._listed(name, proposals.with_plates(self._engine.lab, name, ids))

    @answers(pb.ExperimentList)
    async def Reject(self, request: pb.Selection) -> Any:
        name, ids, reason = request.campaign, request.ids, short(request.reason)
        self._engine.stage(lambda lab, now: proposals.reject(lab, name, ids, reason, now))
        return await self._listed(name, proposals.named(self._engine.lab, name, ids))

    @answers(pb.Experiment)
    async def Edit(self, request: pb.EditRequest) -> Any:
        id, changes = request.experiment, plain(request)["parameters"]
        return await self._on_experiment(id, lambda lab, now: proposals.edit(lab, id, changes, now))

    @answers(pb.ExperimentList)
    async def Queue(self, request: pb.QueueRequest) -> Any:
        name, rows, queued = request.campaign, cells_of(request.rows), list[Queued]()

        def command(lab: Lab, now: float) -> list[Queued]:
            queued.extend(proposals.queue(lab, name, rows, request.repeat, now, self._rng))
            return queued

        self._engine.stage(command)
        return await self._listed(name, [self._engine.lab.experiments[e.id] for e in queued[0].experiments])

    @answers(pb.CampaignView)
    async def Accept(self, request: pb.Selection) -> Any:
        name = request.campaign
        return await self._on_campaign(name, lambda lab, now: quality.accept(lab, name, request.ids, now))

    @answers(pb.ActionList)
    async def History(self, request: pb.HistoryRequest) -> Any:
        about, last = audit.subjects(self._engine.lab, request.about), request.last or 100
        return {"actions": await self._engine.recorded(lambda events: audit.history(events, about, last))}

    async def _on_instrument(self, name: str, command: Command) -> InstrumentView:
        self._engine.stage(command)
        return await self._view(lambda lab: views.instrument_view(lab, lab.instrument(name), self._scheduler.live()))
