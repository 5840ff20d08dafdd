"""The parameters of a campaign, as the campaign file declares them."""

from collections import Counter
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from labtide_campaign.schema import Name, Number, Section, Text, Unit

MAX_STEPS = 1_000_000
MAX_LEVELS = 100_000
MAX_CHOICES = 1_000


class Choice(Section):
    """What is known about one choice, so that the model can tell which choices are alike."""

    smiles: str | None = Field(default=None, max_length=2000)
    """The molecule. Needs the `chem` extra."""
    descriptors: dict[Name, Number] | None = Field(default=None, min_length=1, max_length=5000)
    """Your own numbers for this choice."""

    shorthand = ("null",)

    @classmethod
    def _from_shorthand(cls, data: Any) -> dict[str, Any]:
        return {} if data is None else super()._from_shorthand(data)


class Parameter(Section):
    """One thing that an experiment sets: exactly one of `range`, `levels` and `choices`."""

    range: tuple[Number, Number] | None = None
    """Lowest and highest value."""
    step: Annotated[Number, Field(gt=0)] | None = None
    """With `range`: the distance between values, counted from the lowest. Integers are `step: 1`."""
    levels: list[Number] | None = Field(default=None, min_length=1, max_length=MAX_LEVELS)
    """The numbers that are allowed."""
    choices: dict[Name, Choice] | None = Field(default=None, min_length=1, max_length=MAX_CHOICES)
    """Categories: a list of names, or a mapping from each name to its `smiles` or `descriptors`."""
    log: bool = False
    """Search on a logarithmic scale."""
    unit: Unit = ""
    """An instrument that declares another unit is refused."""
    shared: bool = False
    """One value for a whole plate."""
    description: Text = ""
    """Shown to the LLM."""

    @classmethod
    def _from_shorthand(cls, data: Any) -> dict[str, Any]:
        raise ValueError("say what kind it is: {range: [low, high]}, {levels: [1, 2, 5]} or {choices: [a, b]}")

    @field_validator("choices", mode="before", json_schema_input_type=list[str | float] | dict[str, Choice | None])
    @classmethod
    def _choices_as_mapping(cls, choices: Any) -> Any:
        if not isinstance(choices, list | tuple):
            return choices
        if any(isinstance(choice, dict | list) for choice in choices):
            raise ValueError("a list holds names alone; with details, write {name: {smiles: …}, …}")
        _refuse_repeats([str(choice) for choice in choices])
        return {str(choice): {} for choice in choices}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(kind is not None for kind in (self.range, self.levels, self.choices)) != 1:
            raise ValueError("give exactly one of range, levels and choices")
        if self.step is not None and self.range is None:
            raise ValueError("step goes with range")
        if self.range is not None:
            self._check_range(*self.range)
        _refuse_repeats(self.levels or [])
        if self.log and min(self.range or self.levels or [0]) <= 0:
            raise ValueError("log needs a range or levels above 0")
        details = {
            (choice.smiles is not None, frozenset(choice.descriptors or ())) for choice in (self.choices or {}).values()
        }
        if len(details) > 1:
            raise ValueError("either every choice has smiles or none has, and all must have the same descriptors")
        return self

    @property
    def size(self) -> int:
        """About how many values it has. 0 if it is continuous."""
        if self.range and self.step:
            return round((self.range[1] - self.range[0]) / self.step)
        return len(self.levels or self.choices or ())

    def _check_range(self, low: float, high: float) -> None:
        if low > high:
            raise ValueError(f"range [{low:g}, {high:g}] has its larger end first")
        if low == high:
            raise ValueError(f"range [{low:g}, {high:g}] has no width; for a fixed value write levels: [{low:g}]")
        if self.step is not None and self.step > (high - low) * (1 + 1e-9):
            raise ValueError(f"step {self.step:g} is wider than range [{low:g}, {high:g}]")
        if self.step is not None and (high - low) / self.step > MAX_STEPS:
            raise ValueError(f"step {self.step:g} makes more than {MAX_STEPS:,} values; leave it out")


def _refuse_repeats(values: list[Any]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{value!r} is listed {count} times")
