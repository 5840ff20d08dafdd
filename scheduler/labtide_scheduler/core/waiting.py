"""Why a campaign waits."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from labtide_campaign.experiments import Experiment, Origin, State
from labtide_campaign.options import PERSON
from labtide_campaign.views import Status
from labtide_scheduler.core import jobs
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.instrument_state import InstrumentState
from labtide_scheduler.core.jobs import Job
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.stopping import stop_reason


@dataclass(frozen=True)
class Live:
    """What the running scheduler knows and the journal doesn't."""

    now: float
    home: str = ""
    model: str = ""
    silent: Mapping[str, float] = field(default_factory=dict)
    """Instruments that haven't been heard from for a lease, and since when."""
    progress: Mapping[str, str] | None = None
    """By run."""
    awaiting_advice: Container[str] = ()
    writing: Container[str] = ()


class Cause(StrEnum):
    RESULTS = "results"
    TURN = "turn"
    """Its instruments are busy or reserved."""
    PLANNER = "planner"
    ADVICE = "advice"
    APPROVAL = "approval"
    WORKSHEET = "worksheet"
    UNKNOWN = "unknown"
    INSTRUMENT = "instrument"
    """Each one that could serve it is held, silent or taken up."""
    NO_INSTRUMENT = "no_instrument"
    """None has connected, or none can run it."""
    SET_ASIDE = "set_aside"
    """Labtide has paused it."""


class Wait(NamedTuple):
    cause: Cause | None
    """None if it has ended, or a person has paused it."""
    reason: str
    needs_operator: bool = False
    """Whether only a person can help."""
    job: Job | None = None
    """What it would run next, if some instrument is fit for that."""


def wait_of(lab: Lab, state: CampaignState, live: Live) -> Wait:
    if state.status is not Status.RUNNING:
        set_aside = state.status is Status.PAUSED and bool(state.reason)
        return Wait(Cause.SET_ASIDE if set_aside else None, state.reason, set_aside)
    on_paper = sum(not lab.runs[experiment.run].connection for experiment in state.running.values() if experiment.run)
    if len(state.running) > on_paper:
        return Wait(
            Cause.RESULTS, f"{len(state.running)} running" + f", {len(state.waiting)} waiting" * bool(state.waiting)
        )
    if not state.campaign.steps:  # it is an Optimizer's
        return Wait(None, "")
    ready = next(jobs.ready(lab, state), None)
    if state.unknown and ready is None and (state.waiting or stop_reason(state, live.now)):
        lost = next(iter(state.unknown.values()))
        reason = f"experiment {lost.id} is unknown ({lost.detail}); see `labtide settle`"
        return Wait(Cause.UNKNOWN, reason, not any(e.instrument in live.silent for e in state.unknown.values()))
    if ready is None and (unapproved := sum(map(state.needs_approval, state.proposed.values()))):
        return Wait(Cause.APPROVAL, f"{unapproved} waiting for approval; see `labtide approve`", True)
    if ready is None and on_paper:
        return Wait(Cause.WORKSHEET, f"{on_paper} on a worksheet; see `labtide hand-in`", True)
    job = ready or Job(state, [Experiment(id="", parameters={}, origin=Origin.MODEL, campaign=state.name)])
    for step in (job.step, *job.to_secure):
        if blocked := _why_no_instrument(lab, job, step, live):
            return blocked
    if ready:
        kinds = " and a free ".join(state.campaign.steps[step].kind for step in (job.step, *job.to_secure))
        return Wait(Cause.TURN, f"waiting for a free {kinds}" + (" at once" if job.to_secure else ""), job=job)
    if state.name in live.awaiting_advice:
        return Wait(Cause.ADVICE, "waiting for the LLM's advice", job=job)
    return Wait(Cause.PLANNER, "planning", job=job)


def could_run(lab: Lab, instrument: InstrumentState, job: Job, live: Live) -> bool:
    return instrument.addressed(job.campaign, job.step) and not _obstacle(lab, job, job.step, instrument, live)


def _why_no_instrument(lab: Lab, job: Job, step: int, live: Live) -> Wait | None:
    wanted, obstacles = job.campaign.steps[step], []
    if wanted.kind == PERSON:
        person = lab.instruments.get(wanted.name or PERSON)
        obstacle = person and _obstacle(lab, job, step, person, live)
        return obstacle or Wait(Cause.WORKSHEET, "ready to be done by hand; see `labtide worksheet`", True)
    for instrument in lab.of_kind(wanted.kind):
        if instrument.addressed(job.campaign, step):
            if (obstacle := _obstacle(lab, job, step, instrument, live)) is None:
                return None
            obstacles.append(obstacle)
    if not obstacles:
        named = f" named {wanted.name}" if wanted.name else ""
        return Wait(Cause.NO_INSTRUMENT, f"waiting for an instrument of kind {wanted.kind}{named} to connect")
    causes = {obstacle.cause for obstacle in obstacles}
    return Wait(
        next(cause for cause in Cause if cause in causes),  # the one that clears most easily
        "; ".join(obstacle.reason for obstacle in obstacles[:3]),
        all(obstacle.needs_operator for obstacle in obstacles),
    )


def _obstacle(lab: Lab, job: Job, step: int, instrument: InstrumentState, live: Live) -> Wait | None:
    name = instrument.name
    if reason := instrument.closed_to(job.experiments[0], live.now, job.booked_on(instrument)):
        held = Wait(Cause.INSTRUMENT, f"{reason}; see `labtide release`", True)
        return held if instrument.held else Wait(Cause.TURN, reason)
    if name in live.silent:
        return Wait(Cause.INSTRUMENT, f"{name} is silent")
    if reason := instrument.objection_to(job.campaign, step, [e for e in job.experiments if e.id]):
        return Wait(Cause.NO_INSTRUMENT, f"{name} can't run it: {reason}", True)
    stuck = [
        lab.experiments[run.experiments[0]]
        for run in instrument.runs.values()
        if run.connection != instrument.connection
    ]
    stuck += [lab.experiments[next(iter(booking.experiments))] for booking in instrument.bookings]
    stuck = [experiment for experiment in stuck if experiment.state not in (State.RUNNING, State.WAITING)]
    if len(stuck) >= instrument.equipment.slots:
        verb = "settle" if stuck[0].state is State.UNKNOWN else "release"
        reason = f"{name} is taken up by {stuck[0].state} experiment {stuck[0].id}; see `labtide {verb}`"
        return Wait(Cause.INSTRUMENT, reason, True)
    return None
