"""Advice: a region of the search space that an expert or an LLM expects to do well."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, WithJsonSchema, model_validator

from labtide_campaign.errors import InvalidInput, suggest
from labtide_campaign.parameters import MAX_CHOICES, MAX_LEVELS, Parameter
from labtide_campaign.schema import Interval, Name, Number, Section


class Condition(Section):
    """What one parameter is held to. A bare name or number stands for `value`, and a list for `choices`."""

    range: Interval | None = None
    choices: list[Annotated[str, WithJsonSchema({"type": ["string", "number"]})]] | None = Field(
        default=None, min_length=1, max_length=MAX_CHOICES
    )
    levels: list[Number] | None = Field(default=None, min_length=1, max_length=MAX_LEVELS)
    value: str | Number | None = None

    shorthand = ("string", "number", "array")

    @classmethod
    def _from_shorthand(cls, data: Any) -> dict[str, Any]:
        return {"choices": data} if isinstance(data, list | tuple) else {"value": data}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.range, self.choices, self.levels, self.value)) != 1:
            raise ValueError("give a value, or exactly one of range, choices and levels")
        return self

    @property
    def listed(self) -> list[Any]:
        """The values that are named one by one."""
        return self.choices or self.levels or [self.value]

    def __str__(self) -> str:
        if self.range is not None:
            return f"{self.range[0]:g} to {self.range[1]:g}"
        return " or ".join(value if isinstance(value, str) else f"{value:g}" for value in self.listed)


Region = dict[Name, Condition]
"""Parameters that it doesn't name are free."""


class Advice(Section):
    where: Region = Field(min_length=1, max_length=200)
    """The region. A single number means its neighbourhood."""
    confidence: float = Field(default=0.5, ge=0, le=1)
    """How far the region's predicted results are lifted, in standard deviations."""
    reason: str = Field(default="", max_length=2000)


def typed(region: Region, parameters: Mapping[str, Parameter]) -> Region:
    """The region with each condition checked against its parameter's kind, and its values of that kind."""
    checked = {}
    for name, condition in region.items():
        if name not in parameters:
            raise InvalidInput(f"unknown parameter {name!r}; {suggest(name, parameters)}")
        choices = parameters[name].choices
        try:
            checked[name] = _as_number(condition) if choices is None else _as_choices(condition, choices)
        except ValueError as error:
            raise InvalidInput(f"{name}: {error}") from None
    return checked


def _as_choices(condition: Condition, choices: Mapping[str, object]) -> Condition:
    if condition.range is not None or condition.levels is not None:
        raise ValueError("it has choices, so name one or more of them")
    names = [name if isinstance(name, str) else f"{name:.15g}" for name in condition.listed]
    for name in names:
        if name not in choices:
            raise ValueError(f"unknown choice {name!r}; {suggest(name, choices)}")
    return Condition(choices=names)


def _as_number(condition: Condition) -> Condition:
    if condition.choices is not None:
        raise ValueError("it is numeric, so write a number, {range: [low, high]} or {levels: [...]}")
    if not isinstance(condition.value, str):
        return condition
    try:
        number = float(condition.value)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{condition.value!r} is not a number")
    return Condition(value=number)


def describe(region: Region) -> str:
    return ", ".join(f"{name} {condition}" for name, condition in region.items())
