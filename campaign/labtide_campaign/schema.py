"""The base and the small types of everything in a campaign file, and the wording of its errors."""

import re
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from labtide_campaign.errors import InvalidInput, suggest

_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def seconds(value: Any) -> Any:
    """Read `90`, `90s`, `2m` or `1.5h` as seconds."""
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", value.lower())
    if not match or match[2] not in _SECONDS:
        raise ValueError(f"{value!r} is not a duration such as 30s, 2m or 1.5h")
    return float(match[1]) * _SECONDS[match[2]]


def _printable(name: str) -> str:
    if not name or name != name.strip() or not name.isprintable():
        raise ValueError(f"{name!r} can't be a name: it is empty, padded, or has a control character")
    return name


def _ordered(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError(f"[{ends[0]:g}, {ends[1]:g}] has its larger end first")
    return ends


Name = Annotated[str, Field(max_length=500), AfterValidator(_printable)]
Text = Annotated[str, Field(max_length=20_000)]
Unit = Annotated[str, Field(max_length=100)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Interval = Annotated[tuple[Number, Number], AfterValidator(_ordered)]
Duration = Annotated[
    float, Field(ge=0, allow_inf_nan=False), BeforeValidator(seconds), WithJsonSchema({"type": ["number", "string"]})
]


class Section(BaseModel):
    """A frozen part of a campaign file that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True)

    shorthand: ClassVar[tuple[str, ...]] = ()
    """The JSON types of the bare values that `_from_shorthand` takes."""

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core_schema)
        handler.resolve_ref_schema(schema)["type"] = ["object", *cls.shorthand]
        return schema

    @model_validator(mode="before")
    @classmethod
    def _expand_and_check_keys(cls, data: Any) -> Any:
        if isinstance(data, cls):
            return data
        if not isinstance(data, dict):
            return cls._from_shorthand(data)
        for key, value in data.items():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {_short(key)}; {suggest(str(key), cls.model_fields)}")
            if isinstance(value, dict | list):  # pydantic would check every item of a mapping before it counts them
                for rule in cls.model_fields[key].metadata:
                    if len(value) > getattr(rule, "max_length", len(value)):
                        raise ValueError(f"{key}: it has {len(value):,} items, and the limit is {rule.max_length:,}")
        return data

    @classmethod
    def _from_shorthand(cls, data: Any) -> dict[str, Any]:
        """The mapping that a bare value stands for."""
        raise ValueError(f"expected keys such as {', '.join(list(cls.model_fields)[:3])}, but found {_short(data)}")


SectionT = TypeVar("SectionT", bound=Section)


def validated(kind: type[SectionT], data: Any, source: str = "", context: dict[str, Any] | None = None) -> SectionT:
    """Validate `data`, and turn each failure into a line that reads `source: place: cause`."""
    try:
        return kind.model_validate(data, context=context)
    except ValidationError as error:
        lines = []
        for failure in error.errors()[:10]:
            place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in failure["loc"])
            if failure["type"] == "value_error":
                cause = str(failure["ctx"]["error"])
            elif failure["type"] == "missing":
                cause = "is required"
            else:
                cause = f"{failure['msg'][0].lower()}{failure['msg'][1:]}, but found {_short(failure['input'])}"
            lines.append(": ".join(part for part in (source, place.lstrip("."), cause) if part))
        raise InvalidInput("\n".join(lines)) from None


def _short(value: Any) -> str:
    text = "nothing" if value is None else repr(value)
    return text if len(text) <= 60 else text[:57] + "…"
