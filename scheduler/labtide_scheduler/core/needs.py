"""Whatever needs a person. The page, the webhook and the metrics all read this."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from labtide_campaign.options import PERSON
from labtide_campaign.views import InstrumentView, Status
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.waiting import Cause, Wait

_OVERDUE = 600.0
"""Seconds beyond three times the usual duration after which a running experiment counts as stuck."""


class Kind(StrEnum):
    """The most urgent first."""

    UNKNOWN = "unknown"
    HELD = "held"
    SILENT = "silent"
    REVIEW = "review"
    PAUSED = "paused"
    NO_INSTRUMENT = "no_instrument"
    APPROVAL = "approval"
    WORKSHEET = "worksheet"


@dataclass(frozen=True)
class Need:
    kind: Kind
    text: str
    campaign: str = ""
    instrument: str = ""
    experiment: str = ""
    """The one that it is about, or the first of them."""
    since: float = 0.0

    @property
    def key(self) -> str:
        """The same for as long as the need lasts."""
        return f"{self.kind} {self.experiment or self.campaign or self.instrument}"


def of_instrument(view: InstrumentView) -> Iterator[Need]:
    if view.state in (Kind.HELD, Kind.SILENT):
        text = f"{view.name} is {view.state}: {view.reason}"
        yield Need(Kind(view.state), text, instrument=view.name, since=view.since)


def of_campaign(state: CampaignState, wait: Wait) -> Iterator[Need]:
    name, steps = state.name, state.campaign.steps
    for lost in state.unknown.values():
        text = f"Experiment {lost.id} of {name} is unknown: {lost.detail}"
        yield Need(Kind.UNKNOWN, text, name, lost.instrument, lost.id, lost.started_at)
    if first := next(iter(state.in_doubt.values()), None):
        text = f"{name} has {_count(len(state.in_doubt), 'result')} to review: {first.review}"
        yield Need(Kind.REVIEW, text, name, first.instrument, first.id, first.finished_at)
    if state.status is Status.RUNNING and (waiting := list(filter(state.needs_approval, state.proposed.values()))):
        text = f"{name} has {_count(len(waiting), 'proposal')} to approve"
        yield Need(Kind.APPROVAL, text, name, experiment=waiting[0].id, since=waiting[0].proposed_at)
    if wait.cause is Cause.SET_ASIDE:
        yield Need(Kind.PAUSED, f"{name} is paused: {wait.reason}", name, since=state.status_at)
    elif wait.cause is Cause.NO_INSTRUMENT:
        yield Need(Kind.NO_INSTRUMENT, f"{name} can't go on: {wait.reason}", name, since=state.served_at)
    elif wait.cause is Cause.WORKSHEET or any(steps[sample.step].kind == PERSON for sample in state.waiting.values()):
        yield Need(Kind.WORKSHEET, f"{name} has experiments to do by hand", name, since=state.served_at)


def stalled_since(state: CampaignState, wait: Wait) -> float | None:
    """When a campaign last moved, if it should be moving. Waiting for its turn or for a worksheet is no stall."""
    if wait.cause is Cause.RESULTS and state.duration is not None:
        return state.served_at + 3 * state.duration + _OVERDUE
    if wait.cause in (None, Cause.RESULTS, Cause.TURN, Cause.WORKSHEET):
        return None
    latest = next(reversed(state.evidence.values()), None)
    return max(state.served_at, state.status_at, latest.finished_at if latest else 0)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
