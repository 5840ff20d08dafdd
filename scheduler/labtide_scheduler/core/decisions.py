"""When a campaign needs a plan, what the planner is told, and which of its answers are taken."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labtide_campaign.experiments import Experiment, Origin, State
from labtide_campaign.space import keys
from labtide_campaign.views import Status
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.stopping import stop_reason
from labtide_workers.planning.requests import Plan, Request

MOST_ATTEMPTS = 3
_PLATE_COLUMNS = {6: 3, 12: 4, 24: 6, 48: 8, 96: 12, 384: 24, 1536: 48}


@dataclass(frozen=True)
class Decision:
    """A request to the planner, and what is needed to commit its answer."""

    request: Request
    basis: int
    advisers: tuple[str, ...]
    replaces: Sequence[str] = ()
    fallback: str = ""
    """Why there is no advice from the LLM, if there should be."""
    shortlist: bool = False
    """Whether the answer goes to the LLM, for it to select from."""


def wanted(state: CampaignState, now: float, room: int | None = None) -> int:
    """How many experiments to plan now: as many as there is `room` for in flight, and at most a plate."""
    campaign = state.campaign
    if state.status is not Status.RUNNING or state.exhausted or stop_reason(state, now):
        return 0
    if room is None:
        room = campaign.in_flight - len(state.running) - len(state.proposed)
        if room < (campaign.plate_size or 1):
            return 0
    return max(0, min(room, campaign.plate_size or room, state.budget_left - len(state.proposed)))


def outdated(state: CampaignState) -> list[str]:
    """Proposals that could be planned again on newer results or advice."""
    if state.planned_on == state.revision or state.campaign.in_flight > (state.campaign.plate_size or 2**62):
        return []
    untried = [id for id, experiment in state.proposed.items() if not experiment.attempts]
    return untried if state.campaign.replicates == 1 and state.status is Status.RUNNING else []


def decide(state: CampaignState, count: int, replaces: Sequence[str] = (), fallback: str = "") -> Decision:
    campaign, advice = state.campaign, state.advice()
    pending = [
        e for e in (*state.proposed.values(), *state.running.values(), *state.unknown.values()) if e.id not in replaces
    ]
    opened = state.origins[Origin.ADVICE] - sum(state.experiments[id].origin is Origin.ADVICE for id in replaces)
    request = Request(
        campaign=campaign,
        evidence=state.arrays(),
        pending=_distinct_points(state, pending),
        barred=_distinct_points(state, _barred(state)),
        count=math.ceil(count / campaign.replicates),
        decision=state.decisions,
        advice=advice,
        opened=opened // campaign.replicates,
        budget_left=state.budget_left // campaign.replicates,
        hyperparameters=state.hyperparameters,
    )
    return Decision(
        request, state.revision, tuple(dict.fromkeys(counsel.adviser for counsel in advice)), replaces, fallback
    )


def commit(lab: Lab, decision: Decision, plan: Plan, now: float, rng: random.Random) -> list[ev.Event]:
    """The lab may have moved on while the planner worked, so status, budget, feasibility and novelty are checked."""
    campaign = decision.request.campaign
    state = lab.campaigns[campaign.name]
    if state.status is not Status.RUNNING or state.campaign.digest != campaign.digest or stop_reason(state, now):
        return []
    if plan.error:
        return [
            ev.StatusSet(at=now, campaign=state.name, status=Status.PAUSED, reason=f"planning failed: {plan.error}")
        ]
    if not all(id in state.proposed and not state.proposed[id].attempts for id in decision.replaces):
        return []

    points = campaign.space.encode(plan.conditions)
    taken = [decision.request.evidence.points, decision.request.pending, decision.request.barred]
    if decision.basis != state.revision:
        taken.append(state.arrays().points)
    seen, chosen = set(keys(np.concatenate(taken))), []
    for row, (key, allowed) in enumerate(zip(keys(points), campaign.space.allows(points).tolist(), strict=True)):
        if allowed and key not in seen:
            seen.add(key)
            chosen += [row] * campaign.replicates
    chosen = chosen[: max(0, state.budget_left - len(state.proposed) + len(decision.replaces))]

    plate, *ids = lab.new_ids(len(chosen) + 1, rng)
    experiments = [
        Experiment(
            id=id,
            parameters=plan.conditions[row],
            origin=plan.origins[row],
            advisers=decision.advisers if plan.origins[row] in (Origin.MODEL, Origin.ADVICE, Origin.SELECTED) else (),
            fallback="; ".join(filter(None, (decision.fallback, plan.fallback))),
            plate=plate if campaign.plate_size else "",
            well=_well(position, campaign.plate_size) if campaign.plate_size else "",
            proposed_at=now,
        )
        for position, (id, row) in enumerate(zip(ids, chosen, strict=True))
    ]
    shares = any(parameter.shared for parameter in campaign.parameters.values())
    ran_out = len(plan.conditions) < (1 if shares else decision.request.count)
    planned = ev.Planned(
        at=now,
        campaign=state.name,
        experiments=experiments,
        hyperparameters=plan.hyperparameters,
        basis=decision.basis,
        backing={id: plan.backing[row] for id, row in zip(ids, chosen, strict=True) if plan.backing[row]},
        exhausted=ran_out and decision.basis == state.revision,
    )
    if decision.replaces:
        return [ev.Withdrawn(at=now, campaign=state.name, experiments=list(decision.replaces)), planned]
    return [planned]


def _barred(state: CampaignState) -> list[Experiment]:
    """Those that were cancelled on an instrument, and conditions that keep faulting."""
    faulted = state.by_state[State.FAULTED].values()
    attempts: Counter[frozenset[object]] = Counter()
    for experiment in faulted:
        attempts[frozenset(experiment.parameters.items())] += experiment.attempts
    hopeless = [e for e in faulted if attempts[frozenset(e.parameters.items())] >= MOST_ATTEMPTS]
    return [*hopeless, *(e for e in state.by_state[State.CANCELLED].values() if e.instrument)]


def _distinct_points(state: CampaignState, experiments: Sequence[Experiment]) -> np.ndarray:
    if not experiments:
        return np.empty((0, len(state.campaign.space.axes)))
    distinct = {frozenset(experiment.parameters.items()): experiment.parameters for experiment in experiments}
    return state.campaign.space.encode(list(distinct.values()))


def _well(position: int, plate_size: int) -> str:
    """Row by row, on the smallest standard plate that is large enough: A1, A2, …"""
    row, column = divmod(position, next(columns for size, columns in _PLATE_COLUMNS.items() if size >= plate_size))
    return f"{'A' * (row // 26)}{chr(ord('A') + row % 26)}{column + 1}"
