"""The campaign file."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from labtide_campaign import consistency, constraints
from labtide_campaign.advice import Advice, Region, typed
from labtide_campaign.axis import Axis
from labtide_campaign.cells import Column
from labtide_campaign.constraints import IngredientLimit, Linear
from labtide_campaign.errors import InvalidInput
from labtide_campaign.experiments import Conditions
from labtide_campaign.goals import Goals, Objective
from labtide_campaign.options import PERSON, Control, InstrumentChoice, LlmOptions, Step, Stop
from labtide_campaign.parameters import Parameter
from labtide_campaign.schema import Name, Section, Text, validated
from labtide_campaign.sheets import columns_of
from labtide_campaign.space import Space, distinct
from labtide_campaign.table_keys import TABLES, TableKey
from labtide_campaign.tables import Table
from labtide_campaign.yaml_file import read_campaign_keys

MAX_VALUES = 2_000_000
"""The steps, levels and choices of all parameters together."""
_NEEDED = {"instrument": f"give its kind, or {PERSON} for worksheets", "budget": "give the number of experiments"}


class Campaign(Section):
    """What to optimise, over which conditions, and on which instrument."""

    name: Annotated[Name, Field(max_length=100)] = "campaign"
    """Unique in a lab. The file's own name by default."""
    description: Text = ""
    """What the experiment is. The LLM reads this."""
    parameters: dict[Name, Parameter] = Field(min_length=1, max_length=200)
    objectives: dict[Name, Objective] = Field(min_length=1, max_length=6)
    measurements: list[Name] = Field(default=[], max_length=200)
    """Results that aren't objectives."""
    constraints: list[str] = Field(default=[], max_length=200)
    """Linear rules on parameters or on results, and limits on the number of ingredients."""
    forbid: list[Annotated[Region, Field(min_length=1)]] = Field(default=[], max_length=1000)
    """Combinations that are never run."""
    label: Name | None = None
    """The column that names each of the `candidates`."""
    candidates: TableKey = None
    """A table or a list of rows: only these are run."""
    earlier: TableKey = None
    """A table of results from before the campaign."""
    related: TableKey = None
    """A table of results from a related campaign, to learn from."""
    advice: list[Advice] = Field(default=[], max_length=20)
    """What an expert expects."""
    trust: Literal["earned", "stated"] = "earned"
    """With `stated`, advice is believed at its confidence, doesn't age, and may fill the opening: LGBO as published."""
    instrument: InstrumentChoice | None = None
    workflow: list[Step] = Field(default=[], max_length=20)
    """In place of `instrument`: the steps that each sample goes through."""
    controls: list[Control] = Field(default=[], max_length=10)
    approval: Literal["none", "required"] = "none"
    """With `required`, a proposal waits until an operator approves it."""
    budget: int | None = Field(default=None, ge=1, le=10**9)
    """The number of experiments."""
    max_running: int | None = Field(default=None, ge=1, le=1536)
    """Experiments in flight: by default one, or one plate, for each step."""
    plate_size: int | None = Field(default=None, ge=1, le=1536)
    """Experiments that go to an instrument together."""
    replicates: int = Field(default=1, ge=1, le=100)
    """How often each set of conditions is run."""
    stop: Stop = Stop()
    seed: int = Field(default=0, ge=0, lt=2**63)
    llm: LlmOptions = LlmOptions()
    owner: Name | None = None
    """Instrument time is shared fairly between owners."""
    priority: int = Field(default=0, ge=-1000, le=1000)
    """Higher goes first."""

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a campaign file. Tables that it names are looked for beside it."""
        return cls.from_file(Path(path), read_campaign_keys(Path(path)))

    @classmethod
    def from_file(cls, path: Path, data: dict[str, Any]) -> Self:
        """From what `read_campaign_keys` found in it."""
        return validated(cls, data, str(path), {"folder": path.parent})

    @classmethod
    def from_document(cls, document: Any) -> Self:
        """The inverse of `document`. It reads no file, whatever the document says."""
        return validated(cls, document, context={"folder": None})

    def document(self) -> dict[str, Any]:
        """The campaign as JSON values, with its tables inside."""
        tables = {key: table for key in TABLES if (table := getattr(self, key)) is not None}
        return self.model_dump(mode="json", exclude_defaults=True, exclude=set(TABLES)) | tables

    def changed(self, **changes: Any) -> Self:
        """A checked copy in which these keys are replaced. Candidates that no longer fit are dropped."""
        document = self.document() | changes
        if changes.get("instrument") and "workflow" not in changes:
            document["workflow"] = []
        if self.candidates is not None and "parameters" in changes and "candidates" not in changes:
            unlisted = validated(type(self), document | {"candidates": None, "label": None}, self.name)
            document["candidates"] = unlisted.rows_inside(self.candidates)
        return validated(type(self), document, self.name)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        return self.changed(**(update or {}))  # pydantic's own copy would keep the cached space

    def rows_inside(self, table: Table) -> Table:
        """The rows of a table whose conditions this campaign allows."""
        if missing := [name for name in self.space.axes if name not in table]:
            raise InvalidInput(f"{self.name}: the table has no column {missing[0]!r}")
        inside = np.flatnonzero(self.space.allows(self.space.encode_columns(table))).tolist()
        return {name: [column[row] for row in inside] for name, column in table.items()}

    def checked(self, advice: Advice) -> Advice:
        """The advice with its values as declared types, if it makes sense in this space."""
        where = typed(advice.where, self.parameters)
        self.space.check_region(where)
        return advice.model_copy(update={"where": where})

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self.document())).hexdigest()

    @cached_property
    def space(self) -> Space:
        axes = {name: Axis.of(parameter) for name, parameter in self.parameters.items()}
        if self.label and self.candidates:
            axes[self.label] = Axis.of_labels(self.candidates[self.label])
        linear = [rule for rule in self._rules if isinstance(rule, Linear) and rule.coefficients.keys() <= axes.keys()]
        limits = [rule for rule in self._rules if isinstance(rule, IngredientLimit)]
        space = Space(axes, linear, limits, self.forbid, label=self.label)
        if self.candidates is None:
            return space
        points = space.encode_columns(self.candidates)
        points = points[space.allows(points)]
        return replace(space, candidates=distinct(points))

    @cached_property
    def goals(self) -> Goals:
        rules = [rule for rule in self._rules if isinstance(rule, Linear)]
        limits = [rule for rule in rules if rule.coefficients.keys().isdisjoint(self.parameters)]
        return Goals(self.objectives, self.measurements, limits)

    @cached_property
    def steps(self) -> list[Step]:
        """The workflow, or `instrument` as its only step."""
        return [Step(**dict(self.instrument))] if self.instrument else self.workflow

    @cached_property
    def references(self) -> list[tuple[Conditions, Control]]:
        """Each control, with its conditions as declared types."""
        return [(self.space.runnable(control.parameters), control) for control in self.controls]

    @cached_property
    def in_flight(self) -> int:
        """The most experiments that may be under way at once."""
        return self.max_running or (self.plate_size or 1) * (len(self.workflow) or 1)

    @property
    def lacking(self) -> list[str]:
        """The keys that a scheduler needs and this campaign doesn't have."""
        return [key for key, value in (("instrument", self.steps), ("budget", self.budget)) if not value]

    def check_schedulable(self) -> None:
        for key in self.lacking:
            raise InvalidInput(f"{self.name}: {key}: is required on a scheduler; {_NEEDED[key]}")

    def inputs(self, step: int) -> list[str]:
        """The parameters that a step's instrument is given."""
        listed = self.steps[step].parameters
        return list(self.space.axes) if listed is None else listed

    @property
    def result_columns(self) -> dict[str, Column]:
        """What a table of this campaign's results holds."""
        columns = columns_of(self.parameters, self.label, self.objectives)
        return columns | {name: Column(optional=name not in self.goals.required) for name in self.measurements}

    @cached_property
    def _rules(self) -> list[Linear | IngredientLimit]:
        names = [*self.parameters, *self.objectives, *self.measurements]
        rules = []
        for position, text in enumerate(self.constraints):
            try:
                rules += [self._sound(rule) for rule in constraints.parse(text, names)]
            except InvalidInput as error:
                raise InvalidInput(f"constraints[{position}]: {error}") from None
        return rules

    def _sound(self, rule: Linear | IngredientLimit) -> Linear | IngredientLimit:
        names = rule.coefficients if isinstance(rule, Linear) else rule.names
        set_by_us = [name for name in names if name in self.parameters]
        if categories := [name for name in set_by_us if self.parameters[name].choices]:
            raise InvalidInput(f"{categories[0]} has choices, not numbers; rule out choices with forbid")
        if len(set_by_us) < len(names) and (set_by_us or isinstance(rule, IngredientLimit)):
            raise InvalidInput(f"{rule.text!r} mixes parameters with results")
        if not set_by_us and isinstance(rule, Linear) and rule.equality:
            raise InvalidInput(
                "a result never equals a number exactly; give two limits, or an objective with goal: match"
            )
        return rule

    @field_validator("parameters")
    @classmethod
    def _few_enough_values(cls, parameters: dict[str, Parameter]) -> dict[str, Parameter]:
        if sum(parameter.size for parameter in parameters.values()) > MAX_VALUES:
            raise ValueError(f"together they have more than {MAX_VALUES:,} values; leave out the finest steps")
        return parameters

    @field_validator("advice", "forbid")
    @classmethod
    def _typed_regions(cls, items: list[Any], info: ValidationInfo) -> list[Any]:
        if (parameters := info.data.get("parameters")) is None:
            return items
        if info.field_name == "forbid":
            return [typed(region, parameters) for region in items]
        return [advice.model_copy(update={"where": typed(advice.where, parameters)}) for advice in items]

    @model_validator(mode="after")
    def _check(self) -> Self:
        consistency.check(self)
        return self
