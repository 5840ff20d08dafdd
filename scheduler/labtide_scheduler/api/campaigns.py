"""The gRPC service that people's programs call."""

import asyncio
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from labtide_campaign.advice import Advice
from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput, Unavailable
from labtide_campaign.experiments import MAX_RESULTS
from labtide_campaign.notes import Exchange, Note
from labtide_campaign.schema import validated
from labtide_campaign.text import short
from labtide_campaign.views import Insight
from labtide_protos.v1 import campaign_pb2 as pb
from labtide_protos.v1.campaign_pb2_grpc import CampaignServiceServicer
from labtide_scheduler.access.rules import owned
from labtide_scheduler.api.calls import answers
from labtide_scheduler.api.operating import Operating
from labtide_scheduler.api.results import Results
from labtide_scheduler.api.service import cells_of
from labtide_scheduler.core import campaigns, decisions, knowledge, views
from labtide_scheduler.core.dossier import dossier
from labtide_scheduler.core.events import Event, Exchanged
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.guidance.library import RECALLED
from labtide_workers.knowledge.notes import passages, tidy_triples
from labtide_workers.planning.requests import Question

MAX_DOCUMENT = 48 * 2**20
"""Characters in a campaign, with its tables."""
MAX_KNOWLEDGE = 10_000_000


class CampaignService(Operating, Results, CampaignServiceServicer):
    @answers(pb.CampaignView)
    async def Submit(self, request: pb.CampaignDocument) -> Any:
        campaign = await asyncio.to_thread(_read_campaign, self._engine.lab, request.json)
        return await self._on_campaign(
            campaign.name, lambda lab, now: campaigns.submit(lab, owned(lab, campaign), now, self._rng)
        )

    @answers(pb.CampaignView)
    async def Update(self, request: pb.CampaignDocument) -> Any:
        campaign = await asyncio.to_thread(_read_campaign, self._engine.lab, request.json)
        return await self._on_campaign(
            campaign.name, lambda lab, now: campaigns.change(lab, owned(lab, campaign), now, self._rng)
        )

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
        name, adviser, advice = (
            request.campaign,
            short(request.adviser or "expert", "a name"),
            validated(Advice, _json(request.json, 2**20)),
        )
        return await self._on_campaign(name, lambda lab, now: campaigns.advise(lab, name, adviser, advice, now))

    @answers(pb.CampaignDocument)
    async def Describe(self, request: pb.CampaignName) -> Any:
        campaign = await self._view(lambda lab: lab.campaign(request.campaign).campaign)
        return {"json": msgspec.json.encode(campaign.document())}

    @answers(pb.Insight)
    async def Explain(self, request: pb.ExplainRequest) -> Insight:
        state = self._engine.lab.campaign(request.campaign)
        if len(request.rows) > MAX_RESULTS:
            raise InvalidInput(f"ask for at most {MAX_RESULTS:,} predictions at a time")
        conditions = [state.campaign.space.read(cells) for cells in cells_of(request.rows)]
        question = Question(conditions, reports=not conditions)
        return await self._scheduler.explain(decisions.decide(state, 0).request, question)

    @answers(pb.CampaignReport)
    async def Report(self, request: pb.CampaignName) -> Any:
        from labtide_scheduler.pages.report import report

        state = self._engine.lab.campaign(request.campaign)
        facts = await self._view(lambda lab: dossier(lab, state, self._scheduler.live()))
        beliefs = await self._scheduler.beliefs(state)
        if beliefs and beliefs.campaign is not facts.campaign:
            raise Unavailable(f"{state.name} was changed meanwhile; ask again")
        return {"html": await asyncio.to_thread(report, facts, beliefs)}

    @answers(pb.ExchangeList)
    async def Transcript(self, request: pb.CampaignName) -> Any:
        name = self._engine.lab.campaign(request.campaign).name

        def look(events: Iterator[Event]) -> list[Exchange]:
            return [event.exchange for event in events if isinstance(event, Exchanged) and event.campaign == name]

        return {"exchanges": await self._engine.recorded(look, b'"Exchanged"')}

    @answers(pb.NoteList)
    async def AddKnowledge(self, request: pb.KnowledgeText) -> Any:
        if len(request.text) > MAX_KNOWLEDGE or len(request.triples) > 10_000:
            raise InvalidInput(f"add at most {MAX_KNOWLEDGE:,} characters and 10,000 triples at a time")
        triples = tidy_triples([[triple.subject, triple.relation, triple.object] for triple in request.triples])
        notes = await asyncio.to_thread(
            passages, request.text, short(request.source or "a person", "a source"), triples
        )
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


def _note_list(notes: list[Note]) -> dict[str, Any]:
    return {"notes": [msgspec.structs.replace(note, claim=None) for note in notes]}


def _json(text: str, most: int) -> Any:
    if len(text) > most:
        raise InvalidInput(f"it has {len(text):,} characters of JSON, and the limit is {most:,}")
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInput(f"not valid JSON: {error}") from None


def _read_campaign(lab: Lab, text: str) -> Campaign:
    from labtide_workers.planning.domain import check_plannable  # SciPy would slow every start

    campaign = owned(lab, Campaign.from_document(_json(text, MAX_DOCUMENT)))
    campaign.check_schedulable()
    check_plannable(campaign)
    _ = campaign.digest  # worked out here, off the event loop
    return campaign
