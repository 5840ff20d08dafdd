"""The gRPC service that controllers call."""

import hashlib
from typing import Any

import msgspec

from labtide_campaign.attachments import Attachment, check_attachment
from labtide_campaign.equipment import Equipment
from labtide_protos.convert import plain
from labtide_protos.v1 import instrument_pb2 as pb
from labtide_protos.v1.instrument_pb2_grpc import InstrumentServiceServicer
from labtide_scheduler.api.calls import answers, read_outcome
from labtide_scheduler.core import files
from labtide_scheduler.core.instrument_state import units
from labtide_scheduler.scheduler import Scheduler


class InstrumentService(InstrumentServiceServicer):
    def __init__(self, scheduler: Scheduler) -> None:
        self._engine, self._dispatcher = scheduler.engine, scheduler.dispatcher

    @answers(pb.RegisterResponse)
    async def Register(self, request: pb.RegisterRequest) -> Any:
        equipment = msgspec.convert(plain(request) | {"slots": request.slots or 1}, Equipment)
        connection = await self._dispatcher.register(equipment, request.runs)
        return {"connection": connection, "lease_seconds": self._dispatcher.lease}

    @answers(pb.ClaimResponse)
    async def Claim(self, request: pb.ClaimRequest) -> Any:
        seconds = min(request.wait_seconds, 60) if request.wait_seconds > 0 else 20
        if (grant := await self._dispatcher.claim(request.connection, seconds)) is None:
            return {}
        job, given = grant.job, grant.job.campaign.inputs(grant.job.step)
        tasks = [
            {
                "id": e.id,
                "parameters": {name: e.parameters[name] for name in given},
                "well": e.well,
                "previous": e.previous,
            }
            for e in job.experiments
        ]
        return {
            "grant": {
                "run": grant.run,
                "campaign": job.campaign.name,
                "tasks": tasks,
                "settings": job.wanted.settings,
                "units": units(job.campaign),
                "plate": job.experiments[0].plate,
                "step": job.step + 1,
            }
        }

    @answers(pb.StartResponse)
    async def Start(self, request: pb.StartRequest) -> Any:
        await self._dispatcher.start(request.connection, request.run)
        return {}

    @answers(pb.HeartbeatResponse)
    async def Heartbeat(self, request: pb.HeartbeatRequest) -> Any:
        return {"cancel": await self._dispatcher.heartbeat(request.connection, request.runs)}

    @answers(pb.ReportResponse)
    async def Attach(self, request: pb.AttachRequest) -> Any:
        check_attachment(request.name, len(content := request.content))
        digest = hashlib.sha256(content).hexdigest()
        file = Attachment(experiment=request.experiment, name=request.name, size=len(content), digest=digest)
        await self._engine.execute(lambda lab, now: files.attach(lab, request.run, file, content, now))
        return {"recognised": request.run in self._engine.lab.runs}

    @answers(pb.ReportResponse)
    async def Report(self, request: pb.ReportRequest) -> Any:
        outcomes = list(map(read_outcome, request.outcomes))
        return {"recognised": await self._dispatcher.report(request.run, outcomes, request.campaign, request.step)}
