"""The gRPC service that people's programs call."""

import asyncio
import random
import time
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from labtide_campaign.advice import Advice
from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput
from labtide_campaign.notes import Note
from labtide_campaign.schema import validated
from labtide_campaign.views import CampaignView, Insight
from labtide_protos.convert import plain
from labtide_protos.v1 import campaign_pb2 as pb
from labtide_protos.v1 import common_pb2
from labtide_protos.v1.campaign_pb2_grpc import CampaignServiceServicer
from labtide_scheduler.api.calls import answers, read_outcome
from labtide_scheduler.core import campaigns, decisions, knowledge, records, runs, views
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.report import report
from labtide_scheduler.engine import Command
from labtide_scheduler.guidance.library import RECALLED
from labtide_scheduler.scheduler import Scheduler
from labtide_workers.knowledge.notes import passages, tidy_triples

T = TypeVar("T")


class CampaignService(CampaignServiceServicer):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._engine = scheduler, scheduler.engine
        self._rng = random.Random()

    @answers(pb.CampaignView)
    async def Submit(self, request: pb.CampaignDocument) -> Any:
        campaign = await asyncio.to_thread(_read_campaign, request.json)
        return await self._on_campaign(campaign.name, lambda lab, now: campaigns.submit(lab, campaign, now, self._rng))

    @answers(pb.CampaignView)
    async def Update(self, request: pb.CampaignDocument) -> Any:
        campaign = await asyncio.to_thread(_read_campaign, request.json)
        return await self._on_campaign(campaign.name, lambda lab, now: campaigns.change(lab, campaign, now, self._rng))

    @answers(pb.LabView)
    async def Status(self, request: pb.StatusRequest) -> Any:
        return await self._view(lambda lab: views.lab_view(lab, self._scheduler.live(), request.campaigns))

    @answers(pb.CampaignView)
    async def Pause(self, request: pb.CampaignName) -> Any:
        return await self._on_campaign(request.campaign, lambda lab, now: campaigns.pause(lab, request.campaign, now))

    @answers(pb.CampaignView)
    async def Resume(self, request: pb.CampaignName) -> Any:
        return await self._on_campaign(request.campaign, lambda lab, now: campaigns.resume(lab, request.campaign, now))

    @answers(pb.CampaignView)
    async def Cancel(self, request: pb.CampaignName) -> Any:
        return await self._on_campaign(request.campaign, lambda lab, now: campaigns.cancel(lab, request.campaign, now))

    @answers(pb.CampaignView)
    async def Advise(self, request: pb.AdviseRequest) -> Any:
        name, adviser, advice = request.campaign, request.adviser or "expert", validated(Advice, _json(request.json))
        return await self._on_campaign(name, lambda lab, now: campaigns.advise(lab, name, adviser, advice, now))

    @answers(pb.ExperimentList)
    async def ListExperiments(self, request: pb.CampaignName) -> Any:
        state = self._engine.lab.campaign(request.campaign)
        experiments = await self._view(lambda _: [msgspec.structs.replace(e) for e in state.experiments.values()])
        return {"experiments": experiments, "order": [*state.campaign.space.axes, *state.campaign.goals.names]}

    @answers(pb.CampaignDocument)
    async def Describe(self, request: pb.CampaignName) -> Any:
        campaign = await self._view(lambda lab: lab.campaign(request.campaign).campaign)
        return {"json": msgspec.json.encode(campaign.document())}

    @answers(pb.ImportResponse)
    async def Import(self, request: pb.ImportRequest) -> Any:
        lab, rows = self._engine.lab, [plain(row)["cells"] for row in request.rows]
        events, verdicts = records.import_rows(
            lab, lab.campaign(request.campaign).campaign, rows, time.time(), self._rng
        )
        await self._engine.execute(lambda *_: events)
        return {"verdicts": verdicts}

    @answers(pb.Experiment)
    async def Correct(self, request: pb.CorrectRequest) -> Any:
        id, results = request.experiment, dict(request.results)
        return await self._on_experiment(id, lambda lab, now: records.correct(lab, id, results, request.reason, now))

    @answers(pb.Experiment)
    async def Retract(self, request: pb.CorrectRequest) -> Any:
        id = request.experiment
        return await self._on_experiment(id, lambda lab, now: records.retract(lab, id, request.reason, now))

    @answers(pb.Experiment)
    async def Settle(self, request: common_pb2.Outcome) -> Any:
        return await self._on_experiment(
            request.experiment, lambda lab, now: runs.settle(lab, read_outcome(request), now)
        )

    @answers(pb.InstrumentView)
    async def Release(self, request: pb.InstrumentName) -> Any:
        self._engine.stage(lambda lab, now: runs.release(lab, request.instrument, now))
        return await self._view(
            lambda lab: views.instrument_view(lab.instrument(request.instrument), self._scheduler.live())
        )

    @answers(pb.Insight)
    async def Explain(self, request: pb.ExplainRequest) -> Insight:
        state = self._engine.lab.campaign(request.campaign)
        conditions = [state.campaign.space.read(plain(row)["cells"]) for row in request.rows] or None
        asked = decisions.decide(state, 0).request
        if self._scheduler.workers is not None:
            return await self._scheduler.workers.explain(asked, conditions)

        def explain_here() -> Insight:
            from labtide_workers.planning.insight import explain

            return explain(asked, conditions)

        return await asyncio.to_thread(explain_here)

    @answers(pb.CampaignReport)
    async def Report(self, request: pb.CampaignName) -> Any:
        return {"markdown": await self._view(lambda lab: report(lab, lab.campaign(request.campaign)))}

    @answers(pb.ExchangeList)
    async def Transcript(self, request: pb.CampaignName) -> Any:
        return {"exchanges": await self._engine.exchanges(self._engine.lab.campaign(request.campaign).name)}

    @answers(pb.NoteList)
    async def AddKnowledge(self, request: pb.KnowledgeText) -> Any:
        triples = tidy_triples([[triple.subject, triple.relation, triple.object] for triple in request.triples])
        notes = await asyncio.to_thread(passages, request.text, request.source or "a person", triples)
        events = knowledge.add(self._engine.lab, notes, time.time())
        await self._engine.execute(lambda *_: events)
        return _note_list([note for event in events for note in event.notes])

    @answers(pb.NoteList)
    async def FindKnowledge(self, request: pb.KnowledgeQuery) -> Any:
        found = await self._scheduler.library.search(request.words, RECALLED) if request.words else None
        return _note_list(await self._view(lambda lab: list(lab.notes.values()) if found is None else found))

    @answers(pb.NoteList)
    async def RemoveKnowledge(self, request: pb.KnowledgeQuery) -> Any:
        before = dict(self._engine.lab.notes)
        self._engine.stage(lambda lab, now: knowledge.remove(lab, request.words, now))
        return _note_list(await self._view(lambda lab: [note for id, note in before.items() if id not in lab.notes]))

    async def _view(self, look: Callable[[Lab], T]) -> T:
        """What is seen now, once it is committed."""
        seen = look(self._engine.lab)
        await self._engine.committed()
        return seen

    async def _on_campaign(self, name: str, command: Command) -> CampaignView:
        self._engine.stage(command)
        return await self._view(lambda lab: views.campaign_view(lab, lab.campaign(name), self._scheduler.live()))

    async def _on_experiment(self, id: str, command: Command) -> Any:
        self._engine.stage(command)
        return await self._view(lambda lab: msgspec.structs.replace(lab.experiment(id)))


def _note_list(notes: list[Note]) -> dict[str, Any]:
    return {"notes": [msgspec.structs.replace(note, claim=None) for note in notes]}


def _json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInput(f"not valid JSON: {error}") from None


def _read_campaign(text: str) -> Campaign:
    from labtide_workers.planning.domain import check_schedulable  # SciPy would slow every start

    campaign = Campaign.from_document(_json(text))
    check_schedulable(campaign)
    _ = campaign.digest  # worked out here, off the event loop
    return campaign
