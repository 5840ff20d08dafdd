"""The search space, and the one check of whether conditions are allowed in it.

A *point* is a row of numbers, one for each axis. Arrays of points have shape (n, axes).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from labtide_campaign.advice import Region, describe
from labtide_campaign.axis import TOLERANCE, Array, Axis, Mask
from labtide_campaign.constraints import IngredientLimit, Linear
from labtide_campaign.errors import InvalidInput, suggest
from labtide_campaign.experiments import Conditions


@dataclass(frozen=True)
class LinearSystem:
    """`matrix @ point <= bounds`, with equality in the rows so marked, to within `slack`."""

    matrix: Array
    bounds: Array
    equality: Mask
    slack: Array

    def holds(self, points: Array) -> Mask:
        """Shape (points, constraints)."""
        excess = points @ self.matrix.T - self.bounds
        return np.asarray(np.where(self.equality, np.abs(excess), excess) <= self.slack)


@dataclass(frozen=True, eq=False)
class Space:
    axes: dict[str, Axis]
    linear: Sequence[Linear] = ()
    ingredient_limits: Sequence[IngredientLimit] = ()
    forbidden: Sequence[Region] = ()
    candidates: Array | None = None
    """If there is a candidate list, the only points that are allowed."""
    label: str | None = None
    """The axis that names the candidates. It takes any name, and the model ignores it."""

    @cached_property
    def columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.axes)}

    @cached_property
    def system(self) -> LinearSystem:
        rows = [[rule.coefficients.get(name, 0.0) for name in self.axes] for rule in self.linear]
        matrix = np.array(rows).reshape(len(rows), len(self.axes))
        slack = TOLERANCE * np.abs(matrix) @ [max(abs(axis.low), abs(axis.high)) for axis in self.axes.values()]
        bounds = np.array([rule.bound for rule in self.linear]) - 10 * slack * [rule.strict for rule in self.linear]
        return LinearSystem(matrix, bounds, np.array([rule.equality for rule in self.linear], dtype=bool), slack)

    @cached_property
    def _candidate_keys(self) -> frozenset[bytes]:
        return frozenset(() if self.candidates is None else keys(self.candidates))

    def encode(self, conditions: Sequence[Conditions]) -> Array:
        return self.encode_columns({name: [row[name] for row in conditions] for name in self.axes})

    def encode_columns(self, table: Mapping[str, Sequence[Any]]) -> Array:
        return np.stack([axis.encode(table[name]) for name, axis in self.axes.items()], axis=1)

    def decode(self, point: Array) -> Conditions:
        return {name: axis.decode(x) for (name, axis), x in zip(self.axes.items(), point.tolist(), strict=True)}

    def read(self, conditions: Mapping[str, Any]) -> Conditions:
        """Conditions from outside, as declared types. Numbers may lie outside the space, and choices may not."""
        for name in conditions:
            if name not in self.axes:
                raise InvalidInput(f"unknown parameter {name!r}; {suggest(str(name), self.axes)}")
        read: Conditions = {}
        for name, axis in self.axes.items():
            if (value := conditions.get(name)) is None:
                raise InvalidInput(f"{name} has no value")
            if not axis.labels:
                read[name] = axis.decode(float(axis.encode([finite(name, value)])[0]))
            elif str(value) in axis.index or name == self.label:
                read[name] = str(value)
            else:
                raise InvalidInput(f"{name}: unknown choice {str(value)!r}; {suggest(str(value), axis.labels)}")
        return read

    def runnable(self, conditions: Mapping[str, Any]) -> Conditions:
        """Like `read`, for conditions that are to be run: they must be allowed."""
        read = self.read(conditions)
        if reason := self.why_not(self.encode([read])[0]):
            raise InvalidInput(reason)
        return read

    def allows(self, points: Array) -> Mask:
        """Which points may be run. Every source of experiments goes through this."""
        allowed = np.logical_and.reduce([holds for holds, _ in self._checks(points)])
        if self.candidates is not None:
            allowed &= np.array([key in self._candidate_keys for key in keys(points)], dtype=bool)
        return np.asarray(allowed)

    def why_not(self, point: Array) -> str | None:
        """The first rule that a point breaks, or None if it is allowed."""
        for holds, rule in self._checks(point[None]):
            if holds[0]:
                continue
            if isinstance(rule, str):
                axis, number = self.axes[rule], float(point[self.columns[rule]])
                shown = "" if axis.labels else f" {axis.decode(number)}"
                return f"{rule}{shown} is not among its values ({axis.describe()})"
            return f"{describe(rule)} is forbidden" if isinstance(rule, dict) else f"it breaks {rule.text}"
        return None if self.allows(point[None])[0] else "it is not in the candidate list"

    def _checks(self, points: Array) -> list[tuple[Mask, str | Linear | IngredientLimit | Region]]:
        checks: list[tuple[Mask, str | Linear | IngredientLimit | Region]]
        checks = [(axis.allows(column), name) for (name, axis), column in zip(self.axes.items(), points.T, strict=True)]
        if self.linear:
            checks += zip(self.system.holds(points).T, self.linear, strict=True)
        checks += [(self.few_enough(points, limit), limit) for limit in self.ingredient_limits]
        checks += [(~self.inside(points, region), region) for region in self.forbidden]
        return checks

    def few_enough(self, points: Array, limit: IngredientLimit) -> Mask:
        used = points[:, [self.columns[name] for name in limit.names]] != 0
        return np.asarray(used.sum(axis=1) <= limit.most)

    def inside(self, points: Array, region: Region) -> Mask:
        inside = np.ones(len(points), dtype=bool)
        for name, condition in region.items():
            inside &= self.axes[name].meets(points[:, self.columns[name]], condition)
        return inside

    def narrowed(self, region: Region) -> Self | None:
        """The part of the space inside a region, or None if the region misses an axis altogether."""
        axes = dict(self.axes)
        for name, condition in region.items():
            if (axis := axes[name].narrowed(condition)) is None:
                return None
            axes[name] = axis
        candidates = None if self.candidates is None else self.candidates[self.inside(self.candidates, region)]
        return replace(self, axes=axes, candidates=candidates)

    def check_region(self, region: Region) -> None:
        """Refuse a region that lies wholly outside a parameter's values."""
        for name, condition in region.items():
            axis = self.axes[name]
            near = isinstance(condition.value, float) and axis.low <= condition.value <= axis.high
            if not near and axis.narrowed(condition) is None:
                raise InvalidInput(f"{name}: {condition} is outside its values ({axis.describe()})")


def keys(points: Array) -> list[bytes]:
    """Hashable stand-ins for points: equal for equal points."""
    rows = np.ascontiguousarray(points + 0.0)
    return list(rows.view(f"V{rows.itemsize * rows.shape[1]}")[:, 0].tolist())


def distinct(points: Array) -> Array:
    """Each point once, in the order of first appearance."""
    return points[list({key: row for row, key in enumerate(keys(points))}.values())]


def finite(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InvalidInput(f"{name}: {value!r} is not a finite number")
    return number
