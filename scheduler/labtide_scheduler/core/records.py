"""Commands that put results on record: from an instrument or a person, imported, corrected or retracted."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput, Refused, suggest
from labtide_campaign.experiments import Conditions, Experiment, Origin, State, split_results
from labtide_campaign.space import finite
from labtide_campaign.views import Verdict
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.lab import Lab


def judge(lab: Lab, experiment: Experiment, outcome: ev.Outcome, now: float) -> ev.Moved:
    """The state that an outcome earns. An invalid result is kept, as a fault, and never reaches the model."""
    state, detail = outcome.state, outcome.detail
    if state is State.COMPLETED:
        goals = lab.campaigns[experiment.campaign].campaign.goals
        if invalid := goals.why_invalid(outcome.results, outcome.notes) or _why_other(experiment, outcome.parameters):
            state, detail = State.FAULTED, invalid
    return ev.Moved(
        at=now, experiment=experiment.id, state=state, detail=detail, results=outcome.results, notes=outcome.notes
    )


def _why_other(experiment: Experiment, reported: Conditions) -> str | None:
    for name, value in reported.items():
        asked = experiment.parameters.get(name, value)
        same = (
            value == asked
            if isinstance(value, str) or isinstance(asked, str)
            else math.isclose(value, asked, rel_tol=1e-6)
        )
        if not same:
            return f"invalid result: it is for {name} {value}, not {asked}"
    return None


def tell(lab: Lab, outcome: ev.Outcome, now: float) -> list[ev.Event]:
    """From the caller of an `Optimizer`. Telling the same thing twice changes nothing."""
    experiment = lab.experiment(outcome.experiment)
    moved = judge(lab, experiment, outcome, now)
    if (experiment.state, experiment.results) == (moved.state, moved.results):
        return []
    if experiment.state in (State.COMPLETED, State.INFEASIBLE):
        raise Refused(
            f"experiment {experiment.id} is already {experiment.state}; use correct or retract to change that"
        )
    return [moved]


def correct(lab: Lab, id: str, results: Mapping[str, Any], reason: str, now: float) -> list[ev.Event]:
    """Replace some of an experiment's results. The journal keeps the old ones."""
    experiment = _ended(lab, id)
    goals = lab.campaigns[experiment.campaign].campaign.goals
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
    if experiment.state not in (State.COMPLETED, State.INFEASIBLE, State.RETRACTED):
        raise Refused(f"experiment {experiment.id} is {experiment.state}, so it has no result to retract")
    return [ev.Moved(at=now, experiment=experiment.id, state=State.RETRACTED, detail=reason)]


def _ended(lab: Lab, id: str) -> Experiment:
    experiment = lab.experiment(id)
    if experiment.state in (State.PROPOSED, State.RUNNING, State.UNKNOWN):
        raise Refused(f"experiment {experiment.id} is {experiment.state}, and has no result yet")
    return experiment


def add(
    campaign: Campaign, id: str, parameters: Mapping[str, Any], results: Mapping[str, Any] | None, now: float
) -> ev.Imported:
    """One result from elsewhere. Without results, the conditions are known not to work."""
    experiment = _imported(campaign, id, parameters, results, now)
    return ev.Imported(at=now, campaign=campaign.name, experiments=[experiment])


def import_rows(
    lab: Lab, campaign: Campaign, rows: Sequence[Mapping[str, Any]], now: float, rng: random.Random
) -> tuple[list[ev.Event], list[Verdict]]:
    """All of the rows or none, and a verdict on each. Rows that the campaign already has are skipped."""
    space, goals = campaign.space, campaign.goals
    state = lab.campaigns.get(campaign.name)
    present = Counter(_fingerprint(campaign, e) for e in (state.experiments.values() if state else ()) if e.results)
    verdicts, accepted = [], []
    for row, (cells, id) in enumerate(zip(rows, lab.new_ids(len(rows), rng), strict=True), 1):
        results = {name: cells[name] for name in goals.names if cells.get(name) is not None}
        if results.keys().isdisjoint(campaign.objectives):
            verdicts.append(Verdict(row=row, outcome="skipped", detail="it has no result"))
            continue
        try:
            experiment = _imported(campaign, id, {name: cells.get(name) for name in space.axes}, results, now)
            if experiment.state is State.FAULTED:
                raise InvalidInput(experiment.detail)
        except InvalidInput as error:
            verdicts.append(Verdict(row=row, outcome="refused", detail=str(error)))
            continue
        if present[fingerprint := _fingerprint(campaign, experiment)] > 0:
            present[fingerprint] -= 1
            verdicts.append(Verdict(row=row, outcome="skipped", detail="the campaign has this result already"))
        else:
            verdicts.append(Verdict(row=row, outcome="imported"))
            accepted.append((verdicts[-1], experiment))

    points = space.encode([experiment.parameters for _, experiment in accepted])
    refused = any(verdict.outcome == "refused" for verdict in verdicts)
    for (verdict, _), point, allowed in zip(accepted, points, space.allows(points).tolist(), strict=True):
        if not allowed:
            verdict.detail = f"outside the space, so it informs the model but can't be the best: {space.why_not(point)}"
        if refused:
            verdict.outcome, verdict.detail = "skipped", verdict.detail or "fine, but other rows were refused"
    if refused or not accepted:
        return [], verdicts
    return [
        ev.Imported(at=now, campaign=campaign.name, experiments=[experiment for _, experiment in accepted])
    ], verdicts


def _imported(
    campaign: Campaign, id: str, parameters: Mapping[str, Any], reported: Mapping[str, Any] | None, now: float
) -> Experiment:
    results, notes = split_results(reported or {})
    invalid = None if reported is None else campaign.goals.why_invalid(results, notes)
    return Experiment(
        id=id,
        parameters=campaign.space.read(parameters),
        origin=Origin.IMPORTED,
        state=State.INFEASIBLE if reported is None else State.FAULTED if invalid else State.COMPLETED,
        results=results,
        notes=notes,
        detail=invalid or "",
        finished_at=now,
    )


def _fingerprint(campaign: Campaign, experiment: Experiment) -> tuple[object, ...]:
    conditions = (experiment.parameters[name] for name in campaign.space.axes)
    return *conditions, *(experiment.results.get(name) for name in campaign.objectives)
