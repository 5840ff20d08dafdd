"""The part of the campaign service through which results come and go: imports, worksheets, corrections and files."""

import asyncio
import time
from typing import Any

from labtide_campaign.errors import Unavailable
from labtide_campaign.text import short
from labtide_protos.v1 import campaign_pb2 as pb
from labtide_scheduler.api.calls import answers
from labtide_scheduler.api.service import Service, cells_of
from labtide_scheduler.core import decisions, imports, records, worksheets
from labtide_scheduler.core.events import Event
from labtide_scheduler.core.lab import Lab
from labtide_workers.planning.requests import Plan, Request

_PLANNING = 90.0
"""The most seconds for which a worksheet waits for its experiments to be planned."""


class Results(Service):
    @answers(pb.ExperimentList)
    async def ListExperiments(self, request: pb.CampaignName) -> Any:
        return await self._listed(request.campaign, self._engine.lab.campaign(request.campaign).experiments.values())

    @answers(pb.ImportResponse)
    async def Import(self, request: pb.ImportRequest) -> Any:
        campaign = self._engine.lab.campaign(request.campaign).campaign
        rows = await asyncio.to_thread(lambda: imports.read(campaign, cells_of(request.rows)))
        lab = self._engine.lab
        if lab.campaign(request.campaign).campaign is not campaign:
            raise Unavailable(f"{campaign.name} was changed during the import; nothing was imported, so try again")
        events, verdicts = imports.record(lab, campaign, rows, time.time(), self._rng, request.dry_run)
        await self._engine.execute(lambda *_: events)
        return {"verdicts": verdicts}

    @answers(pb.ExperimentList)
    async def Worksheet(self, request: pb.CampaignName) -> Any:
        name, deadline = request.campaign, time.monotonic() + _PLANNING
        while decisions.wanted(worksheets.by_hand(self._engine.lab, name), time.time()) and time.monotonic() < deadline:
            await (asyncio.sleep(0.01) if self._scheduler.workers else self._plan_here(name))
        while events := worksheets.hand_out(self._engine.lab, name, time.time(), self._rng):
            self._engine.stage(lambda *_: events)
            await asyncio.sleep(0)
        return await self._listed(name, worksheets.outstanding(self._engine.lab, name))

    @answers(pb.ImportResponse)
    async def HandIn(self, request: pb.ImportRequest) -> Any:
        worksheets.check_length(len(request.rows))
        events, verdicts = worksheets.hand_in(
            self._engine.lab, request.campaign, cells_of(request.rows), request.dry_run, time.time()
        )
        await self._engine.execute(lambda *_: events)
        return {"verdicts": verdicts}

    @answers(pb.Experiment)
    async def Correct(self, request: pb.CorrectRequest) -> Any:
        id, results, reason = request.experiment, dict(request.results), short(request.reason)
        return await self._on_experiment(id, lambda lab, now: records.correct(lab, id, results, reason, now))

    @answers(pb.Experiment)
    async def Retract(self, request: pb.CorrectRequest) -> Any:
        id, reason = request.experiment, short(request.reason)
        return await self._on_experiment(id, lambda lab, now: records.retract(lab, id, reason, now))

    @answers(pb.FileList)
    async def ListFiles(self, request: pb.CampaignName) -> Any:
        def look(lab: Lab) -> Any:
            return [file for id in lab.campaign(request.campaign).experiments for file in lab.files.get(id, ())]

        return {"files": await self._view(look)}

    @answers(pb.FileContent)
    async def FetchFile(self, request: pb.FileDigest) -> Any:
        return {"content": await self._engine.file(request.digest)}

    async def _plan_here(self, name: str) -> None:
        """For a journal that was opened for one command, and so has no workers."""
        state = self._engine.lab.campaign(name)
        decision = decisions.decide(state, decisions.wanted(state, time.time()))
        plan = await asyncio.to_thread(_plan, decision.request)

        def command(lab: Lab, now: float) -> list[Event]:
            return decisions.commit(lab, decision, plan, now, self._rng) if lab.campaigns.get(name) is state else []

        self._engine.stage(command)


def _plan(request: Request) -> Plan:
    from labtide_workers.planning.planner import plan  # it loads torch

    return plan([request])[0]
