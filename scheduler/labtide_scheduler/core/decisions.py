"""When a campaign needs a plan, what the planner is told, and which of its answers are taken."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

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
_MOST_SHUNNED = 16
"""The planner takes the latest rejected proposals for pending, so that it doesn't offer their near neighbours."""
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
        room = campaign.in_flight - state.under_way - len(state.proposed)
        if room < (campaign.plate_size or 1):
            return 0
    return max(0, min(room, campaign.plate_size or room, state.budget_left - len(state.proposed)))


def outdated(state: CampaignState) -> list[str]:
    """Proposals that could be planned again on newer results or advice. Those that a person deals with stay."""
    if state.planned_on == state.revision or state.campaign.in_flight > (state.campaign.plate_size or 2**62):
        return []
    if state.campaign.replicates > 1 or state.campaign.approval == "required" or state.status is not Status.RUNNING:
        return []
    return [id for id, experiment in state.proposed.items() if not experiment.attempts and not experiment.approved]


def decide(state: CampaignState, count: int, replaces: Sequence[str] = (), fallback: str = "") -> Decision:
    campaign, advice = state.campaign, state.advice()
    shunned = islice(reversed(state.by_state[State.REJECTED].values()), _MOST_SHUNNED)
    opened = state.origins[Origin.ADVICE] - sum(state.experiments[id].origin is Origin.ADVICE for id in replaces)
    request = Request(
        campaign=campaign,
        evidence=state.arrays(),
        pending=_distinct_points(state, [*_pending(state, replaces), *shunned]),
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
    if decision.request.decision != state.decisions or not all(
        id in state.proposed and not state.proposed[id].attempts for id in decision.replaces
    ):
        return []

    points = campaign.space.encode(plan.conditions)
    seen, chosen = taken(decision.request), []
    if decision.basis != state.revision:
        seen |= taken(decide(state, 0, decision.replaces).request)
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
            well=well(position, campaign.plate_size),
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


def taken(request: Request) -> set[bytes]:
    """The keys of the points that aren't new."""
    return set(keys(np.concatenate([request.evidence.points, request.pending, request.barred])))


def _pending(state: CampaignState, replaces: Sequence[str]) -> list[Experiment]:
    groups = (state.proposed, state.running, state.waiting, state.unknown)
    return [e for group in groups for id, e in group.items() if id not in replaces and e.origin is not Origin.CONTROL]


def _barred(state: CampaignState) -> list[Experiment]:
    """Those that were rejected, cancelled after their start or put in doubt, and conditions that keep faulting."""
    faulted = state.by_state[State.FAULTED].values()
    attempts: Counter[frozenset[object]] = Counter()
    for experiment in faulted:
        attempts[frozenset(experiment.parameters.items())] += experiment.attempts
    hopeless = [e for e in faulted if attempts[frozenset(e.parameters.items())] >= MOST_ATTEMPTS]
    cancelled = (experiment for experiment in state.by_state[State.CANCELLED].values() if experiment.run)
    return [*hopeless, *cancelled, *state.by_state[State.REJECTED].values(), *state.in_doubt.values()]


def _distinct_points(state: CampaignState, experiments: Sequence[Experiment]) -> np.ndarray:
    if not experiments:
        return np.empty((0, len(state.campaign.space.axes)))
    distinct = {frozenset(experiment.parameters.items()): experiment.parameters for experiment in experiments}
    return state.campaign.space.encode(list(distinct.values()))


def well(position: int, plate_size: int | None) -> str:
    """Row by row, on the smallest standard plate that is large enough: A1, A2, …"""
    if plate_size is None:
        return ""
    row, column = divmod(position, next(columns for size, columns in _PLATE_COLUMNS.items() if size >= plate_size))
    return f"{'A' * (row // 26)}{chr(ord('A') + row % 26)}{column + 1}"
