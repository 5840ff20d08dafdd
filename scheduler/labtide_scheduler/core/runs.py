"""Commands of the instrument protocol."""

import hashlib
from collections import Counter
from collections.abc import Container, Sequence

import msgspec

from labtide_campaign.equipment import Equipment
from labtide_campaign.errors import InvalidInput, NotFound, Refused
from labtide_campaign.experiments import Experiment, Origin, State
from labtide_campaign.options import PERSON
from labtide_campaign.views import Status
from labtide_scheduler.core import events as ev
from labtide_scheduler.core import records, recovery
from labtide_scheduler.core.campaign_state import MEASURED
from labtide_scheduler.core.campaigns import allows
from labtide_scheduler.core.decisions import MOST_ATTEMPTS
from labtide_scheduler.core.instrument_state import InstrumentState, Run
from labtide_scheduler.core.jobs import Job
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.stopping import stop_reason
from labtide_scheduler.core.work_queue import Grant

MAX_SLOTS = 10_000
MAX_DESCRIPTION = 2**20
"""Bytes of what an instrument says about itself."""
FAULTS_TO_HOLD = 3
"""Runs in a row, even if each was safe to try again."""
_ON = (State.RUNNING, State.UNKNOWN)


def register(lab: Lab, equipment: Equipment, connection: str, accounted: Container[str], now: float) -> list[ev.Event]:
    """Ends the instrument's previous connection. What it had started and doesn't account for becomes unknown."""
    if not all(name.strip() and name.isprintable() and len(name) <= 500 for name in (equipment.name, equipment.kind)):
        raise InvalidInput("an instrument needs a name and a kind, each of up to 500 printable characters")
    if not 1 <= equipment.slots <= MAX_SLOTS or len(msgspec.json.encode(equipment)) > MAX_DESCRIPTION:
        raise InvalidInput(f"an instrument may have 1 to {MAX_SLOTS:,} slots, and 1 MiB of inputs and outputs")
    known = lab.instruments.get(equipment.name)
    if PERSON in (equipment.name, equipment.kind, known and known.kind):
        raise InvalidInput(f"{equipment.name}: the name and the kind of a person are kept for worksheets")
    events: list[ev.Event] = [ev.Registered(at=now, equipment=equipment, connection=connection)]
    for run in known.runs.values() if known else ():
        if run.id not in accounted:
            events += lose(lab, run, f"{equipment.name} connected again without it", now)
    return events


def connected(lab: Lab, connection: str) -> InstrumentState:
    if not connection or connection not in lab.connections:
        raise NotFound("this lab doesn't know that connection; register first")
    instrument = lab.instruments[lab.connections[connection]]
    if instrument.connection != connection:
        raise superseded(instrument.name)
    return instrument


def superseded(name: str) -> Refused:
    return Refused(f"another controller has registered as {name}")


def start(lab: Lab, connection: str, run: str, grant: Grant | None, now: float) -> list[ev.Event]:
    """Only the connection that started a run may start it again, and only while the run is still on."""
    instrument = connected(lab, connection)
    if run in lab.runs:
        if lab.runs[run].connection != connection or run not in instrument.runs:
            raise Refused(f"run {run} has already been started")
        return []
    if grant is None or not _still_ready(lab, job := grant.job):
        raise Refused(f"the grant of run {run[:100]} has lapsed")
    state, size = job.state, len(job.experiments)
    room = min(state.budget_left, max(state.campaign.in_flight, size) - state.under_way)
    if job.step == 0 and (state.status is not Status.RUNNING or stop_reason(state, now) or size > room):
        raise Refused(f"{state.name} starts nothing now")
    needed = Counter([instrument.name, *grant.secured])
    for step, name in enumerate([instrument.name, *grant.secured], job.step):
        other = lab.instruments[name]
        booked = job.booked_on(other)
        if (
            other.free_slots + booked < needed[name]
            or not other.addressed(job.campaign, step)
            or other.closed_to(job.experiments[0], now, booked)
            or other.objection_to(job.campaign, step, job.experiments)
        ):
            raise Refused(f"{name} can't take it now")
    ids = [experiment.id for experiment in job.experiments]
    started = ev.Started(
        at=now, experiments=ids, run=run, instrument=instrument.name, connection=connection, secured=grant.secured
    )
    return [*introduce(lab, job, now), started]


def introduce(lab: Lab, job: Job, now: float) -> list[ev.Event]:
    """A control becomes an experiment of its campaign only when it starts."""
    new = job.experiments[0].id not in lab.experiments
    return [ev.Queued(at=now, campaign=job.state.name, experiments=job.experiments)] if new else []


def _still_ready(lab: Lab, job: Job) -> bool:
    state, first = job.state, job.experiments[0]
    if lab.campaigns.get(state.name) is not state or state.campaign is not job.campaign:
        return False
    if first.origin is Origin.CONTROL and not first.run:
        return first.id not in lab.experiments
    ready = state.waiting if job.step else state.proposed
    booked = job.booking is None or all(e.id in job.booking.experiments for e in job.experiments)
    return booked and all(e.id in ready and e.step == job.step for e in job.experiments)


def members(lab: Lab, run: Run) -> list[Experiment]:
    return [experiment for id in run.experiments if run.has(experiment := lab.experiments[id])]


def is_on(lab: Lab, run: Run) -> bool:
    """Whether a result is still expected of it."""
    return any(experiment.state in _ON for experiment in members(lab, run))


def lose(lab: Lab, run: Run, why: str, now: float) -> list[ev.Event]:
    return _move_all(lab, run, State.RUNNING, State.UNKNOWN, why, now)


def regain(lab: Lab, run: Run, now: float) -> list[ev.Event]:
    return _move_all(lab, run, State.UNKNOWN, State.RUNNING, "", now)


def _move_all(lab: Lab, run: Run, old: State, new: State, detail: str, now: float) -> list[ev.Event]:
    return [ev.Moved(at=now, experiment=e.id, state=new, detail=detail) for e in members(lab, run) if e.state is old]


def should_stop(lab: Lab, run: Run) -> bool:
    return lab.state_of(lab.experiments[run.experiments[0]]).status is Status.CANCELLED or not is_on(lab, run)


def report_digest(run: str, outcomes: Sequence[ev.Outcome]) -> str:
    return hashlib.blake2b(msgspec.json.encode([run, outcomes], order="sorted"), digest_size=12).hexdigest()


def recognised(lab: Lab, run: str, outcomes: Sequence[ev.Outcome]) -> bool:
    return run in lab.runs or lab.strays.get(report_digest(run, outcomes), False)


def report(
    lab: Lab, run_id: str, outcomes: Sequence[ev.Outcome], now: float, campaign: str = "", step: int = 0
) -> list[ev.Event]:
    """A resend changes nothing. Whatever else can't be used is journalled as stray."""
    run, digest = lab.runs.get(run_id), report_digest(run_id, outcomes)
    if digest in lab.strays or (run and run.report == digest):
        return []
    stray = ev.Stray(at=now, run=run_id, report=digest, outcomes=list(outcomes))
    if run is None:
        adopted = recovery.adopt(lab, campaign, step, outcomes, now)
        stray.adopted = bool(adopted)
        return [*adopted, stray]
    if run.report:
        return [stray]
    by_id, instrument = {outcome.experiment: outcome for outcome in outcomes}, lab.instruments[run.instrument]
    events: list[ev.Event] = []
    unused = len(by_id) < len(outcomes) or not by_id.keys() <= set(run.experiments)
    for id in run.experiments:
        outcome = by_id.get(id) or ev.Outcome(experiment=id, state=State.FAULTED, detail="the report left it out")
        consequences = _consequences(lab, run, lab.experiments[id], outcome, now)
        events += consequences
        unused |= records.oversized(outcome) or all(isinstance(event, ev.Held) for event in consequences)
    faulted = bool(outcomes) and all(outcome.state is State.FAULTED for outcome in outcomes)
    holds = [event for event in events if isinstance(event, ev.Held)]
    if faulted and instrument.faults + 1 >= FAULTS_TO_HOLD:
        reason = f"{FAULTS_TO_HOLD} faults in a row, the last: {outcomes[0].detail[:200] or 'fault'}"
        holds.append(ev.Held(at=now, instrument=run.instrument, reason=reason))
    holdable = instrument.kind != PERSON and run.id in instrument.runs  # or an operator has been there since
    return [
        ev.Closed(at=now, run=run_id, report=digest, faulted=faulted),
        *(event for event in events if not isinstance(event, ev.Held)),
        *holds[:holdable],
        *([stray] if unused else []),
    ]


def _consequences(lab: Lab, run: Run, experiment: Experiment, outcome: ev.Outcome, now: float) -> list[ev.Event]:
    if not run.has(experiment):
        return []
    state, event = lab.state_of(experiment), records.judge(lab, experiment, outcome, now)
    if isinstance(event, ev.Advanced):
        return [] if experiment.state in (*MEASURED, State.RETRACTED) else [event]
    if event.state in MEASURED:
        return [event]  # a late result always wins
    retry = outcome.state is State.FAULTED and outcome.retry
    hold = ev.Held(at=now, instrument=run.instrument, reason=f"experiment {experiment.id}: {event.detail or 'fault'}")
    if experiment.state not in _ON:  # cancelled or settled meanwhile
        return [hold] if outcome.state is State.FAULTED and not retry else []
    if event.state is State.CANCELLED:
        return [event]
    if not retry or experiment.attempts >= MOST_ATTEMPTS:
        return [event, hold]
    if state.status is Status.CANCELLED:
        return [event]
    if experiment.step:
        event.state = State.WAITING
    elif experiment.origin is not Origin.CONTROL and allows(state.campaign, experiment):  # a control is due again
        event.state = State.PROPOSED
    return [event]
