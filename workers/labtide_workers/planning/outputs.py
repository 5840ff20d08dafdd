"""Turns a campaign's results into what its GPs model: standardised, with more as better and wild values fenced in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from labtide_campaign.axis import Array
from labtide_campaign.goals import Goals, Objective
from labtide_workers.planning.requests import Evidence

_WILD = 100.0
"""A value beyond a gap of this many times the spread of the rest is modelled as just outside the rest."""
FENCE = 4.0
"""The planner draws values in to this many widths from the ones that matter, which sharpens its search near the best.

That would make predictions far from the best too good, so the *faithful* model that people are shown doesn't.
"""


@dataclass(frozen=True)
class Output:
    outcomes: Array
    """The campaign's own rows, then the related campaign's. NaN where nothing was measured."""
    noise: Array
    """Known variances, or NaN."""
    offset: float
    scale: float
    """outcome = (quantity − offset) / scale"""
    flat: bool
    """Whether the values differ by rounding alone."""
    matched: bool = False

    @classmethod
    def of(
        cls,
        quantity: Array,
        own: int,
        errors: Array,
        *,
        pivot: float | None = None,
        matched: bool = False,
        faithful: bool = False,
    ) -> Self:
        """`pivot` is a target or a limit, which becomes 0. Without one, the best value is what matters."""
        mine, centre, spread = _fenced(quantity[:own], pivot, faithful)
        theirs, their_centre, their_spread = _fenced(quantity[own:], pivot, faithful)
        offset = centre if pivot is None else pivot
        scale = spread or their_spread or abs(centre - offset) or abs(centre) or 1.0
        outcomes = [
            (mine - offset) / scale,
            (theirs - (their_centre if pivot is None else pivot)) / (their_spread or scale),
        ]
        noise = np.concatenate([np.minimum(np.abs(errors[:own]) / scale, 1e3) ** 2, np.full(len(theirs), np.nan)])
        return cls(
            np.concatenate(outcomes).clip(-1e3, 1e3), noise, offset, scale, not (spread or their_spread), matched
        )


def _fenced(values: Array, pivot: float | None, faithful: bool) -> tuple[Array, float, float]:
    """The fenced values, with their mean and standard deviation."""
    known = np.sort(values[~np.isnan(values)]) if len(values) else values
    if not (count := len(known)):
        return values, pivot or 0.0, 0.0
    quarter = (count + 1) // 4
    low, high = float(known[quarter]), float(known[-1] if pivot is None else known[-1 - quarter])
    if pivot is not None:
        low, high = min(low, pivot), max(high, pivot)
    if high - low > 1e-8 * max(abs(low), abs(high)):
        fence = _short_of_the_wild(known, low, high)
        if not faithful:
            fence = max(fence[0], low - FENCE * (high - low)), min(fence[1], high + FENCE * (high - low))
        values, known = values.clip(*fence), known.clip(*fence)
    size = float(max(-known[0], known[-1])) or 1.0  # squares of the values themselves could overflow
    relative = known / size
    centre = float(relative.sum()) / count
    spread = (float(np.square(relative - centre).sum()) / max(1, count - 1)) ** 0.5
    return values, centre * size, spread * size if spread > 1e-8 else 0.0


def _short_of_the_wild(known: Array, low: float, high: float) -> tuple[float, float]:
    """`known` is sorted, and what lies from `low` to `high` is sound. More room would make a cliff, and ripples."""
    if max(low - known[0], known[-1] - high) <= _WILD * (high - low):
        return -np.inf, np.inf
    for value in [*known[known < low][::-1].tolist(), *known[known > high].tolist()]:
        if max(low - value, value - high) <= _WILD * (high - low):
            low, high = min(low, value), max(high, value)
    return low - (high - low) / 4, high + (high - low) / 4


def objective_output(objective: Objective, column: Array, errors: Array, own: int, faithful: bool = False) -> Output:
    if objective.value is not None:
        return Output.of(column, own, errors, pivot=objective.value, matched=True, faithful=faithful)
    return Output.of(objective.merit(column), own, errors, faithful=faithful)


def standard_errors(goals: Goals, values: Array) -> list[Array]:
    """For each objective, the known error of each row, or NaN."""
    stated = (objective.standard_error for objective in goals.objectives.values())
    return [
        values[:, goals.names.index(error)]
        if isinstance(error, str)
        else np.full(len(values), np.nan if error is None else error)
        for error in stated
    ]


def objective_outputs(goals: Goals, values: Array, own: int) -> list[Output]:
    objectives, errors = list(goals.objectives.values()), standard_errors(goals, values)
    if goals.weighted:
        combined = np.hypot.reduce(
            [objective.factor * error for objective, error in zip(objectives, errors, strict=True)]
        )
        return [Output.of(goals.scores(values)[:, 0], own, combined)]
    return [objective_output(objective, values[:, k], errors[k], own) for k, objective in enumerate(objectives)]


def limit_outputs(goals: Goals, values: Array, evidence: Evidence) -> list[Output]:
    """One for each limit on a result, and one for whether conditions work, once some haven't."""
    own, unknown = len(evidence.points), np.full(len(values), np.nan)
    outputs = [Output.of(-goals.limited(values, limit), own, unknown, pivot=-limit.bound) for limit in goals.limits]
    if evidence.infeasible.any():
        works = np.concatenate([np.where(evidence.infeasible, -1.0, 1.0), unknown[own:]])
        outputs.append(Output(works, np.full(len(works), 0.3), 0.0, 1.0, flat=bool(evidence.infeasible.all())))
    return outputs


def standardised_scores(goals: Goals, outputs: Sequence[Output], values: Array) -> Array:
    """Results as the acquisition function compares them: (n, K)."""
    scores = goals.scores(values)
    modelled = outputs[: scores.shape[1]]
    offsets = [0 if output.matched else output.offset for output in modelled]
    return np.asarray((scores - offsets) / [output.scale for output in modelled])
