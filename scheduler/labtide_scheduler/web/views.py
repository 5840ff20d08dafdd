"""The three pages. Each copies what it needs from the lab, and is then laid out a little at a time."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from aiohttp import web
from msgspec.structs import replace

from labtide_campaign.errors import NotFound
from labtide_campaign.experiments import State
from labtide_campaign.options import PERSON
from labtide_campaign.views import Status
from labtide_protos.v1 import campaign_pb2 as pb
from labtide_scheduler.access import rules
from labtide_scheduler.core import audit, beliefs, needs, worksheets
from labtide_scheduler.core.dossier import dossier
from labtide_scheduler.core.instrument_state import RECENT
from labtide_scheduler.core.views import campaign_view
from labtide_scheduler.core.waiting import wait_of
from labtide_scheduler.pages.layout import pieces, render
from labtide_scheduler.pages.timeline import Timeline
from labtide_scheduler.scheduler import Scheduler
from labtide_scheduler.survey import paced
from labtide_scheduler.web.answers import html
from labtide_scheduler.web.calls import may
from labtide_scheduler.web.errands import Errand, Errands

T = TypeVar("T")

_UNFINISHED = (Status.RUNNING, Status.PAUSED)


@dataclass(frozen=True)
class Page(Generic[T]):
    """A part of a long list. `key` is the query's name for its number."""

    items: Sequence[T]
    key: str
    number: int
    pages: int
    first: int
    last: int
    total: int


def page_of(items: Sequence[T], request: web.Request, key: str, size: int = 25) -> Page[T]:
    asked, pages = request.query.get(key, "")[:9], max(1, -(-len(items) // size))
    number = min(max(1, int(asked) if asked.isdecimal() else 1), pages)
    start, end = size * (number - 1), min(size * number, len(items))
    return Page(items[start:end], key, number, pages, start + 1, end, len(items))


class Views:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._engine = scheduler, scheduler.engine
        self._models, self._histories = Errands(), Errands()
        self._turn = asyncio.Lock()

    async def lab(self, request: web.Request) -> web.Response:
        return await self._show("lab", self._lab(request))

    async def campaign(self, request: web.Request) -> web.Response:
        return await self._show("campaign", self._campaign(request))

    async def experiment(self, request: web.Request) -> web.Response:
        return await self._show("experiment", self._experiment(request))

    async def close(self, _: web.Application) -> None:
        self._models.close()
        self._histories.close()

    async def _show(self, template: str, gathering: Awaitable[dict[str, Any]]) -> web.Response:
        frame = {"viewer": rules.present_caller(), "lab": self._scheduler.home.path}
        try:
            context = await gathering
        except NotFound as error:
            return html(render("missing", reason=str(error), **frame), 404)
        await self._engine.committed()
        async with self._turn:  # so that many readers take no larger share of the loop than one
            return html("".join([piece async for piece in paced(pieces(template, **frame, **context))]))

    async def _lab(self, request: web.Request) -> dict[str, Any]:
        survey, words = await self._scheduler.surveyor.look(), request.query.get("find", "").strip().casefold()
        lab, live = self._engine.lab, self._scheduler.live()
        found = list(reversed(lab.campaigns.values()))
        if words:
            found = [state for state in found if words in f"{state.name}\n{state.campaign.owner or ''}".casefold()]
        campaigns = page_of(sorted(found, key=lambda state: state.status not in _UNFINISHED), request, "campaigns")
        views = sorted((view for view in survey.instruments if view.name in lab.instruments), key=lambda v: v.name)
        instruments = page_of(views, request, "instruments")
        timeline = Timeline.of(lab, [lab.instruments[view.name] for view in instruments.items], live.now)
        return {
            "may": self._may(),
            "query": {key: request.query.get(key, "") for key in ("find", "needs", "campaigns", "instruments")},
            "needs": page_of(survey.needs, request, "needs", 10),
            "statuses": Counter(state.status for state in lab.campaigns.values()),
            "campaigns": campaigns,
            "rows": [(campaign_view(lab, state, live), state.campaign) async for state in paced(campaigns.items)],
            "instruments": instruments,
            "strips": [(v, timeline.strip(lab, lab.instruments[v.name])) async for v in paced(instruments.items)],
            "timeline": timeline,
            "recent": RECENT,
        }

    async def _campaign(self, request: web.Request) -> dict[str, Any]:
        state = self._engine.lab.campaign(request.query.get("name", ""))
        model = await self._ask(state.name, state.revision, partial(self._scheduler.beliefs, state))
        lab, live = self._engine.lab, self._scheduler.live()
        facts = dossier(lab, state := lab.campaign(state.name), live)
        return {
            "may": self._may(state.name),
            "facts": facts,
            "needs": list(needs.of_campaign(state, wait_of(lab, state, live))),
            "beliefs": model.value if model.value and model.value.campaign.digest == state.campaign.digest else None,
            "thinking": _why_no_model(model) if beliefs.has_model(state) else "",
            "by_hand": state.status in _UNFINISHED and any(step.kind == PERSON for step in state.campaign.steps),
            "page": page_of(facts.experiments[::-1], request, "page", 50),
        }

    async def _experiment(self, request: web.Request) -> dict[str, Any]:
        lab = self._engine.lab
        e = replace(lab.experiment(request.query.get("id", "")))
        state, files = lab.state_of(e), list(lab.files.get(e.id, ()))

        async def predict() -> Any:
            asked = beliefs.forecast(state, e)
            return asked and (await self._scheduler.explain(*asked)).predictions[0]

        def read_history() -> Awaitable[Any]:
            return self._engine.recorded(lambda events: audit.history(events, {e.id}, 1000), e.id.encode())

        context = {
            "may": self._may(state.name),
            "e": e,
            "campaign": state.campaign,
            "reported": dict.fromkeys(state.campaign.goals.names) | e.previous | e.results | e.notes,
            "progress": self._scheduler.dispatcher.progress.get(e.run, ""),
            "unapproved": e.state is State.PROPOSED and state.needs_approval(e),
            "on_paper": any(other.id == e.id for other in worksheets.outstanding(lab, state.name)),
            "backing": dict(state.backing.get(e.id, {})),
            "files": files,
        }
        forecast, history = await asyncio.gather(
            self._ask((e.id,), e.parameters, predict), self._histories.get(e.id, (e, len(files)), read_history)
        )
        current = forecast.version == e.parameters
        return context | {
            "prediction": forecast.value if current else None,
            "thinking": "" if current else _why_no_model(forecast),
            "history": history.value,
        }

    async def _ask(self, key: Any, version: object, work: Callable[[], Awaitable[T]]) -> Errand[T]:
        """Not before the workers are there, or the model would be fitted in this process."""
        return await self._models.get(key, version, work) if self._scheduler.workers else Errand()

    def _may(self, campaign: str = "") -> Callable[[str], bool]:
        return partial(may, rules.present_caller(), self._engine.lab, pb.CampaignName(campaign=campaign))


def _why_no_model(errand: Errand[Any]) -> str:
    return "The model couldn't be fitted; the scheduler's log says why." if errand.failed else "Asking the model…"
