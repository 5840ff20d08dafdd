"""A lab's whole state: the fold of its events."""

import random
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from labtide_campaign.advice import Advice
from labtide_campaign.attachments import Attachment
from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput, NotFound, suggest
from labtide_campaign.experiments import Experiment, Origin, State
from labtide_campaign.notes import Note
from labtide_campaign.tables import Table
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.campaign_state import MEASURED, CampaignState
from labtide_scheduler.core.instrument_state import Booking, InstrumentState, Run
from labtide_scheduler.core.sharing import Pool, Rank

parsed_campaigns: weakref.WeakValueDictionary[str, Campaign] = weakref.WeakValueDictionary()
"""By digest. It saves checking a large campaign again when its event is applied."""


class Lab:
    def __init__(self, history: Iterable[ev.Event] = ()) -> None:
        self.campaigns: dict[str, CampaignState] = {}
        self.experiments: dict[str, Experiment] = {}
        self.instruments: dict[str, InstrumentState] = {}
        self.connections: dict[str, str] = {}
        """Every connection there has been, and its instrument's name."""
        self.runs: dict[str, Run] = {}
        self.strays: dict[str, bool] = {}
        """The digest of every stray report, and whether its results were adopted."""
        self.bookings: dict[str, dict[int, Booking]] = {}
        """Secured slots, by experiment and step."""
        self.tables: dict[str, Table] = {}
        self.files: dict[str, list[Attachment]] = {}
        """By experiment."""
        self.tokens: dict[str, ev.TokenIssued] = {}
        """Those in force, by their digest."""
        self.restored = False
        self.announced: set[str] = set()
        self.pools: defaultdict[str, Pool] = defaultdict(Pool)
        """By kind of instrument."""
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

    def state_of(self, experiment: Experiment) -> CampaignState:
        return self.campaigns[experiment.campaign]

    def of_kind(self, kind: str) -> Iterator[InstrumentState]:
        return (instrument for instrument in self.instruments.values() if instrument.kind == kind)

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
            case ev.Planned():
                return self._apply_to(self.campaigns[event.campaign], event)
            case ev.Advanced():
                return self._advance(event)
            case ev.Edited():
                return self._edit(event)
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
            case ev.Announced():
                self.announced = (self.announced | set(event.new)) - set(event.over)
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
                self.instruments[event.instrument].hold(event.reason, event.drain, event.at)
            case ev.Reserved():
                instrument = self.instruments[event.instrument]
                instrument.reserved_for, instrument.reserved_until = self.campaigns.get(event.campaign), event.until
            case ev.Stray():
                self.strays[event.report] = event.adopted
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
            case ev.Imported() | ev.Queued():
                self._add(state, event.experiments)
                state.revision += 1
            case ev.Approved():
                for id in event.experiments:
                    self.experiments[id].approved = True
            case ev.Doubted():
                for id in event.experiments:
                    state.leave(experiment := self.experiments[id])
                    experiment.review = event.reason
                    state.enter(experiment)
                state.revision += 1
            case ev.Withdrawn():
                for id in event.experiments:
                    state.leave(self.experiments.pop(id))
                    del state.experiments[id]
                    state.backing.pop(id, None)
                state.exhausted = False
            case ev.StatusSet():
                state.status, state.reason, state.status_at = event.status, event.reason, event.at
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
        state = self.campaigns.setdefault(event.campaign, CampaignState(campaign, served_at=event.at))
        state.redefine(campaign)
        return state

    def _add(self, state: CampaignState, experiments: list[Experiment]) -> None:
        for recorded in experiments:
            self.experiments[recorded.id] = experiment = replace(recorded, campaign=state.name)
            state.enter(experiment)

    def _start(self, event: ev.Started) -> CampaignState:
        first = self.experiments[event.experiments[0]]
        state, step, under_way = self.state_of(first), first.step, bool(first.attempts or first.route)
        state.served_at, booked = event.at, step in self.bookings.get(first.id, ())
        for id in self.bookings[first.id][step].experiments.keys() - set(event.experiments) if booked else ():
            self._unbook(id)  # a well that has missed its plate's slot takes its turn like any other sample
        for id in event.experiments:
            state.leave(experiment := self.experiments[id])
            experiment.state, experiment.detail = State.RUNNING, ""
            experiment.instrument, experiment.run = event.instrument, event.run
            experiment.started_at = experiment.started_at if step else event.at
            experiment.attempts += 1
            state.enter(experiment)
            self._unbook(id, step)
            if state.campaign.controls:
                state.started_on.setdefault(event.instrument, []).append(experiment)
        if not event.run:
            return state
        instrument = self.instruments[event.instrument]
        share = self.pools[instrument.kind].serve(Rank(under_way, state.campaign.priority), event.at)
        charge = share.charge(state.campaign.owner)
        run = Run(event.run, instrument.name, event.connection, event.experiments, step, event.at, charge)
        self.runs[run.id] = instrument.runs[run.id] = run
        instrument.recent.append(run)
        instrument.secured_last = booked
        for later, name in enumerate(event.secured, step + 1):
            booking = Booking(self.instruments[name], later, dict.fromkeys(event.experiments))
            booking.instrument.bookings.append(booking)
            for id in event.experiments:
                self.bookings.setdefault(id, {})[later] = booking
        return state

    def _unbook(self, id: str, step: int | None = None) -> None:
        """The experiment no longer needs the slot that was secured for this step, or any."""
        if (bookings := self.bookings.get(id)) is None:
            return
        for booking in [bookings.pop(at) for at in list(bookings) if step in (None, at)]:
            del booking.experiments[id]
            if not booking.experiments:
                booking.instrument.bookings.remove(booking)
        if not bookings:
            del self.bookings[id]

    def _advance(self, event: ev.Advanced) -> CampaignState:
        experiment = self.experiments[event.experiment]
        (state := self.state_of(experiment)).leave(experiment)
        experiment.route, experiment.previous = (
            (*experiment.route, experiment.instrument),
            experiment.previous | event.outputs,
        )
        experiment.state, experiment.instrument, experiment.attempts = event.state, "", 0
        experiment.results, experiment.notes = {}, {}
        if event.state is State.WAITING:
            experiment.detail = ""
        else:
            self._unbook(experiment.id)
        state.enter(experiment)
        return state

    def _move(self, event: ev.Moved) -> CampaignState:
        experiment = self.experiments[event.experiment]
        (state := self.state_of(experiment)).leave(experiment)
        if experiment.state is State.RUNNING and event.state is State.COMPLETED:
            seconds = event.at - experiment.started_at
            state.duration = seconds if state.duration is None else 0.7 * state.duration + 0.3 * seconds
        if event.results is not None:
            if experiment.state in (*MEASURED, State.RETRACTED):
                earlier = {} if experiment.state is State.INFEASIBLE else experiment.results
                state.replaced.setdefault(experiment.id, []).append(earlier)
            experiment.results, experiment.notes = event.results, event.notes or {}
        experiment.state, experiment.detail = event.state, event.detail
        if event.state in (State.PROPOSED, State.WAITING):
            experiment.instrument, experiment.finished_at = "", 0.0
        elif event.state not in (State.RUNNING, State.UNKNOWN):
            experiment.finished_at = event.at
            state.revision += 1
            state.exhausted &= event.state in (*MEASURED, State.REJECTED)
        if event.state not in (State.RUNNING, State.UNKNOWN):
            self._unbook(experiment.id)
        state.enter(experiment)
        return state

    def _edit(self, event: ev.Edited) -> CampaignState:
        experiment = self.experiments[event.experiment]
        (state := self.state_of(experiment)).origins[experiment.origin] -= 1
        experiment.parameters, experiment.origin = event.parameters, Origin.OPERATOR
        experiment.advisers, experiment.fallback = (), ""
        state.origins[experiment.origin] += 1
        state.backing.pop(experiment.id, None)
        state.revision, state.exhausted = state.revision + 1, False
        return state

    def _close(self, event: ev.Closed) -> CampaignState:
        run = self.runs[event.run]
        instrument, run.report = self.instruments[run.instrument], event.report
        if instrument.runs.pop(run.id, None):
            instrument.busy_seconds += event.at - run.started_at
            run.ended_at = event.at
            if event.report:
                run.charge.correct(event.at - run.started_at)
                instrument.faults = instrument.faults + 1 if event.faulted else 0
        return self.state_of(self.experiments[run.experiments[0]])
