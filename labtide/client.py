"""Drives a scheduler. Its methods are the verbs of the command line."""

import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import urlsplit

import msgspec
from google.protobuf.message import Message

from labtide_campaign.attachments import Attachment
from labtide_campaign.cells import Column
from labtide_campaign.errors import InvalidInput, Refused
from labtide_campaign.experiments import Experiment, settled_as
from labtide_campaign.export import write_export
from labtide_campaign.notes import Exchange, Note
from labtide_campaign.table_writer import check_writable, write_table
from labtide_campaign.views import (
    Action,
    CampaignView,
    Insight,
    InstrumentView,
    LabView,
    ModelReport,
    Prediction,
    Verdict,
)
from labtide_protos.convert import from_message, plain, plain_number, row_fields, to_message
from labtide_protos.line import Line
from labtide_protos.route import Credentials, Route
from labtide_protos.v1 import campaign_pb2 as pb
from labtide_protos.v1.access_pb2 import OpenPageRequest
from labtide_protos.v1.access_pb2_grpc import AccessServiceStub
from labtide_protos.v1.campaign_pb2_grpc import CampaignServiceStub
from labtide_protos.v1.common_pb2 import Outcome

if TYPE_CHECKING:  # pydantic and NumPy load only when a campaign is needed, which keeps `labtide status` quick
    from labtide_campaign.campaign import Campaign

T = TypeVar("T")
_Table = str | Path | Sequence[Mapping[str, Any]]


class Client:
    """Reaches the scheduler at `address`, which may be several, or else that of the lab in `home`."""

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        home: str | Path | None = None,
        credentials: Credentials | str | Path | None = None,
        timeout: float = 120,
    ) -> None:
        self.line = Line(Route(address, credentials, home), timeout)

    @property
    def address(self) -> str:
        return self.line.address

    def submit(self, campaign: "Campaign | str | Path") -> CampaignView:
        """Submitting the same campaign again changes nothing."""
        return self._call("Submit", _document(campaign), CampaignView)

    def update(self, campaign: "Campaign | str | Path") -> CampaignView:
        """Replace the campaign of that name. Its results stay."""
        return self._call("Update", _document(campaign), CampaignView)

    def campaign(self, name: str) -> "Campaign":
        from labtide_campaign.campaign import Campaign

        return Campaign.from_document(msgspec.json.decode(self._send("Describe", pb.CampaignName(campaign=name)).json))

    def status(self, *names: str) -> LabView:
        return self._call("Status", pb.StatusRequest(campaigns=names), LabView)

    def watch(self, *names: str, interval: float = 0.25) -> Iterator[LabView]:
        """The status again and again, until these campaigns, or all, have ended. A large lab is asked less often."""
        while True:
            began, view = time.monotonic(), self.status(*names)
            rest = max(interval, 10 * (time.monotonic() - began))
            yield view
            if view.campaigns and all(campaign.ended for campaign in view.campaigns):
                return
            time.sleep(min(rest, 5 + interval))

    def pause(self, name: str) -> CampaignView:
        return self._call("Pause", pb.CampaignName(campaign=name), CampaignView)

    def resume(self, name: str) -> CampaignView:
        return self._call("Resume", pb.CampaignName(campaign=name), CampaignView)

    def cancel(self, name: str) -> CampaignView:
        return self._call("Cancel", pb.CampaignName(campaign=name), CampaignView)

    def advise(
        self, name: str, where: Mapping[str, Any], confidence: float = 0.5, reason: str = "", by: str = "expert"
    ) -> CampaignView:
        advice = msgspec.json.encode(
            {"where": where, "confidence": confidence, "reason": reason}, enc_hook=plain_number
        )
        return self._call("Advise", pb.AdviseRequest(campaign=name, adviser=by, json=advice.decode()), CampaignView)

    def experiments(self, name: str) -> list[Experiment]:
        return self._experiments("ListExperiments", pb.CampaignName(campaign=name))

    def export(self, name: str, path: str | Path) -> None:
        """As CSV, TSV, Excel or JSON, by the file's suffix."""
        write_export(self.experiments(name), Path(path), self.campaign(name).goals.names)

    def import_results(self, name: str, table: _Table, *, dry_run: bool = False) -> Sequence[Verdict]:
        """Earlier results from a file or a list of rows: all of them, or none if any row is refused."""
        return self._send_table("Import", name, table, self.campaign(name).result_columns, dry_run)

    def worksheet(self, name: str, path: str | Path) -> list[Experiment]:
        """Writes a new file with everything that a person is to do in this campaign, and returns that."""
        from labtide_campaign import worksheet

        check_writable(path := Path(path))
        if path.exists():
            raise InvalidInput(f"{path} exists, and may hold results; give the new worksheet another name")
        if not (experiments := self._experiments("Worksheet", pb.CampaignName(campaign=name))):
            view = self.status(name).campaigns[0]
            raise Refused(f"there is nothing to do by hand: {name} is {view.status} ({view.reason or 'see resume'})")
        write_table(path, worksheet.rows(self.campaign(name), experiments))
        return experiments

    def hand_in(self, name: str, table: _Table, *, dry_run: bool = False) -> Sequence[Verdict]:
        """A worksheet's finished rows: all of them, or none if any is refused. Doing it again changes nothing."""
        from labtide_campaign import worksheet

        return self._send_table("HandIn", name, table, worksheet.columns(self.campaign(name)), dry_run)

    def files(self, name: str) -> list[Attachment]:
        """What instruments have attached to the campaign's experiments."""
        return self._call("ListFiles", pb.CampaignName(campaign=name), dict[str, list[Attachment]])["files"]

    def fetch(self, file: Attachment) -> bytes:
        return bytes(self._send("FetchFile", pb.FileDigest(digest=file.digest)).content)

    def correct(self, experiment: str, results: Mapping[str, float], reason: str = "") -> Experiment:
        return self._call(
            "Correct", pb.CorrectRequest(experiment=experiment, results=results, reason=reason), Experiment
        )

    def retract(self, experiment: str, reason: str = "") -> Experiment:
        return self._call("Retract", pb.CorrectRequest(experiment=experiment, reason=reason), Experiment)

    def settle(
        self, experiment: str, state: str, results: Mapping[str, float] | None = None, reason: str = ""
    ) -> Experiment:
        """Say what became of an unknown experiment: completed, infeasible, faulted or cancelled."""
        outcome = {"experiment": experiment, "state": settled_as(state), "results": results, "detail": reason}
        return self._call("Settle", to_message(Outcome, outcome), Experiment)

    def retry(self, experiment: str, reason: str = "") -> Experiment:
        """Run the step again at which an experiment faulted or became unknown."""
        return self._call("Retry", pb.CorrectRequest(experiment=experiment, reason=reason), Experiment)

    def approve(self, name: str, *ids: str) -> list[Experiment]:
        """Experiments or plates. A plate is approved as a whole."""
        return self._experiments("Approve", pb.Selection(campaign=name, ids=ids))

    def reject(self, name: str, *ids: str, reason: str = "") -> list[Experiment]:
        return self._experiments("Reject", pb.Selection(campaign=name, ids=ids, reason=reason))

    def edit(self, experiment: str, parameters: Mapping[str, Any]) -> Experiment:
        """Change some parameters of a proposal. That approves it, unless it is on a plate."""
        request = {"experiment": experiment, "parameters": row_fields([parameters])[0]["cells"]}
        return self._call("Edit", to_message(pb.EditRequest, request), Experiment)

    def queue(self, name: str, *conditions: Mapping[str, Any], repeat: bool = False) -> list[Experiment]:
        """Experiments of your own. In a campaign with plates, they make one plate."""
        request = {"campaign": name, "rows": row_fields(conditions), "repeat": repeat}
        return self._experiments("Queue", to_message(pb.QueueRequest, request))

    def accept(self, name: str, *ids: str) -> CampaignView:
        """Results that a failed control put in doubt are good after all: these or, without any ids, all."""
        return self._call("Accept", pb.Selection(campaign=name, ids=ids), CampaignView)

    def hold(self, instrument: str, reason: str = "") -> InstrumentView:
        return self._call("Hold", pb.HoldRequest(instrument=instrument, reason=reason), InstrumentView)

    def drain(self, instrument: str, reason: str = "") -> InstrumentView:
        return self._call("Hold", pb.HoldRequest(instrument=instrument, reason=reason, drain=True), InstrumentView)

    def reserve(self, instrument: str, name: str, until: datetime) -> InstrumentView:
        request = pb.ReserveRequest(instrument=instrument, campaign=name, until=until.timestamp())
        return self._call("Reserve", request, InstrumentView)

    def unreserve(self, instrument: str) -> InstrumentView:
        return self._call("Reserve", pb.ReserveRequest(instrument=instrument), InstrumentView)

    def history(self, about: str = "", last: int = 100) -> list[Action]:
        """Who did what, in the lab or about one campaign, experiment, instrument or person."""
        return self._call("History", pb.HistoryRequest(about=about, last=last), dict[str, list[Action]])["actions"]

    def release(self, instrument: str) -> InstrumentView:
        return self._call("Release", pb.InstrumentName(instrument=instrument), InstrumentView)

    def predict(self, name: str, conditions: Sequence[Mapping[str, Any]]) -> list[Prediction]:
        request = to_message(pb.ExplainRequest, {"campaign": name, "rows": row_fields(conditions)})
        return self._call("Explain", request, Insight).predictions if conditions else []

    def explain(self, name: str) -> dict[str, ModelReport]:
        return self._call("Explain", pb.ExplainRequest(campaign=name), Insight).models

    def report(self, name: str) -> str:
        """A whole HTML page, which loads nothing else."""
        return str(self._send("Report", pb.CampaignName(campaign=name)).html)

    def page(self) -> str:
        """The web page's address, with a key that signs you in."""
        url = urlsplit(self.line.call(AccessServiceStub, "OpenPage", OpenPageRequest()).url)
        host = self.address.rpartition(":")[0] if url.scheme == "https" else url.netloc.rpartition(":")[0]
        return str(url._replace(netloc=f"{host}:{url.port}").geturl())

    def transcript(self, name: str) -> list[Exchange]:
        return self._call("Transcript", pb.CampaignName(campaign=name), dict[str, list[Exchange]])["exchanges"]

    def add_knowledge(self, text: str, source: str = "", triples: Sequence[tuple[str, str, str]] = ()) -> list[Note]:
        """Returns the passages that are new."""
        facts = [pb.Triple(subject=subject, relation=relation, object=object) for subject, relation, object in triples]
        return self._notes("AddKnowledge", pb.KnowledgeText(text=text, source=source, triples=facts))

    def knowledge(self, words: str = "") -> list[Note]:
        """The notes that an LLM would be shown for these words or, without any, every note."""
        return self._notes("FindKnowledge", pb.KnowledgeQuery(words=words))

    def remove_knowledge(self, id_or_source: str) -> list[Note]:
        return self._notes("RemoveKnowledge", pb.KnowledgeQuery(words=id_or_source))

    def close(self) -> None:
        self.line.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _experiments(self, method: str, request: Message) -> list[Experiment]:
        listed = plain(self._send(method, request))
        for fields in listed["experiments"]:
            for key in ("parameters", "results"):
                fields[key] = {name: fields[key][name] for name in listed["order"] if name in fields[key]} | fields[key]
        return msgspec.convert(listed["experiments"], list[Experiment])

    def _send_table(
        self, method: str, name: str, table: _Table, columns: Mapping[str, Column], dry_run: bool
    ) -> Sequence[Verdict]:
        from labtide_campaign.sheets import result_rows

        rows, lines = result_rows(table, columns)
        request = to_message(pb.ImportRequest, {"campaign": name, "rows": row_fields(rows), "dry_run": dry_run})
        return Verdict.placed(self._call(method, request, dict[str, list[Verdict]])["verdicts"], lines)

    def _notes(self, method: str, request: Message) -> list[Note]:
        return self._call(method, request, dict[str, list[Note]])["notes"]

    def _call(self, method: str, request: Message, kind: type[T]) -> T:
        return from_message(self._send(method, request), kind)

    def _send(self, method: str, request: Message) -> Any:
        return self.line.call(CampaignServiceStub, method, request)


def _document(campaign: "Campaign | str | Path") -> pb.CampaignDocument:
    from labtide_campaign.campaign import Campaign

    loaded = campaign if isinstance(campaign, Campaign) else Campaign.load(campaign)
    return pb.CampaignDocument(json=msgspec.json.encode(loaded.document()).decode())
