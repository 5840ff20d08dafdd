"""Exports, reports and attached files."""

import asyncio
import tempfile
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from msgspec.structs import replace

from labtide_campaign.errors import NotFound
from labtide_campaign.export import write_export
from labtide_campaign.files import file_name
from labtide_protos.v1 import campaign_pb2 as pb
from labtide_scheduler.scheduler import Scheduler
from labtide_scheduler.web.answers import download
from labtide_scheduler.web.calls import Calls


class Downloads:
    def __init__(self, scheduler: Scheduler, calls: Calls) -> None:
        self._engine, self._call = scheduler.engine, calls

    async def export(self, request: web.Request) -> web.Response:
        state = self._engine.lab.campaign(request.query.get("name", ""))
        experiments, results = list(map(replace, state.experiments.values())), state.campaign.goals.names
        await self._engine.committed()
        return await written(file_name(state.name, ".csv"), lambda path: write_export(experiments, path, results))

    async def report(self, request: web.Request) -> web.Response:
        report = await self._call("Report", pb.CampaignName(campaign=(name := request.query.get("name", ""))))
        return download(file_name(name, ".html"), report.html.encode())

    async def file(self, request: web.Request) -> web.Response:
        for file in self._engine.lab.files.get(request.query.get("id", ""), ()):
            if file.digest == request.query.get("digest"):
                return download(file.name, await self._engine.file(file.digest))
        raise NotFound("that experiment has no such file")


async def written(name: str, write: Callable[[Path], None]) -> web.Response:
    def content() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, name))
            return path.read_bytes()

    return download(name, await asyncio.to_thread(content))
