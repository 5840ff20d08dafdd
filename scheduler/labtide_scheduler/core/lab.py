"""A lab's whole state: the fold of its events."""

import random
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from labtide_campaign.advice import Advice
from labtide_campaign.attachments import Attachment
from labtide_campaign.campaign import Campaign
from labtide_campaign.equipment import Equipment
from labtide_campaign.errors import InvalidInput, NotFound, suggest
from labtide_campaign.experiments import Experiment, State
from labtide_campaign.notes import Note
from labtide_campaign.tables import Table
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.campaign_state import CampaignState

parsed_campaigns: weakref.WeakValueDictionary[str, Campaign] = weakref.WeakValueDictionary()
"""By digest. It saves checking a large campaign again when its event is applied."""


@dataclass(eq=False)
class Run:
    """One use of an instrument's slot: an experiment, or a plate of them."""

    id: str
    instrument: str
    connection: str
    experiments: list[str]
    started_at: float
    reported: bool = False


@dataclass(eq=False)
class InstrumentState:
    equipment: Equipment
    connection: str
    held: str = ""
    runs: dict[str, Run] = field(default_factory=dict)
    """Those that hold a slot."""
    busy_seconds: float = 0.0


class Lab:
    def __init__(self, history: Iterable[ev.Event] = ()) -> None:
        self.campaigns: dict[str, CampaignState] = {}
        self.experiments: dict[str, Experiment] = {}
        self.instruments: dict[str, InstrumentState] = {}
        self.connections: dict[str, str] = {}
        """Every connection there has been, and its instrument's name."""
        self.runs: dict[str, Run] = {}
        self.reports: dict[str, bool] = {}
        """The digest of every report, and whether it belonged to one of this lab's runs."""
        self.tables: dict[str, Table] = {}
        self.files: dict[str, list[Attachment]] = {}
        """By experiment."""
        self.tokens: dict[str, ev.TokenIssued] = {}
        """Those in force, by their digest."""
        self.restored = False
        self.usage: dict[str | None, float] = {}
        """Seconds of instrument time, by owner."""
        self.notes: dict[str, Note] = {}
        self.removed_notes: set[str] = set()
        self.vouched: dict[str, str] = {}
        """Notes that a document verified, each with the id of its passage."""
        self.knowledge_revision = 0
        for event in history:
            self.apply(event)

    def campaign(self, name: str) -> CampaignState:
        if name not in self.campaigns:
            raise NotFound(f"there is no campaign {name!r}; {suggest(name, self.campaigns)}")
        return self.campaigns[name]

    def experiment(self, id: str) -> Experiment:
        if (experiment := self.experiments.get(id.upper())) is None:
            raise NotFound(f"there is no experiment {id!r}")
        return experiment

    def instrument(self, name: str) -> InstrumentState:
        if name not in self.instruments:
            raise NotFound(f"there is no instrument {name!r}; {suggest(name, self.instruments)}")
        return self.instruments[name]

    def new_ids(self, count: int, rng: random.Random) -> list[str]:
        """Without look-alike characters, and never readable as a number or a date."""
        ids: dict[str, None] = {}
        while len(ids) < count:
            id = rng.choice("BCGHKPQRTVWXYZ") + "".join(rng.choices("23456789BCDFGHJKMNPQRSTVWXYZ", k=5))
            if id not in self.experiments:
                ids[id] = None
        return list(ids)

    def apply(self, event: ev.Event) -> CampaignState | None:
        """Returns the campaign that the event is about, if there is one."""
        match event:
            case ev.Moved():
                return self._move(event)
            case ev.Started():
                return self._start(event)
            case ev.Closed():
                return self._close(event)
            case ev.Defined():
                return self._define(event)
            case ev.Opened(format=format) if format > ev.FORMAT:
                raise InvalidInput(
                    f"this was written by a newer version of Labtide (format {format}); upgrade to open it"
                )
            case ev.Opened():
                pass
            case ev.Restored():
                self.restored = True
            case ev.TokenIssued():
                self.tokens[event.digest] = event
            case ev.TokenRevoked():
                self.tokens = {key: token for key, token in self.tokens.items() if token.name != event.name}
            case ev.Attached():
                self.files.setdefault(event.file.experiment, []).append(event.file)
            case ev.TableStored():
                self.tables[event.digest] = event.table
            case ev.Registered(equipment=equipment, connection=connection):
                instrument = self.instruments.setdefault(equipment.name, InstrumentState(equipment, connection))
                instrument.equipment, instrument.connection = equipment, connection
                self.connections[connection] = equipment.name
            case ev.Noted() | ev.NoteJudged() | ev.NotesRemoved():
                return self._learn(event)
            case ev.Held():
                self.instruments[event.instrument].held = event.reason
            case ev.Stray():
                self.reports.setdefault(event.report, event.run in self.runs)
            case _:
                return self._apply_to(self.campaigns[event.campaign], event)
        return None

    def _apply_to(self, state: CampaignState, event: ev.Event) -> CampaignState:
        match event:
            case ev.Planned():
                self._add(state, event.experiments)
                state.backing |= event.backing
                state.decisions += 1
                state.planned_on, state.exhausted = event.basis, event.exhausted
                state.hyperparameters = event.hyperparameters or state.hyperparameters
            case ev.Imported():
                self._add(state, event.experiments)
                state.revision += 1
            case ev.Withdrawn():
                for id in event.experiments:
                    state.leave(self.experiments.pop(id))
                    del state.experiments[id]
                    state.backing.pop(id, None)
                state.exhausted = False
            case ev.StatusSet():
                state.status, state.reason = event.status, event.reason
            case ev.Advised():
                state.hear(event.adviser, Advice.model_validate(event.advice))
            case ev.Consulted():
                state.dialogue.hear(event)
                state.revision += not event.failure
            case ev.Exchanged():
                state.dialogue.tokens += event.exchange.tokens
            case ev.Written():
                state.dialogue.written[event.part] = event
        return state

    def _learn(self, event: ev.Noted | ev.NoteJudged | ev.NotesRemoved) -> CampaignState | None:
        self.knowledge_revision += 1
        match event:
            case ev.Noted():
                self.notes |= {note.id: note for note in event.notes}
                if state := self.campaigns.get(event.campaign):
                    state.notes += [note.id for note in event.notes]
                return state
            case ev.NoteJudged():
                self.notes[event.note] = replace(
                    self.notes[event.note], standing=event.standing, evidence=event.evidence
                )
                self.vouched.pop(event.note, None)
                if event.passage:
                    self.vouched[event.note] = event.passage
            case ev.NotesRemoved():
                self.removed_notes.update(self.notes.pop(id).id for id in event.notes)
        return None

    def _define(self, event: ev.Defined) -> CampaignState:
        self.knowledge_revision += event.campaign in self.campaigns  # its notes may have become private
        tables = {key: self.tables[digest] for key, digest in event.tables.items()}
        campaign = parsed_campaigns.get(event.digest) or Campaign.from_document(event.document | tables)
        self.usage.setdefault(campaign.owner, min(self.usage.values(), default=0.0))
        state = self.campaigns.setdefault(event.campaign, CampaignState(campaign, served_at=event.at))
        state.redefine(campaign)
        return state

    def _add(self, state: CampaignState, experiments: list[Experiment]) -> None:
        for recorded in experiments:
            self.experiments[recorded.id] = experiment = replace(recorded, campaign=state.name)
            state.enter(experiment)

    def _start(self, event: ev.Started) -> CampaignState:
        state = self.campaigns[self.experiments[event.experiments[0]].campaign]
        state.served_at = event.at
        for id in event.experiments:
            state.leave(experiment := self.experiments[id])
            experiment.state, experiment.instrument, experiment.started_at = State.RUNNING, event.instrument, event.at
            experiment.attempts += 1
            state.enter(experiment)
        if event.run:
            run = Run(event.run, event.instrument, event.connection, event.experiments, event.at)
            self.runs[run.id] = self.instruments[run.instrument].runs[run.id] = run
        return state

    def _move(self, event: ev.Moved) -> CampaignState:
        experiment = self.experiments[event.experiment]
        state = self.campaigns[experiment.campaign]
        state.leave(experiment)
        if experiment.state is State.RUNNING and event.state is State.COMPLETED:
            seconds = event.at - experiment.started_at
            state.duration = seconds if state.duration is None else 0.7 * state.duration + 0.3 * seconds
        experiment.state, experiment.detail = event.state, event.detail
        if event.results is not None:
            experiment.results, experiment.notes = event.results, event.notes or {}
        if event.state is State.PROPOSED:
            experiment.instrument = ""
        elif event.state not in (State.RUNNING, State.UNKNOWN):
            experiment.finished_at = event.at
            state.revision += 1
            state.exhausted &= event.state in (State.COMPLETED, State.INFEASIBLE)
        state.enter(experiment)
        return state

    def _close(self, event: ev.Closed) -> CampaignState:
        run = self.runs[event.run]
        instrument, state = (
            self.instruments[run.instrument],
            self.campaigns[self.experiments[run.experiments[0]].campaign],
        )
        if event.report:
            run.reported = self.reports[event.report] = True
        if instrument.runs.pop(run.id, None):
            instrument.busy_seconds += event.at - run.started_at
            self.usage[state.campaign.owner] += event.at - run.started_at
        return state
