"""One parameter as numbers: a choice is its index in the list, and anything else is its own value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labtide_campaign.advice import Condition
from labtide_campaign.experiments import Value
from labtide_campaign.parameters import Parameter

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

TOLERANCE = 1e-9
"""Numbers this close, relative to their size, differ by rounding alone."""


@dataclass(frozen=True, eq=False)
class Axis:
    low: float
    high: float
    values: Array | None = None
    """The allowed values in rising order, or None on a continuous range."""
    log: bool = False
    labels: Sequence[str] = ()
    """The names of the choices. Empty on a numeric axis."""
    index: dict[str, int] = field(default_factory=dict)
    whole: bool = False
    """Whether every allowed value is an integer."""

    @classmethod
    def of(cls, parameter: Parameter) -> Self:
        if parameter.choices is not None:
            return cls.of_labels(list(parameter.choices))
        if parameter.range is None:
            values = np.sort(np.array(parameter.levels, dtype=float))
        elif parameter.step is None:
            return cls(*parameter.range, log=parameter.log)
        else:
            values = _steps(*parameter.range, parameter.step)
        whole = bool(np.all(values % 1 == 0) and np.abs(values).max() < 2**53)
        return cls(float(values[0]), float(values[-1]), values, parameter.log, whole=whole)

    @classmethod
    def of_labels(cls, labels: Sequence[str]) -> Self:
        index = {label: position for position, label in enumerate(labels)}
        return cls(0, len(labels) - 1, np.arange(len(labels), dtype=float), labels=labels, index=index)

    def encode(self, column: Sequence[Any]) -> Array:
        """Choices that aren't listed (any more) are numbered on from the listed ones."""
        if not self.labels:
            numbers = np.array(column, dtype=float)
            if self.values is None:
                return numbers
            nearest = self.nearest(numbers)
            return np.where(np.abs(numbers - nearest) <= self._slack(nearest), nearest, numbers)
        unlisted: dict[str, int] = {}
        count, index = len(self.labels), self.index
        codes = [index[name] if name in index else unlisted.setdefault(name, count + len(unlisted)) for name in column]
        return np.array(codes, dtype=float)

    def decode(self, number: float) -> Value:
        if self.labels:
            return self.labels[int(number)]
        return int(number) if self.whole and number.is_integer() and abs(number) < 2**53 else number + 0.0

    def nearest(self, numbers: Array) -> Array:
        """The allowed value closest to each number."""
        if self.values is None:
            return np.asarray(numbers.clip(self.low, self.high))
        above = self.values.searchsorted(numbers).clip(max=len(self.values) - 1)
        lower, upper = self.values[np.maximum(above - 1, 0)], self.values[above]
        return np.asarray(np.where(numbers - lower <= upper - numbers, lower, upper))

    def allows(self, numbers: Array) -> Mask:
        if self.values is None:
            slack = TOLERANCE * (self.low if self.log else self.high - self.low)
            return (numbers >= self.low - slack) & (numbers <= self.high + slack)
        return np.asarray(self.nearest(numbers) == numbers)

    def to_unit(self, numbers: Array) -> Array:
        """Positions on the search scale, 0 at the lowest value and 1 at the highest."""
        if self.log:
            return np.log(np.maximum(numbers, 1e-6 * self.low) / self.low) / (math.log(self.high / self.low) or 1.0)
        return (numbers - self.low) / ((self.high - self.low) or abs(self.high) or 1.0)

    def from_unit(self, positions: Array) -> Array:
        if self.log:
            return np.asarray(self.low * (self.high / self.low) ** positions)
        return self.low + (self.high - self.low) * positions

    def spread(self, uniform: Array) -> Array:
        """Turn numbers that are uniform on [0, 1) into allowed values that are spread evenly."""
        if self.values is None:
            return self.from_unit(uniform)
        if self.log and len(self.values) > 16:
            return self.nearest(self.from_unit(uniform))
        return self.values.take((uniform * len(self.values)).astype(np.intp))

    def meets(self, numbers: Array, condition: Condition) -> Mask:
        if condition.range is not None:
            low, high = condition.range
            return (numbers >= low - self._slack(numbers)) & (numbers <= high + self._slack(numbers))
        return np.isin(numbers, self.encode(condition.listed))

    def narrowed(self, condition: Condition) -> Self | None:
        """The part of this axis that meets the condition, or None if no part does."""
        if self.values is not None:
            values = self.values[self.meets(self.values, condition)]
        elif condition.range is None:
            values = np.unique(self.encode(condition.listed))
            values = values[self.allows(values)]
        else:
            low, high = max(self.low, condition.range[0]), min(self.high, condition.range[1])
            if low < high:
                return replace(self, low=low, high=high)
            values = np.array([low] if low == high else [])
        return replace(self, low=float(values[0]), high=float(values[-1]), values=values) if len(values) else None

    def describe(self) -> str:
        if self.values is None:
            return f"{self.low:g} to {self.high:g}"
        shown = [str(self.decode(value)) for value in self.values[:6].tolist()]
        return ", ".join(shown if len(self.values) <= 6 else [*shown[:3], "…", str(self.decode(float(self.high)))])

    def _slack(self, numbers: Array) -> Array:
        return np.asarray(1e-12 * (np.abs(numbers) + (0 if self.log else self.high - self.low)))


def _steps(low: float, high: float, step: float) -> Array:
    """Rounded to the digits that were written, so that 0.1 + 2 × 0.1 is 0.3."""
    count = math.floor((high - low) / step + TOLERANCE) + 1
    digits = max(-int(Decimal(repr(number)).as_tuple().exponent) for number in (low, step))
    return np.minimum(np.round(low + step * np.arange(count), digits), high) + 0.0
