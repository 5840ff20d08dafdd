"""The planner: takes every request that is waiting, and answers those of one shape as one batch of tensors."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from labtide_campaign.experiments import Origin
from labtide_workers.planning.backing import add_backing
from labtide_workers.planning.batch import Batch
from labtide_workers.planning.opening import cover, open_with_advice
from labtide_workers.planning.picker import Picker
from labtide_workers.planning.problem import MANY, Problem
from labtide_workers.planning.requests import OPENING, Plan, Request
from labtide_workers.planning.rounds import search_in_rounds
from labtide_workers.planning.search import search

log = logging.getLogger(__name__)

_BATCH = {"cpu": 2**18, "cuda": 2**26}
"""The most numbers in one batch's covariance matrices."""


def plan(requests: Sequence[Request], device: torch.device | str = "cpu") -> list[Plan]:
    """One plan for each request. A campaign's plan doesn't depend on the others, and neither does its failure."""
    device = torch.device(device)
    try:
        return _plan_together(requests, device)
    except Exception as error:
        if len(requests) > 1:
            return [plan([request], device)[0] for request in requests]
        log.warning("%s: the model failed", requests[0].campaign.name, exc_info=True)
        return [_without_model(requests[0], f"the model failed: {type(error).__name__}: {error}")]


def _plan_together(requests: Sequence[Request], device: torch.device) -> list[Plan]:
    pickers = [Picker(request) for request in requests]
    groups: dict[tuple[object, ...], list[Problem]] = {}
    for picker in pickers:
        infeasible, related = picker.request.evidence.infeasible, len(picker.domain.related[0])
        if len(infeasible) + related < OPENING or (infeasible.all() and not related):
            open_with_advice(picker)
            cover(picker, Origin.OPENING)
            continue
        problem = Problem.of(picker)
        if all(output.flat for output in problem.outputs):
            picker.plan.fallback = "the results so far don't differ"
            open_with_advice(picker)
            cover(picker, Origin.FALLBACK)
        else:
            groups.setdefault(problem.shape, []).append(problem)
    with torch.no_grad():
        for group in groups.values():
            group.sort(key=lambda problem: len(problem.points))
            numbers = len(group[0].outputs) * max(32, len(group[-1].points)) ** 2
            size = max(1, _BATCH.get(device.type, 2**18) // numbers)
            for start in range(0, len(group), size):
                _solve(Batch(group[start : start + size], device))
    return [picker.plan for picker in pickers]


def _solve(batch: Batch) -> None:
    for picker, fitted in zip(batch.pickers, batch.fitted_hyperparameters(), strict=True):
        if np.isfinite(fitted).all():
            picker.plan.hyperparameters = fitted
        else:
            picker.plan.fallback = "the model's fit failed"
            cover(picker, Origin.FALLBACK)
    if batch.problems[0].in_rounds:
        search_in_rounds(batch)
    else:
        search(batch, MANY)
    add_backing(batch)


def _without_model(request: Request, reason: str) -> Plan:
    try:
        picker = Picker(request)
        cover(picker, Origin.FALLBACK)
    except Exception as error:
        log.exception("%s: nothing could be planned", request.campaign.name)
        return Plan(error=f"{type(error).__name__}: {error}")
    picker.plan.fallback = reason[:300]
    return picker.plan
