"""What an instrument says about itself, and the hardware check that scheduler and agent both make."""

from collections.abc import Mapping

from msgspec import Struct


class Input(Struct, frozen=True, omit_defaults=True):
    """A parameter or setting that an instrument takes, with its hardware limits."""

    unit: str = ""
    minimum: float | None = None
    maximum: float | None = None
    choices: tuple[str, ...] = ()

    def objection(self, value: object) -> str | None:
        if self.choices and str(value) not in self.choices:
            return f"{value} is not one of {', '.join(self.choices)}"
        if self.minimum is None and self.maximum is None:
            return None
        if not isinstance(value, int | float):
            return f"{value!r} is not a number"
        if self.minimum is not None and not value >= self.minimum:
            return f"{value:g} is under the hardware limit of {self.minimum:g}"
        if self.maximum is not None and not value <= self.maximum:
            return f"{value:g} is over the hardware limit of {self.maximum:g}"
        return None


class Equipment(Struct, frozen=True, omit_defaults=True):
    name: str
    kind: str
    slots: int = 1
    inputs: dict[str, Input] = {}
    """If it declares any, it takes no other parameter."""
    outputs: dict[str, str] = {}
    """The results that it measures, with their units."""

    def objection(
        self, parameters: Mapping[str, object], settings: Mapping[str, object], units: Mapping[str, str]
    ) -> str | None:
        """Why this instrument must not run these conditions, if there is a reason."""
        if self.inputs and (unknown := parameters.keys() - self.inputs.keys()):
            return f"it has no input {min(unknown)}"
        for name, value in (*parameters.items(), *settings.items()):
            if name in self.inputs and (objection := self.inputs[name].objection(value)):
                return f"{name} {objection}"
        for name, unit in units.items():
            own = self.inputs[name].unit if name in self.inputs else self.outputs.get(name)
            if unit and own and unit != own:
                return f"its {name} is in {own}, and the campaign's in {unit}"
        return None
