"""An operator's commands on instruments, and on experiments that have got stuck."""

from msgspec.structs import replace

from labtide_campaign.errors import InvalidInput, Refused
from labtide_campaign.experiments import Experiment, Origin, State
from labtide_campaign.views import Status
from labtide_scheduler.core import events as ev
from labtide_scheduler.core import records, runs
from labtide_scheduler.core.campaigns import allows
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.stopping import stop_reason

MAX_RESERVATION = 366 * 86400


def hold(lab: Lab, name: str, reason: str, drain: bool, now: float) -> list[ev.Event]:
    """It finishes its runs and starts no more or, with `drain`, only later steps of samples that are under way."""
    instrument = lab.instrument(name)
    if drain and instrument.held and not instrument.draining:
        raise Refused(f"{name} is held ({instrument.held}), and draining would let it work; release it first")
    if instrument.held and instrument.draining == drain and reason in ("", instrument.held):
        return []
    return [ev.Held(at=now, instrument=name, reason=reason or "by an operator", drain=drain)]


def release(lab: Lab, name: str, now: float) -> list[ev.Event]:
    """An operator has seen to the instrument: lift its hold, and free the slots of cancelled runs."""
    over = [run for run in lab.instrument(name).runs.values() if not runs.is_on(lab, run)]
    return [ev.Held(at=now, instrument=name, reason=""), *(ev.Closed(at=now, run=run.id) for run in over)]


def reserve(lab: Lab, name: str, campaign: str, until: float, now: float) -> list[ev.Event]:
    """Until then, it starts only this campaign's work. Without a campaign, the reservation ends."""
    instrument = lab.instrument(name)
    if not campaign:
        return [ev.Reserved(at=now, instrument=name, campaign="")]
    state = lab.campaign(campaign)
    if not now < until <= now + MAX_RESERVATION:
        raise InvalidInput("a reservation must end in the future, and within a year")
    if state.status in (Status.FINISHED, Status.CANCELLED):
        raise Refused(f"{campaign} is {state.status}")
    if not any(instrument.addressed(state.campaign, step) for step in range(len(state.campaign.steps))):
        raise Refused(f"{campaign} has no step that {name} could run")
    if (other := instrument.reservation(now)) and other is not state:
        raise Refused(f"{name} is reserved for {other.name}; see `labtide unreserve`")
    return [ev.Reserved(at=now, instrument=name, campaign=campaign, until=until)]


def settle(lab: Lab, outcome: ev.Outcome, now: float) -> list[ev.Event]:
    """An operator says what became of the step that an unknown experiment was at."""
    experiment = lab.experiment(outcome.experiment)
    if experiment.state is not State.UNKNOWN:
        raise Refused(f"experiment {experiment.id} is {experiment.state}; only an unknown one can be settled")
    records.refuse_oversized(outcome)
    outcome = replace(outcome, detail=outcome.detail or "settled by an operator")
    event = records.judge(lab, experiment, outcome, now)
    if isinstance(event, ev.Moved) and event.state is not outcome.state:
        raise InvalidInput(f"experiment {experiment.id}: {event.detail}")
    return [event, *_freed(lab, experiment, now)]


def retry(lab: Lab, id: str, reason: str, now: float) -> list[ev.Event]:
    """An operator says that it is safe to run the step at which an experiment faulted or became unknown."""
    experiment = lab.experiment(id)
    state = lab.state_of(experiment)
    if experiment.state in (State.PROPOSED, State.WAITING):
        return []
    if experiment.state not in (State.FAULTED, State.UNKNOWN) or experiment.origin is Origin.IMPORTED:
        raise Refused(f"experiment {experiment.id} is {experiment.state}; only a faulted or unknown one can be retried")
    if state.status is Status.CANCELLED:
        raise Refused(f"{state.name} was cancelled")
    if experiment.state is State.FAULTED and (ended := stop_reason(state, now)) and not state.exhausted:
        raise Refused(f"{state.name} starts nothing more: {ended}")
    if experiment.state is State.FAULTED and state.budget_left <= 0:
        raise Refused(f"{state.name} has spent its budget")
    if experiment.step >= len(state.campaign.steps) or not allows(state.campaign, experiment):
        raise Refused(f"{state.name} has changed, and experiment {experiment.id} no longer fits it")
    if experiment.origin is Origin.CONTROL and not experiment.step:
        raise Refused(f"experiment {experiment.id} is a control; once it is settled, a new one runs by itself")
    again = State.WAITING if experiment.step else State.PROPOSED
    moved = ev.Moved(at=now, experiment=experiment.id, state=again, detail=reason or "to be tried again")
    return [moved, *_freed(lab, experiment, now)]


def _freed(lab: Lab, experiment: Experiment, now: float) -> list[ev.Event]:
    """A slot is free once its whole run has been dealt with."""
    run = lab.runs.get(experiment.run)
    if run is None or run.id not in lab.instruments[run.instrument].runs:
        return []
    rest = any(e is not experiment and e.state in (State.RUNNING, State.UNKNOWN) for e in runs.members(lab, run))
    return [] if rest else [ev.Closed(at=now, run=run.id)]
