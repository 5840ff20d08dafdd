"""What a campaign is after, and the one rule for which results are best.

Arrays of *values* have shape (n, results), in the order of `Goals.names`, with NaN where nothing was measured.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from labtide_campaign.axis import TOLERANCE, Array, Mask
from labtide_campaign.constraints import Linear
from labtide_campaign.schema import Interval, Name, Number, Section, Unit
from labtide_campaign.space import keys


class Objective(Section):
    """A result to optimise. A bare word stands for `goal`."""

    goal: Literal["maximize", "minimize", "match"]
    value: Number | None = None
    """With `goal: match`: the value to hit."""
    unit: Unit = ""
    weight: Annotated[Number, Field(gt=0)] | None = None
    """With weights, the objectives are scaled by their `bounds` and added up. Without, they form a Pareto front."""
    bounds: Interval | None = None
    """The lowest and highest result of interest. A Pareto front isn't extended past the worse end."""
    standard_error: Annotated[Number, Field(ge=0)] | Name | None = Field(default=None, union_mode="left_to_right")
    """The known noise of one result: a number, or the name of the measurement that carries it."""

    shorthand = ("string",)

    @classmethod
    def _from_shorthand(cls, data: Any) -> dict[str, Any]:
        return {"goal": data}

    @field_validator("goal", mode="before")
    @classmethod
    def _either_spelling(cls, goal: Any) -> Any:
        return re.sub(r"^(max|min)(imi[sz]e)?$", r"\1imize", goal.lower()) if isinstance(goal, str) else goal

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.goal == "match") != (self.value is not None):
            raise ValueError("value goes with goal: match, which needs it")
        if self.bounds is not None and self.bounds[0] == self.bounds[1]:
            raise ValueError("bounds must differ")
        if self.weight is not None and self.bounds is None:
            raise ValueError("a weight needs bounds: [lowest, highest], which put the objectives on one scale")
        return self

    def merit(self, results: Array) -> Array:
        """The results, turned so that more is better."""
        if self.value is not None:
            return -np.abs(results - self.value)
        return results if self.goal == "maximize" else -results

    @property
    def factor(self) -> float:
        """What one unit of merit adds to a weighted score."""
        return self.weight / (self.bounds[1] - self.bounds[0]) if self.weight and self.bounds else 1.0


@dataclass(frozen=True)
class Leader:
    """Conditions that nothing else beats: their rows in the evidence, and the mean of those rows."""

    rows: list[int]
    values: Array


@dataclass(frozen=True, eq=False)
class Goals:
    objectives: dict[str, Objective]
    measurements: Sequence[str] = ()
    limits: Sequence[Linear] = ()

    @cached_property
    def names(self) -> list[str]:
        return [*self.objectives, *self.measurements]

    @cached_property
    def required(self) -> list[str]:
        """The results without which an experiment can't be judged."""
        limited = {name for limit in self.limits for name in limit.coefficients}
        return [name for name in self.names if name in self.objectives or name in limited]

    @cached_property
    def weighted(self) -> bool:
        return len(self.objectives) > 1 and all(objective.weight for objective in self.objectives.values())

    def as_declared(self, results: dict[str, float], notes: dict[str, str]) -> tuple[dict[str, float], dict[str, str]]:
        """Digits such as 007 are kept as text, unless the campaign says that they are a result."""
        digits = {name: float(notes[name]) for name in self.names if re.fullmatch(r"\d{1,300}", notes.get(name, ""))}
        return results | digits, {name: note for name, note in notes.items() if name not in digits}

    def why_invalid(self, results: Mapping[str, float], notes: Mapping[str, str]) -> str | None:
        for name in self.required:
            if name in notes:
                return f"invalid result: {name} is {notes[name][:80]}"
            if name not in results:
                return f"invalid result: {name} is missing (reported: {', '.join([*results, *notes]) or 'nothing'})"
        return None

    def values(self, results: Sequence[Mapping[str, float]]) -> Array:
        return np.array([[row.get(name, np.nan) for row in results] for name in self.names], dtype=float).T

    def scores(self, values: Array) -> Array:
        """More is better. One column for each objective, or a single one if they are weighted."""
        objectives = self.objectives.values()
        merits = np.stack([objective.merit(values[:, i]) for i, objective in enumerate(objectives)], axis=1)
        return merits @ np.array([[objective.factor] for objective in objectives]) if self.weighted else merits

    def limited(self, values: Array, limit: Linear) -> Array:
        """The quantity that must stay at or under `limit.bound`."""
        return np.asarray(
            sum(factor * values[:, self.names.index(name)] for name, factor in limit.coefficients.items())
        )

    def within_limits(self, values: Array) -> Mask:
        within = ~np.isnan(values[:, : len(self.objectives)]).any(axis=1)
        for limit in self.limits:
            quantity = self.limited(values, limit)
            within &= quantity < limit.bound if limit.strict else quantity <= limit.bound + TOLERANCE * abs(limit.bound)
        return np.asarray(within)

    def pooled(self, points: Array, values: Array, allowed: Mask) -> tuple[list[list[int]], Array]:
        """The distinct conditions that are allowed and within the limits: the rows of each, and their means."""
        groups: dict[bytes, list[int]] = {}
        for row, (key, usable) in enumerate(zip(keys(points), allowed.tolist(), strict=True)):
            if usable:
                groups.setdefault(key, []).append(row)
        rows = list(groups.values())
        means = values[[group[0] for group in rows]]
        for position, group in enumerate(rows):
            if len(group) > 1:
                means[position] = np.ma.masked_invalid(values[group]).mean(axis=0).filled(np.nan)
        kept = np.flatnonzero(self.within_limits(means))
        return [rows[position] for position in kept.tolist()], means[kept]

    def front(self, points: Array, values: Array, allowed: Mask) -> list[Leader]:
        """The best conditions, or the Pareto front with the best first objective first. Ties go to the earliest."""
        rows, means = self.pooled(points, values, allowed)
        scores = self.scores(means)
        remaining = np.lexsort(-scores.T[::-1])
        leaders = []
        while len(remaining):
            top = remaining[0]
            leaders.append(Leader(rows[top], means[top]))
            remaining = remaining[(scores[remaining] > scores[top]).any(axis=1)]
        return leaders


def net_wins(scores: Array) -> Array:
    """For each row: how many it beats, less how many beat it, averaged over the objectives. NaN ranks last."""
    columns = np.nan_to_num(scores, nan=-np.inf).T
    ranked = zip(np.sort(columns), columns, strict=True)
    wins = [order.searchsorted(own, "left") + order.searchsorted(own, "right") - len(own) for order, own in ranked]
    return np.asarray(np.mean(wins, axis=0))
