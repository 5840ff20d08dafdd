"""Commands of the instrument protocol, and an operator's ways out when it has lost track."""

import hashlib
from collections.abc import Container, Sequence

import msgspec

from labtide_campaign.equipment import Equipment
from labtide_campaign.errors import InvalidInput, NotFound, Refused
from labtide_campaign.experiments import Experiment, State
from labtide_campaign.views import Status
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.decisions import MOST_ATTEMPTS
from labtide_scheduler.core.lab import InstrumentState, Lab, Run
from labtide_scheduler.core.records import judge
from labtide_scheduler.core.sharing import objection
from labtide_scheduler.core.stopping import stop_reason

_ON = (State.RUNNING, State.UNKNOWN)


def register(lab: Lab, equipment: Equipment, connection: str, accounted: Container[str], now: float) -> list[ev.Event]:
    """Ends the instrument's previous connection. What it had started and doesn't account for becomes unknown."""
    if not all(name.strip() and name.isprintable() for name in (equipment.name, equipment.kind)) or equipment.slots < 1:
        raise InvalidInput("an instrument needs a name, a kind and at least one slot")
    events: list[ev.Event] = [ev.Registered(at=now, equipment=equipment, connection=connection)]
    for run in lab.instruments[equipment.name].runs.values() if equipment.name in lab.instruments else ():
        if run.id not in accounted:
            events += lose(lab, run, f"{equipment.name} connected again without it", now)
    return events


def connected(lab: Lab, connection: str) -> InstrumentState:
    if connection not in lab.connections:
        raise NotFound("this lab doesn't know that connection; register first")
    instrument = lab.instruments[lab.connections[connection]]
    if instrument.connection != connection:
        raise Refused(f"another controller has registered as {instrument.equipment.name}")
    return instrument


def start(lab: Lab, connection: str, run: str, granted: Sequence[str] | None, now: float) -> list[ev.Event]:
    """Only the connection that started a run may start it again, and only while the run is still on."""
    instrument = connected(lab, connection)
    if run in lab.runs:
        if lab.runs[run].connection != connection or run not in instrument.runs:
            raise Refused(f"run {run} has already been started")
        return []
    if granted is None or not all(
        id in lab.experiments and lab.experiments[id].state is State.PROPOSED for id in granted
    ):
        raise Refused(f"the grant of run {run} has lapsed")
    state = lab.campaigns[lab.experiments[granted[0]].campaign]
    room = min(state.budget_left, max(state.campaign.in_flight, len(granted)) - len(state.running))
    if state.status is not Status.RUNNING or stop_reason(state, now) or len(granted) > room:
        raise Refused(f"{state.name} starts nothing now")
    if (
        instrument.held
        or len(instrument.runs) >= instrument.equipment.slots
        or objection(state.campaign, instrument.equipment)
    ):
        raise Refused(f"{instrument.equipment.name} can't take it now")
    return [
        ev.Started(
            at=now, experiments=list(granted), run=run, instrument=instrument.equipment.name, connection=connection
        )
    ]


def lose(lab: Lab, run: Run, why: str, now: float) -> list[ev.Event]:
    return _move_all(lab, run, State.RUNNING, State.UNKNOWN, why, now)


def regain(lab: Lab, run: Run, now: float) -> list[ev.Event]:
    return _move_all(lab, run, State.UNKNOWN, State.RUNNING, "", now)


def _move_all(lab: Lab, run: Run, old: State, new: State, detail: str, now: float) -> list[ev.Event]:
    moving = (id for id in run.experiments if lab.experiments[id].state is old)
    return [ev.Moved(at=now, experiment=id, state=new, detail=detail) for id in moving]


def should_stop(lab: Lab, run: Run) -> bool:
    experiments = [lab.experiments[id] for id in run.experiments]
    cancelled = lab.campaigns[experiments[0].campaign].status is Status.CANCELLED
    return cancelled or not any(experiment.state in _ON for experiment in experiments)


def report_digest(run: str, outcomes: Sequence[ev.Outcome]) -> str:
    return hashlib.blake2b(msgspec.json.encode([run, outcomes], order="sorted"), digest_size=12).hexdigest()


def report(lab: Lab, run_id: str, outcomes: Sequence[ev.Outcome], now: float) -> list[ev.Event]:
    """A resend changes nothing. Whatever else can't be used is journalled as stray."""
    if (digest := report_digest(run_id, outcomes)) in lab.reports:
        return []
    stray = ev.Stray(at=now, run=run_id, report=digest, outcomes=list(outcomes))
    if (run := lab.runs.get(run_id)) is None or run.reported:
        return [stray]
    by_id = {outcome.experiment: outcome for outcome in outcomes}
    events: list[ev.Event] = [ev.Closed(at=now, run=run_id, report=digest)]
    unused = len(by_id) < len(outcomes) or not by_id.keys() <= set(run.experiments)
    for id in run.experiments:
        outcome = by_id.get(id) or ev.Outcome(experiment=id, state=State.FAULTED, detail="the report left it out")
        consequences = _consequences(lab, run, lab.experiments[id], outcome, now)
        events += consequences
        unused |= not any(isinstance(event, ev.Moved) for event in consequences)
    return [*events, stray] if unused else events


def _consequences(lab: Lab, run: Run, experiment: Experiment, outcome: ev.Outcome, now: float) -> list[ev.Event]:
    moved = judge(lab, experiment, outcome, now)
    if moved.state in (State.COMPLETED, State.INFEASIBLE):
        return [moved]  # a late result always wins
    retry = outcome.state is State.FAULTED and outcome.retry
    hold = ev.Held(at=now, instrument=run.instrument, reason=f"experiment {experiment.id}: {moved.detail or 'fault'}")
    if experiment.state not in _ON:  # cancelled or settled meanwhile
        return (
            [hold]
            if outcome.state is State.FAULTED and not retry and run.id in lab.instruments[run.instrument].runs
            else []
        )
    if moved.state is State.CANCELLED:
        return [moved]
    if not retry or experiment.attempts >= MOST_ATTEMPTS:
        return [moved, hold]
    state = lab.campaigns[experiment.campaign]
    space = state.campaign.space
    if state.status is not Status.CANCELLED and space.allows(space.encode([experiment.parameters]))[0]:
        moved.state = State.PROPOSED
    return [moved]


def settle(lab: Lab, outcome: ev.Outcome, now: float) -> list[ev.Event]:
    """An operator says what became of an unknown experiment. Its slot is free once its whole run is settled."""
    experiment = lab.experiment(outcome.experiment)
    if experiment.state is not State.UNKNOWN:
        raise Refused(f"experiment {experiment.id} is {experiment.state}; only an unknown one can be settled")
    moved = judge(lab, experiment, outcome, now)
    if moved.state is not outcome.state:
        raise InvalidInput(f"experiment {experiment.id}: {moved.detail}")
    if not experiment.instrument:
        return [moved]
    run = next(run for run in lab.instruments[experiment.instrument].runs.values() if experiment.id in run.experiments)
    rest = any(lab.experiments[id].state is State.UNKNOWN for id in run.experiments if id != experiment.id)
    return [moved] if rest else [moved, ev.Closed(at=now, run=run.id)]


def release(lab: Lab, name: str, now: float) -> list[ev.Event]:
    """An operator has seen to the instrument: lift its hold, and free the slots of cancelled runs."""
    instrument = lab.instrument(name)
    over = [
        run for run in instrument.runs.values() if all(lab.experiments[id].state not in _ON for id in run.experiments)
    ]
    return [ev.Held(at=now, instrument=name, reason=""), *(ev.Closed(at=now, run=run.id) for run in over)]
