"""The keys that every instrument file may have."""

from typing import Annotated, Any, Self

from msgspec.structs import replace
from pydantic import Field, model_validator

from labtide_campaign.equipment import Input
from labtide_campaign.errors import InvalidInput
from labtide_campaign.schema import Duration, Name, Number, Section
from labtide_instruments.instrument import Instrument

Timeout = Annotated[Duration, Field(gt=0)]


class Limits(Section):
    """A bare word stands for `unit`."""

    unit: str = ""
    minimum: Number | None = None
    maximum: Number | None = None
    choices: tuple[Name, ...] = ()

    @classmethod
    def _from_shorthand(cls, data: Any) -> dict[str, Any]:
        return {"unit": data or ""}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise ValueError(f"the minimum {self.minimum:g} is over the maximum {self.maximum:g}")
        return self


class Setup(Section):
    kind: Name | None = None
    name: Name | None = None
    slots: int | None = Field(default=None, ge=1, le=1536)
    inputs: dict[Name, Limits] = {}  # noqa: RUF012 - pydantic copies defaults
    outputs: dict[Name, str | None] = {}  # noqa: RUF012


class ClassSetup(Setup):
    arguments: dict[str, Any] = {}  # noqa: RUF012


def declare(instrument: Instrument, setup: Setup, source: str) -> None:
    """What the file says replaces what the class says, name by name and key by key."""
    vars(instrument).update(setup.model_dump(include={"kind", "name", "slots"}, exclude_none=True))
    if not instrument.kind:
        raise InvalidInput(f"{source}: kind: is required")
    instrument.inputs = dict(instrument.inputs) | {
        name: replace(instrument.inputs.get(name, Input()), **limits.model_dump(exclude_defaults=True))
        for name, limits in setup.inputs.items()
    }
    instrument.outputs = dict(instrument.outputs) | {name: unit or "" for name, unit in setup.outputs.items()}
