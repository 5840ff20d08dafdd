"""Turns a campaign's results into what its GPs model: standardised, with more as better and wild values fenced in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from labtide_campaign.axis import Array
from labtide_campaign.goals import Goals, Objective
from labtide_workers.planning.requests import Evidence

FENCE = 4.0
"""Values further than this many widths from the ones that matter are modelled as if they lay at that distance."""
_WILD = 100.0
"""A *faithful* model, which people are shown, counts every value as mattering up to a gap of this many widths.

Once a campaign has closed in on its best, the planner's fence also draws in its early results. That sharpens the
search, but would make predictions far from the best too good.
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
        for value in [*known[:quarter][::-1].tolist(), *known[count - quarter :].tolist()] if faithful else ():
            if max(low - value, value - high) <= _WILD * (high - low):
                low, high = min(low, value), max(high, value)
        room = (0.25 if faithful else FENCE) * (high - low)  # beside values that all count, a cliff would make ripples
        fence = low - room, high + room
        values, known = values.clip(*fence), known.clip(*fence)
    size = float(max(-known[0], known[-1])) or 1.0  # squares of the values themselves could overflow
    relative = known / size
    centre = float(relative.sum()) / count
    spread = (float(np.square(relative - centre).sum()) / max(1, count - 1)) ** 0.5
    return values, centre * size, spread * size if spread > 1e-8 else 0.0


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
