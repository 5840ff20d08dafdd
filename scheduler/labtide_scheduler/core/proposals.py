"""A person's say in what is run: approving, editing and rejecting proposals, and queueing experiments."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from labtide_campaign.errors import InvalidInput, NotFound, Refused
from labtide_campaign.experiments import Conditions, Experiment, Origin, State
from labtide_campaign.space import keys
from labtide_campaign.views import Status
from labtide_scheduler.core import decisions
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.stopping import stop_reason


def named(lab: Lab, name: str, ids: Sequence[str]) -> list[Experiment]:
    """The campaign's experiments with these ids, where a plate's id stands for its wells."""
    state, found = lab.campaign(name), dict[str, Experiment]()
    for id in map(str.upper, ids):
        own = [state.experiments[id]] if id in state.experiments else []
        if not (own := own or [e for e in state.experiments.values() if id and e.plate == id]):
            raise NotFound(f"{name} has no experiment or plate {id[:100]!r}")
        found |= {experiment.id: experiment for experiment in own}
    return list(found.values())


def with_plates(lab: Lab, name: str, ids: Sequence[str]) -> list[Experiment]:
    """Like `named`, where a well stands for its whole plate too."""
    groups = {experiment.plate or experiment.id for experiment in named(lab, name, ids)}
    return [e for id, e in lab.campaign(name).experiments.items() if (e.plate or id) in groups]


def approve(lab: Lab, name: str, ids: Sequence[str], now: float) -> list[ev.Event]:
    """A plate is approved as a whole. Only what is named is, so nothing passes that the operator hasn't seen."""
    state, chosen = lab.campaign(name), with_plates(lab, name, ids)
    for experiment in chosen:
        if experiment.state is State.REJECTED and experiment.id in map(str.upper, ids):
            raise Refused(f"experiment {experiment.id} was rejected")
    approved = [e.id for e in chosen if e.id in state.proposed and state.needs_approval(e)]
    return [ev.Approved(at=now, campaign=name, experiments=approved)] if approved else []


def reject(lab: Lab, name: str, ids: Sequence[str], reason: str, now: float) -> list[ev.Event]:
    """Their conditions aren't proposed again, and the budget isn't charged."""
    chosen = [experiment for experiment in named(lab, name, ids) if experiment.state is not State.REJECTED]
    for experiment in chosen:
        if experiment.state is not State.PROPOSED or experiment.attempts:
            raise Refused(f"experiment {experiment.id} has started; it is {experiment.state}")
    return [ev.Moved(at=now, experiment=e.id, state=State.REJECTED, detail=reason) for e in chosen]


def edit(lab: Lab, id: str, changes: Mapping[str, Any], now: float) -> list[ev.Event]:
    """This approves a single experiment. A plate still waits, and a shared value changes in all of its wells."""
    experiment = lab.experiment(id)
    state = lab.state_of(experiment)
    campaign = state.campaign
    conditions = campaign.space.runnable({**experiment.parameters, **changes})
    if conditions == experiment.parameters and experiment.origin is Origin.OPERATOR:
        return []
    if experiment.state is not State.PROPOSED or not state.needs_approval(experiment):
        raise Refused(f"experiment {experiment.id} isn't waiting for approval; reject it and queue another")
    shared = {name: conditions[name] for name, parameter in campaign.parameters.items() if parameter.shared}
    wells = [e for e in state.proposed.values() if experiment.plate and e.plate == experiment.plate]
    edited = {e.id: campaign.space.runnable(e.parameters | shared) for e in wells} | {experiment.id: conditions}
    edited = {id: new for id, new in edited.items() if new != lab.experiments[id].parameters}
    _refuse_repeats(state, [dict(items) for items in {tuple(new.items()) for new in edited.values()}], list(edited))
    events: list[ev.Event] = [ev.Edited(at=now, experiment=id, parameters=new) for id, new in edited.items()]
    return events if wells else [*events, ev.Approved(at=now, campaign=state.name, experiments=[experiment.id])]


def queue(
    lab: Lab, name: str, rows: Sequence[Mapping[str, Any]], repeat: bool, now: float, rng: random.Random
) -> list[ev.Queued]:
    """They go before the planner's proposals. In a campaign with plates, they make one plate."""
    state = lab.campaign(name)
    campaign = state.campaign
    if state.status is Status.CANCELLED:
        raise Refused(f"{name} was cancelled")
    own = sum(e.origin is Origin.OPERATOR or bool(e.attempts) for e in state.proposed.values())
    if len(rows) > state.budget_left - own:
        raise Refused(f"{name} has budget for {max(0, state.budget_left - own)} more; raise it with `labtide update`")
    if (ended := stop_reason(state, now)) and not state.exhausted:
        raise Refused(f"{name} starts nothing more: {ended}")
    if not 0 < len(rows) <= (most := campaign.plate_size or 1536):
        raise InvalidInput(f"queue between 1 and {most:,} experiments at a time")
    conditions = [campaign.space.runnable(row) for row in rows]
    for key, parameter in campaign.parameters.items():
        if parameter.shared and len({row[key] for row in conditions}) > 1:
            raise InvalidInput(f"{key} must be the same for the whole plate")
    if not repeat:
        _refuse_repeats(state, conditions)
    plate, *ids = lab.new_ids(len(rows) + 1, rng)
    experiments = [
        Experiment(
            id=id,
            parameters=parameters,
            origin=Origin.OPERATOR,
            plate=plate if campaign.plate_size else "",
            well=decisions.well(position, campaign.plate_size),
            approved=True,
            proposed_at=now,
        )
        for position, (id, parameters) in enumerate(zip(ids, conditions, strict=True))
    ]
    return [ev.Queued(at=now, campaign=name, experiments=experiments)]


def _refuse_repeats(state: CampaignState, conditions: Sequence[Conditions], replaced: Sequence[str] = ()) -> None:
    seen = decisions.taken(decisions.decide(state, 0, replaced).request)
    for row, key in zip(conditions, keys(state.campaign.space.encode(conditions)), strict=True):
        if key in seen:
            shown = ", ".join(f"{name} {value}" for name, value in row.items())
            raise Refused(f"{state.name} already has an experiment at {shown}; `labtide queue --repeat` runs it again")
        seen.add(key)
