"""What the page's forms do. Each makes one call of the campaign service, and answers with a line for the user."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from labtide_campaign import sheets, worksheet
from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput, NotFound, Refused
from labtide_campaign.experiments import Experiment, settled_as
from labtide_campaign.files import file_name
from labtide_campaign.space import finite
from labtide_campaign.table_writer import write_table
from labtide_campaign.views import Verdict
from labtide_protos.convert import from_message, row_fields, to_message
from labtide_protos.v1 import campaign_pb2 as pb
from labtide_protos.v1.common_pb2 import Outcome
from labtide_scheduler.access import rules
from labtide_scheduler.scheduler import Scheduler
from labtide_scheduler.web.calls import Calls
from labtide_scheduler.web.downloads import written
from labtide_scheduler.web.forms import Form


class Actions:
    def __init__(self, scheduler: Scheduler, calls: Calls) -> None:
        self._scheduler, self._call = scheduler, calls
        self.by_name: dict[str, tuple[str, Callable[[Form], Awaitable[str | web.Response]]]] = {
            "submit": ("Submit", self._submit),
            "advise": ("Advise", self._advise),
            "add": ("Import", self._add),
            "import": ("Import", self._import),
            "worksheet": ("Worksheet", self._worksheet),
            "hand-in": ("HandIn", self._hand_in),
            "enter": ("HandIn", self._enter),
            "settle": ("Settle", self._settle),
            "edit": ("Edit", self._edit),
            "release": ("Release", self._release),
        }
        for act, methods in (
            (self._on_campaign, {"Pause": "Paused", "Resume": "Resumed", "Cancel": "Cancelled"}),
            (self._on_selection, {"Approve": "Approved", "Reject": "Rejected", "Accept": "Accepted"}),
            (self._on_experiment, {"Correct": "is corrected", "Retract": "is retracted", "Retry": "will run again"}),
        ):
            self.by_name |= {method.lower(): (method, partial(act, method, done)) for method, done in methods.items()}

    async def handle(self, request: web.Request) -> web.Response:
        if (name := request.match_info["name"]) not in self.by_name:
            raise NotFound(f"there is no action {name[:100]!r}")
        method, action = self.by_name[name]
        rules.check_role(rules.present_caller(), call := f"CampaignService/{method}")  # before an upload is read
        try:
            fields = await request.post()
        except ValueError:
            raise InvalidInput("the form can't be read") from None
        form = Form(fields)
        if form["campaign"]:  # before its table is parsed
            rules.check(
                rules.present_caller(), call, pb.CampaignName(campaign=form["campaign"]), self._scheduler.engine.lab
            )
        answer = await action(form)
        self._scheduler.surveyor.forget()
        return web.Response(text=answer) if isinstance(answer, str) else answer

    async def _on_campaign(self, method: str, done: str, form: Form) -> str:
        return f"{done} {(await self._call(method, pb.CampaignName(campaign=form['campaign']))).name}."

    async def _on_selection(self, method: str, done: str, form: Form) -> str:
        await self._call(method, pb.Selection(campaign=form["campaign"], ids=(ids := form.all("ids"))))
        return f"{done} {', '.join(ids) if len(ids) < 6 else f'{len(ids)} experiments'}."

    async def _on_experiment(self, method: str, done: str, form: Form) -> str:
        if not (results := form.results()) and method == "Correct":
            raise InvalidInput("type the result that is to change")
        request = pb.CorrectRequest(experiment=form["experiment"], results=results, reason=form["reason"])
        return f"{(await self._call(method, request)).id} {done}."

    async def _submit(self, form: Form) -> str:
        document = await asyncio.to_thread(lambda: msgspec.json.encode(form.campaign().document()).decode())
        return f"Submitted {(await self._call('Submit', pb.CampaignDocument(json=document))).name}."

    async def _release(self, form: Form) -> str:
        return f"Released {(await self._call('Release', pb.InstrumentName(instrument=form['instrument']))).name}."

    async def _advise(self, form: Form) -> str:
        """An end that is left blank is the parameter's own, and two equal ends name a point."""
        campaign, lows, highs = self._campaign(form), form.group("from"), form.group("to")
        where: dict[str, Any] = {name: form.all(f"choices.{name}") for name in form.group("choices")}
        for name, axis in campaign.space.axes.items():
            if name in lows or name in highs:
                low, high = finite(name, lows.get(name, axis.low)), finite(name, highs.get(name, axis.high))
                where[name] = low if low == high else {"range": [low, high]}
        if not where:
            raise InvalidInput("say where you expect good results, for at least one parameter")
        advice = {"where": where, "confidence": finite("confidence", form["confidence"]), "reason": form["reason"]}
        caller, text = rules.present_caller(), msgspec.json.encode(advice).decode()
        adviser = "" if caller is rules.LOCAL else caller.name
        await self._call("Advise", pb.AdviseRequest(campaign=campaign.name, adviser=adviser, json=text))
        return "The advice counts from the next decision."

    async def _add(self, form: Form) -> str:
        return await self._send_rows("Import", self._campaign(form), [{**form.group("parameter"), **form.results()}])

    async def _import(self, form: Form) -> str:
        campaign = self._campaign(form)
        return await self._send_rows("Import", campaign, *await asyncio.to_thread(form.table, campaign.result_columns))

    async def _hand_in(self, form: Form) -> str:
        columns = worksheet.columns(campaign := self._campaign(form))
        return await self._send_rows("HandIn", campaign, *await asyncio.to_thread(form.table, columns))

    async def _enter(self, form: Form) -> str:
        lab = self._scheduler.engine.lab
        experiment = lab.experiment(form["experiment"])
        row = {sheets.EXPERIMENT: experiment.id, worksheet.RUN: form["run"], worksheet.OUTCOME: form["state"]}
        row[worksheet.NOTE] = form["reason"]
        return await self._send_rows("HandIn", lab.state_of(experiment).campaign, [{**form.results(), **row}])

    async def _worksheet(self, form: Form) -> web.Response:
        campaign = self._campaign(form)
        listed = await self._call("Worksheet", pb.CampaignName(campaign=campaign.name))
        if not (experiments := [from_message(message, Experiment) for message in listed.experiments]):
            raise Refused(f"{campaign.name} has nothing to do by hand just now")
        name = file_name(f"{campaign.name} worksheet", ".csv" if form["format"] == "csv" else ".xlsx")
        return await written(name, lambda path: write_table(path, worksheet.rows(campaign, experiments)))

    async def _settle(self, form: Form) -> str:
        outcome = {"experiment": form["experiment"], "state": settled_as(form["state"]), "results": form.results()}
        settled = await self._call("Settle", to_message(Outcome, outcome | {"detail": form["reason"]}))
        return f"{settled.id} is {settled.state}."

    async def _edit(self, form: Form) -> str:
        request = {"experiment": form["experiment"], "parameters": form.group("parameter")}
        return f"Changed {(await self._call('Edit', to_message(pb.EditRequest, request))).id}."

    def _campaign(self, form: Form) -> Campaign:
        return self._scheduler.engine.lab.campaign(form["campaign"]).campaign

    async def _send_rows(
        self, method: str, campaign: Campaign, rows: Sequence[Mapping[str, Any]], lines: Sequence[int] | None = None
    ) -> str:
        """Without `lines`, it is one row that was typed."""
        fields = {"campaign": campaign.name, "rows": await asyncio.to_thread(row_fields, rows)}
        request = await asyncio.to_thread(to_message, pb.ImportRequest, fields)
        verdicts = from_message(await self._call(method, request), dict[str, list[Verdict]])["verdicts"]
        if lines is not None:
            *details, counts = Verdict.summary(Verdict.placed(verdicts, lines))
            return "\n".join([f"Rows: {counts}.", *details[:10]])
        if (verdict := verdicts[0]).outcome != "imported":
            raise InvalidInput(f"nothing was recorded: {verdict.detail or 'it has no result, or is there already'}")
        return "The result is recorded" + (f", but it is {verdict.detail}." if verdict.detail else ".")
