"""What an outcome does to its experiment, and commands that change a result afterwards."""

import math
from collections.abc import Mapping
from itertools import islice
from typing import Any

from labtide_campaign.errors import InvalidInput, Refused, suggest
from labtide_campaign.experiments import Experiment, State, Value
from labtide_campaign.space import finite
from labtide_campaign.text import MAX_TEXT
from labtide_campaign.views import Status
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.campaign_state import MEASURED, CampaignState
from labtide_scheduler.core.lab import Lab

MAX_VALUES = 1000
"""Results and notes in one outcome."""
AS_SHOWN = 1e-4
"""The relative error of a number that a spreadsheet has saved as it shows it."""


def judge(
    lab: Lab, experiment: Experiment, outcome: ev.Outcome, now: float, *, last: bool = False
) -> ev.Moved | ev.Advanced:
    """What an outcome earns. An invalid result is kept, as a fault, and never reaches the model.

    With `last`, the outcome is that of the whole workflow, whichever step the experiment is at.
    """
    campaign = lab.state_of(experiment).campaign
    state, detail, results, notes = outcome.state, outcome.detail[:MAX_TEXT], outcome.results, outcome.notes
    if oversized(outcome):
        results, notes = _trimmed(results, campaign.goals.names), _trimmed(notes, campaign.goals.names)
        notes = {name: note[:MAX_TEXT] for name, note in notes.items()}
    if notes:
        results, notes = campaign.goals.as_declared(results, notes)
    if state is State.COMPLETED:
        invalid = why_other(experiment.parameters, outcome.parameters)
        if not invalid and not last and experiment.step < len(campaign.steps) - 1:
            return ev.Advanced(
                at=now,
                experiment=experiment.id,
                outputs={**results, **notes},
                state=_after_step(lab.state_of(experiment), experiment),
            )
        if experiment.previous:
            merged: dict[str, Value] = {**experiment.previous, **results, **notes}
            results = {name: value for name, value in merged.items() if not isinstance(value, str)}
            notes = {name: value for name, value in merged.items() if isinstance(value, str)}
        if invalid := campaign.goals.why_invalid(results, notes) or (invalid and f"invalid result: {invalid}"):
            state, detail = State.FAULTED, invalid[:MAX_TEXT]
    return ev.Moved(at=now, experiment=experiment.id, state=state, detail=detail, results=results, notes=notes)


def _after_step(state: CampaignState, experiment: Experiment) -> State:
    """A sample that was given up stays so, though its late outputs are kept. An operator can retry it from there."""
    if state.status is Status.CANCELLED:
        return State.CANCELLED
    if experiment.state in (State.FAULTED, State.CANCELLED):
        return experiment.state
    return State.FAULTED if experiment.state is State.PROPOSED and state.budget_left <= 0 else State.WAITING


def oversized(outcome: ev.Outcome) -> bool:
    """Whether an experiment can keep only part of it."""
    texts = (outcome.detail, *outcome.results, *outcome.notes, *outcome.notes.values())
    return len(outcome.results) + len(outcome.notes) > MAX_VALUES or max(map(len, texts)) > MAX_TEXT


def refuse_oversized(outcome: ev.Outcome) -> None:
    if oversized(outcome):
        raise InvalidInput(f"an outcome may have {MAX_VALUES:,} values, and a text {MAX_TEXT:,} characters")


def _trimmed(values: Mapping[str, Any], needed: list[str]) -> dict[str, Any]:
    others = islice((name for name in values if len(name) <= MAX_TEXT), MAX_VALUES)
    return {name: values[name] for name in (*needed, *others) if name in values}


def why_other(expected: Mapping[str, Value], reported: Mapping[str, Value], tolerance: float = 1e-6) -> str | None:
    """How reported values differ from the expected ones, if they do."""
    for name, value in reported.items():
        asked = expected.get(name, value)
        same = (
            value == asked
            if isinstance(value, str) or isinstance(asked, str)
            else math.isclose(value, asked, rel_tol=tolerance)
        )
        if not same:
            return f"it is for {name} {value}, not {asked}"
    return None


def tell(lab: Lab, outcome: ev.Outcome, now: float) -> list[ev.Event]:
    """From the caller of an `Optimizer`. Telling the same thing twice changes nothing."""
    experiment = lab.experiment(outcome.experiment)
    refuse_oversized(outcome)
    moved = judge(lab, experiment, outcome, now, last=True)
    assert isinstance(moved, ev.Moved)
    if (experiment.state, experiment.results) == (moved.state, moved.results):
        return []
    if experiment.state in MEASURED:
        raise Refused(
            f"experiment {experiment.id} is already {experiment.state}; use correct or retract to change that"
        )
    return [moved]


def correct(lab: Lab, id: str, results: Mapping[str, Any], reason: str, now: float) -> list[ev.Event]:
    """Replace some of an experiment's results. The journal keeps the old ones."""
    experiment = _ended(lab, id)
    goals = lab.state_of(experiment).campaign.goals
    known = [*goals.names, *experiment.results, *experiment.notes]
    for name in results:
        if name not in known:
            raise InvalidInput(f"unknown result {name!r}; {suggest(name, known)}")
    corrected = experiment.results | {name: finite(name, value) for name, value in results.items()}
    notes = {name: note for name, note in experiment.notes.items() if name not in corrected}
    if invalid := goals.why_invalid(corrected, notes):
        raise InvalidInput(f"experiment {experiment.id}: {invalid}")
    detail = f"corrected: {reason}" if reason else "corrected"
    return [
        ev.Moved(at=now, experiment=experiment.id, state=State.COMPLETED, detail=detail, results=corrected, notes=notes)
    ]


def retract(lab: Lab, id: str, reason: str, now: float) -> list[ev.Event]:
    """The model forgets the result, and its conditions may be chosen again. It still counts against the budget."""
    experiment = _ended(lab, id)
    if experiment.state not in (*MEASURED, State.RETRACTED):
        raise Refused(f"experiment {experiment.id} is {experiment.state}, so it has no result to retract")
    return [ev.Moved(at=now, experiment=experiment.id, state=State.RETRACTED, detail=reason)]


def _ended(lab: Lab, id: str) -> Experiment:
    experiment = lab.experiment(id)
    if experiment.state in (State.PROPOSED, State.RUNNING, State.WAITING, State.UNKNOWN):
        raise Refused(f"experiment {experiment.id} is {experiment.state}, and has no result yet")
    if experiment.state in (State.REJECTED, State.CANCELLED) and not experiment.attempts and not experiment.route:
        raise Refused(f"experiment {experiment.id} was {experiment.state} before it started")
    return experiment
