"""The lab as people see it, with the reason why each campaign waits."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from labtide_campaign.advice import describe
from labtide_campaign.experiments import Experiment, Origin, State
from labtide_campaign.options import PERSON
from labtide_campaign.views import AdviceView, CampaignView, InstrumentView, LabView, Status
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


def lab_view(lab: Lab, live: Live, names: Sequence[str] = ()) -> LabView:
    states = [lab.campaign(name) for name in names] or list(lab.campaigns.values())
    return LabView(
        lab=live.home,
        llm=live.model,
        campaigns=[campaign_view(lab, state, live) for state in states],
        instruments=[instrument_view(lab, instrument, live) for instrument in lab.instruments.values()],
        unknown=[replace(experiment) for state in states for experiment in state.unknown.values()],
    )


def campaign_view(lab: Lab, state: CampaignState, live: Live) -> CampaignView:
    if state.status is Status.RUNNING:
        reason, needs_operator = _why_waiting(lab, state, live)
    else:
        reason, needs_operator = state.reason, state.status is Status.PAUSED and bool(state.reason)
    trust = state.trust()
    if state.status is Status.FINISHED and state.name in live.writing:
        reason += "; the LLM is writing it up"
    return CampaignView(
        name=state.name,
        status=state.status,
        reason=reason,
        needs_operator=needs_operator,
        budget=state.campaign.budget or 0,
        spent=state.spent,
        counts={kind.value: len(members) for kind, members in state.by_state.items() if members},
        objectives=list(state.campaign.objectives),
        front=state.front(),
        unapproved=[replace(e) for e in state.proposed.values() if state.needs_approval(e)],
        in_doubt=list(map(replace, state.in_doubt.values())),
        advice=[
            AdviceView(
                adviser=counsel.adviser,
                where=describe(counsel.advice.where),
                confidence=counsel.advice.confidence,
                trust=trust.get(counsel.adviser, 1.0),
                reason=counsel.advice.reason,
            )
            for counsel in state.advice()
        ],
        llm=_llm_news(state, live),
        writing=state.name in live.writing,
    )


def instrument_view(lab: Lab, instrument: InstrumentState, live: Live) -> InstrumentView:
    runs, reservation = instrument.runs.values(), instrument.reservation(live.now)
    state, reason, since = "busy" if runs else "idle", "", 0.0
    if instrument.held:
        state, reason, since = "held", instrument.held, instrument.held_at
        if instrument.draining:
            state = "draining" if runs or _still_needed(lab, instrument) else "drained"
    elif instrument.name in live.silent:
        state, reason, since = "silent", "its controller isn't calling", live.silent[instrument.name]
    elif instrument.bookings and not runs:
        reason = f"secured for {next(iter(instrument.bookings[0].experiments))}"
    return InstrumentView(
        name=instrument.name,
        kind=instrument.kind,
        state=state,
        reason=reason,
        since=since,
        reserved_for=reservation.name if reservation else "",
        reserved_until=instrument.reserved_until if reservation else 0.0,
        slots=instrument.equipment.slots,
        running=[id for run in runs for id in run.experiments],
        progress="; ".join(filter(None, ((live.progress or {}).get(run.id) for run in runs))),
        busy_seconds=instrument.busy_seconds + sum(live.now - run.started_at for run in runs),
    )


def _still_needed(lab: Lab, instrument: InstrumentState) -> bool:
    """Whether a sample that was begun before the drain may yet come to it."""
    return any(
        sample.started_at <= instrument.held_at and instrument.addressed(state.campaign, step)
        for state in lab.campaigns.values()
        for sample in (*state.running.values(), *state.waiting.values())
        for step in range(sample.step + (sample.state is State.RUNNING), len(state.campaign.steps))
    )


def _llm_news(state: CampaignState, live: Live) -> str:
    if (query := state.dialogue.last_query) is None:
        return "no answer yet" if live.model and state.campaign.llm.strategy != "none" else ""
    return f"{query.failure}: {query.detail}" if query.failure else f"advised after {query.results} results"


def _why_waiting(lab: Lab, state: CampaignState, live: Live) -> tuple[str, bool]:
    """The reason, and whether only a person can help."""
    on_paper = sum(not lab.runs[experiment.run].connection for experiment in state.running.values())
    if len(state.running) > on_paper:
        return f"{len(state.running)} running" + (f", {len(state.waiting)} waiting" if state.waiting else ""), False
    ready = next(jobs.ready(lab, state), None)
    if state.unknown and ready is None and (state.waiting or stop_reason(state, live.now)):
        lost = next(iter(state.unknown.values()))
        reason = f"experiment {lost.id} is unknown ({lost.detail}); see `labtide settle`"
        return reason, not any(experiment.instrument in live.silent for experiment in state.unknown.values())
    if ready is None and (unapproved := sum(map(state.needs_approval, state.proposed.values()))):
        return f"{unapproved} waiting for approval; see `labtide approve`", True
    if ready is None and on_paper:
        return f"{on_paper} on a worksheet; see `labtide hand-in`", True
    job = ready or Job(state, [Experiment(id="", parameters={}, origin=Origin.MODEL, campaign=state.name)])
    for step in (job.step, *job.to_secure):
        if blocked := _why_no_instrument(lab, job, step, live):
            return blocked
    if ready:
        kinds = " and a free ".join(state.campaign.steps[step].kind for step in (job.step, *job.to_secure))
        return f"waiting for a free {kinds}" + (" at once" if job.to_secure else ""), False
    return "waiting for the LLM's advice" if state.name in live.awaiting_advice else "planning", False


def _why_no_instrument(lab: Lab, job: Job, step: int, live: Live) -> tuple[str, bool] | None:
    wanted, obstacles = job.campaign.steps[step], []
    if wanted.kind == PERSON:
        person = lab.instruments.get(wanted.name or PERSON)
        return (person and _obstacle(lab, job, step, person, live)) or ("waiting for `labtide worksheet`", True)
    for instrument in lab.of_kind(wanted.kind):
        if instrument.addressed(job.campaign, step):
            if (obstacle := _obstacle(lab, job, step, instrument, live)) is None:
                return None
            obstacles.append(obstacle)
    if not obstacles:
        named = f" named {wanted.name}" if wanted.name else ""
        return f"waiting for an instrument of kind {wanted.kind}{named} to connect", False
    return "; ".join(reason for reason, _ in obstacles[:3]), all(stuck for _, stuck in obstacles)


def _obstacle(lab: Lab, job: Job, step: int, instrument: InstrumentState, live: Live) -> tuple[str, bool] | None:
    name, samples = instrument.name, [experiment for experiment in job.experiments if experiment.id]
    if reason := instrument.closed_to(job.experiments[0], live.now, job.booked_on(instrument)):
        return (f"{reason}; see `labtide release`", True) if instrument.held else (reason, False)
    if name in live.silent:
        return f"{name} is silent", False
    if reason := instrument.objection_to(job.campaign, step, samples):
        return f"{name} can't run it: {reason}", True
    stuck = [
        lab.experiments[run.experiments[0]]
        for run in instrument.runs.values()
        if run.connection != instrument.connection
    ]
    stuck += [lab.experiments[next(iter(booking.experiments))] for booking in instrument.bookings]
    stuck = [experiment for experiment in stuck if experiment.state not in (State.RUNNING, State.WAITING)]
    if len(stuck) >= instrument.equipment.slots:
        verb = "settle" if stuck[0].state is State.UNKNOWN else "release"
        return f"{name} is taken up by {stuck[0].state} experiment {stuck[0].id}; see `labtide {verb}`", True
    return None
