"""The parts of a campaign file that say how it is run: its instruments, its controls, its LLM, and when it stops."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from labtide_campaign.schema import Duration, Interval, Name, Number, Section, Text
from labtide_campaign.yaml_file import Unquoted

PERSON = "person"
"""The kind of instrument that works from worksheets."""

_Whole = Annotated[int, Field(ge=-(2**63), lt=2**63)]


class InstrumentChoice(Section):
    """Where the experiments run. A bare word stands for `kind`."""

    kind: Name
    name: Name | None = None
    """One instrument of that kind. Without it, any will do."""
    settings: dict[Name, bool | _Whole | Number | Text] = Field(default={}, max_length=200)
    """Constants for the driver."""

    shorthand = ("string",)

    @classmethod
    def _from_shorthand(cls, data: Any) -> dict[str, Any]:
        return {"kind": data}

    @field_validator("settings", mode="before")
    @classmethod
    def _typed(cls, settings: Any) -> Any:
        if not isinstance(settings, dict):
            return settings
        for name, value in settings.items():
            if not isinstance(value, str | int | float):
                raise ValueError(f"{name} must be text, a number, true or false")
        return {name: value.typed() if isinstance(value, Unquoted) else value for name, value in settings.items()}


class Step(InstrumentChoice):
    """One step of a workflow. A bare word stands for `kind`."""

    parameters: list[Name] | None = Field(default=None, max_length=201)
    """Those that its instrument is given. By default, all."""
    max_waiting: int | None = Field(default=None, ge=1)
    """The most samples that may wait for this step. The step before it pauses to keep to that."""
    secure_next: bool = False
    """It starts only once a slot for the next step is set aside for the sample."""


class Control(Section):
    """Reference conditions that are run at intervals, to show that the equipment still works."""

    parameters: dict[Name, _Whole | Number | str] = Field(max_length=201)
    expect: dict[Name, Interval] = Field(min_length=1, max_length=200)
    """The lowest and highest good value of each result. Outside them, the instrument is held."""
    every: int = Field(default=10, ge=1)
    """The number of experiments on an instrument between one run of this control and the next."""


class LlmOptions(Section):
    """How the campaign uses the LLM that the operator has named, if any."""

    strategy: Literal["lgbo", "reasoning", "none"] = "lgbo"
    """With `reasoning`, the LLM also selects experiments. With `none`, nothing of the campaign is sent to it."""
    timeout: Annotated[Duration, Field(gt=0)] = 120.0
    """A query is abandoned after this long."""
    wait: Duration | None = None
    """The longest that a decision waits for fresh advice, or `auto`."""
    prompt_tokens: int = Field(default=3500, ge=500)
    """The most in one prompt. The default leaves room for a reply in a context of 4,096."""
    tokens: int = Field(default=2_000_000, ge=0)
    """The most for the whole campaign. After that it is plain BO."""
    notes: Annotated[dict[Name, Text], Field(max_length=20)] = {  # noqa: RUF012 - pydantic copies defaults
        "finding": "something that the results show",
        "relationship": "how parameters act, alone or together",
        "principle": "science that explains the results",
    }
    """The kinds of note that the LLM takes, each with its meaning. With `{}`, it neither takes nor reads any."""

    @field_validator("wait", mode="before", json_schema_input_type=str | float)
    @classmethod
    def _auto(cls, wait: Any) -> Any:
        return None if wait == "auto" else wait


class Stop(Section):
    """Reasons to stop before the budget is spent. The first that holds ends the campaign."""

    target: dict[Name, Number] | None = Field(default=None, min_length=1, max_length=6)
    """Results that are good enough, all at once. For `goal: match`, the distance that is close enough."""
    patience: int | None = Field(default=None, ge=1)
    """This many experiments in a row without a better result."""
    deadline: datetime | None = None
    """Nothing starts after this time. Without a zone, it is the local time where the file is read."""

    @field_validator("deadline", mode="before")
    @classmethod
    def _written_out(cls, deadline: Any) -> Any:
        if isinstance(deadline, int | float) or (isinstance(deadline, str) and "-" not in deadline):
            raise ValueError(f"{deadline!r} is not a time such as 2027-03-01 18:00")
        return deadline

    @field_validator("deadline")
    @classmethod
    def _with_zone(cls, deadline: datetime | None) -> datetime | None:
        return deadline if deadline is None or deadline.tzinfo else deadline.astimezone()
