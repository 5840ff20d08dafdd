"""What a campaign has ready for an instrument."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from labtide_campaign.campaign import Campaign
from labtide_campaign.experiments import Experiment, Origin
from labtide_campaign.options import Step
from labtide_campaign.views import Status
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.instrument_state import Booking, InstrumentState
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.sharing import Rank


@dataclass(eq=False)
class Job:
    """Work for one slot: a step of one experiment, or of one plate."""

    state: CampaignState
    experiments: list[Experiment]
    booking: Booking | None = None
    """The slot that is secured for it."""
    campaign: Campaign = field(init=False)
    step: int = field(init=False)
    rank: Rank = field(init=False)

    def __post_init__(self) -> None:
        first, self.campaign = self.experiments[0], self.state.campaign
        self.step, self.rank = first.step, Rank(bool(first.attempts or first.route), self.campaign.priority)

    @property
    def wanted(self) -> Step:
        return self.campaign.steps[self.step]

    @property
    def to_secure(self) -> range:
        """The later steps that need a slot set aside before this one starts."""
        return range(0) if self.booking else range(self.step + 1, _after_chain(self.campaign, self.step))

    def booked_on(self, instrument: InstrumentState) -> bool:
        return self.booking is not None and self.booking.instrument is instrument


def ready(lab: Lab, state: CampaignState, granted: Container[str] = (), starting: int = 0) -> Iterator[Job]:
    """The next job for each step, last step first. `granted` are on their way, `starting` of them to a first step."""
    for step in sorted({sample.step for sample in state.waiting.values()}, reverse=True):
        if job := _next_waiting(lab, state, step, granted):
            yield job
    if state.status is not Status.RUNNING or not state.campaign.steps:
        return
    free = [e for id, e in state.proposed.items() if id not in granted and not state.needs_approval(e)]
    if free:
        samples = _with_plate(max(free, key=lambda e: (e.attempts, e.origin is Origin.OPERATOR)), free)
        in_flight = state.under_way + starting + len(samples)
        if in_flight <= max(state.campaign.in_flight, len(samples)) and not _floods(state, samples, granted, starting):
            yield Job(state, samples)


def booked(lab: Lab, booking: Booking, granted: Container[str]) -> Job | None:
    """The job that a slot is secured for, once its samples have got there."""
    samples = [lab.experiments[id] for id in booking.experiments if id not in granted]
    there = [e for e in samples if e.step == booking.step and e.id in lab.state_of(e).waiting]
    return Job(lab.state_of(there[0]), there, booking) if there else None


def _next_waiting(lab: Lab, state: CampaignState, step: int, granted: Container[str]) -> Job | None:
    """The longest waiting. A plate goes on only once all of its wells can, unless it has a secured slot to catch."""
    others = (state.proposed, state.running, state.waiting, state.unknown)
    behind = {e.plate for group in others for e in group.values() if e.plate and e.step < step}
    free = [e for id, e in state.waiting.items() if e.step == step and id not in granted]
    unbooked = [e for e in free if e.id not in lab.bookings and e.plate not in behind]
    if unbooked:
        samples = _with_plate(max(unbooked, key=lambda e: e.attempts), unbooked)
        if not _floods(state, samples, granted, 0):
            return Job(state, samples)
    return next((booked(lab, lab.bookings[e.id][step], granted) for e in free if e.id in lab.bookings), None)


def _with_plate(first: Experiment, free: list[Experiment]) -> list[Experiment]:
    return [experiment for experiment in free if experiment.plate == first.plate] if first.plate else [first]


def _floods(state: CampaignState, samples: list[Experiment], granted: Container[str], starting: int) -> bool:
    """Whether starting these could leave more than `max_waiting` before the next step that isn't secured."""
    steps, step = state.campaign.steps, samples[0].step
    ahead = _after_chain(state.campaign, step)
    if ahead == len(steps) or (most := steps[ahead].max_waiting) is None or samples[0].attempts:
        return False
    coming = sum(step <= e.step < ahead for e in state.running.values()) + starting
    coming += sum(
        step < e.step <= ahead or (e.step == step and bool(e.attempts or id in granted))
        for id, e in state.waiting.items()
    )
    coming += sum(bool(e.attempts) and id not in granted for id, e in state.proposed.items()) if step == 0 else 0
    return coming > 0 and coming + len(samples) > most


def _after_chain(campaign: Campaign, step: int) -> int:
    """The first later step that isn't secured along with this one."""
    while campaign.steps[step].secure_next:
        step += 1
    return step + 1
