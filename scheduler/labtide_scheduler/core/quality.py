"""Controls: when one is due, what follows from its result, and an operator's review afterwards."""

import random
from collections.abc import Iterator, Sequence

from labtide_campaign.errors import Refused
from labtide_campaign.experiments import Conditions, Experiment, Origin, State
from labtide_campaign.options import Control
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.campaign_state import MEASURED, CampaignState
from labtide_scheduler.core.decisions import well
from labtide_scheduler.core.jobs import Job
from labtide_scheduler.core.lab import Lab

_UNFINISHED = (State.RUNNING, State.WAITING, State.UNKNOWN)


def in_place_of(lab: Lab, job: Job, instrument: str, granted: Sequence[Job], now: float, rng: random.Random) -> Job:
    """A control, if one is due on this instrument before it begins another sample. It is recorded when it starts."""
    if job.rank.under_way or not job.campaign.controls:
        return job
    started = job.state.started_on.get(instrument, [])
    coming = [experiment for other in granted for experiment in other.experiments]
    for conditions, control in job.campaign.references:
        if _due(control, conditions, (e for group in (coming, started) for e in reversed(group))):
            id, plate = lab.new_ids(2, rng)
            experiment = Experiment(
                id=id,
                parameters=conditions,
                origin=Origin.CONTROL,
                campaign=job.campaign.name,
                plate=plate if job.campaign.plate_size else "",
                well=well(0, job.campaign.plate_size),
                approved=True,
                proposed_at=now,
            )
            return Job(job.state, [experiment])
    return job


def verdict(lab: Lab, experiment: Experiment, now: float) -> list[ev.Event]:
    """A failed control holds the instruments that it went through, and puts their results since the last in doubt."""
    state = lab.state_of(experiment)
    control = next((c for conditions, c in state.campaign.references if _is(experiment, conditions)), None)
    if control is None or experiment.state not in MEASURED or experiment.review:
        return []
    if (failure := _failure(control, experiment)) is None:
        return []
    reason, route = f"control {experiment.id} failed: {failure}", {*experiment.route, experiment.instrument} - {""}
    doubted = [experiment.id, *(e.id for name in sorted(route) for e in _unchecked(state, name, control, experiment))]
    return [
        *(ev.Held(at=now, instrument=name, reason=reason) for name in sorted(route)),
        ev.Doubted(at=now, campaign=state.name, experiments=list(dict.fromkeys(doubted)), reason=reason),
    ]


def accept(lab: Lab, name: str, ids: Sequence[str], now: float) -> list[ev.Event]:
    """These results, or all of the campaign's that are in doubt, are good after all."""
    state = lab.campaign(name)
    chosen = [lab.experiment(id) for id in ids] or list(state.in_doubt.values())
    for experiment in chosen:
        if experiment.id not in state.in_doubt and experiment.id not in state.evidence:
            raise Refused(f"experiment {experiment.id} has no result under review in {name}")
    accepted = list({experiment.id: None for experiment in chosen if experiment.review})
    return [ev.Doubted(at=now, campaign=name, experiments=accepted, reason="")] if accepted else []


def _is(experiment: Experiment, conditions: Conditions) -> bool:
    return experiment.origin is Origin.CONTROL and experiment.parameters == conditions


def _due(control: Control, conditions: Conditions, latest_first: Iterator[Experiment]) -> bool:
    """Before an instrument's first experiment, after `every` more, and until it has passed."""
    since = 0
    for experiment in latest_first:
        if _is(experiment, conditions):
            return experiment.state not in (State.PROPOSED, *_UNFINISHED) and not _passed(control, experiment)
        if (since := since + (experiment.origin is not Origin.CONTROL)) >= control.every:
            break
    return True


def _passed(control: Control, experiment: Experiment) -> bool:
    return experiment.state is State.COMPLETED and _failure(control, experiment) is None


def _failure(control: Control, experiment: Experiment) -> str | None:
    if experiment.state is State.INFEASIBLE:
        return f"it was infeasible ({experiment.detail})" if experiment.detail else "it was infeasible"
    for name, (low, high) in control.expect.items():
        if name not in experiment.results:
            return f"{name} is missing"
        if not low <= experiment.results[name] <= high:
            return f"{name} is {experiment.results[name]:g}, outside {low:g} to {high:g}"
    return None


def _unchecked(state: CampaignState, instrument: str, control: Control, failed: Experiment) -> Iterator[Experiment]:
    """What the instrument has started since this control's last verdict on it, also after the failed one began."""
    before = False
    for experiment in reversed(state.started_on.get(instrument, [])):
        if before and _is(experiment, failed.parameters) and (experiment.review or _passed(control, experiment)):
            return
        before |= experiment is failed
        if experiment.origin is not Origin.CONTROL and experiment.state in (*MEASURED, *_UNFINISHED):
            yield experiment
