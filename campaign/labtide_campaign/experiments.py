"""An experiment, as the scheduler keeps it and as users see it."""

import math
import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from msgspec import Struct

from labtide_campaign.errors import InvalidInput

Value = str | int | float
Conditions = dict[str, Value]

MAX_RESULTS = 10_000
"""In one campaign. The model's memory grows with the square of their number."""
_CODE = re.compile(r"0\d+|\d{16,}")
"""Digits that wouldn't survive as a number, such as a vial's barcode."""


class State(StrEnum):
    PROPOSED = "proposed"
    RUNNING = "running"
    WAITING = "waiting"
    """Between two steps of a workflow."""
    COMPLETED = "completed"
    INFEASIBLE = "infeasible"
    """The conditions don't work. The model learns to avoid them."""
    FAULTED = "faulted"
    """The equipment went wrong, or the result is invalid. Not evidence."""
    UNKNOWN = "unknown"
    """Contact was lost after the start. Never repeated by itself."""
    CANCELLED = "cancelled"
    REJECTED = "rejected"
    """An operator turned the proposal down."""
    RETRACTED = "retracted"
    """A person withdrew the result. Not evidence."""


def settled_as(state: str) -> State:
    if state not in (State.COMPLETED, State.INFEASIBLE, State.FAULTED, State.CANCELLED):
        given = str(state)[:100]
        raise InvalidInput(f"an experiment is settled as completed, infeasible, faulted or cancelled, not {given}")
    return State(state)


class Origin(StrEnum):
    """How an experiment was chosen."""

    OPENING = "opening"
    ADVICE = "advice"
    MODEL = "model"
    SELECTED = "selected"
    """By the LLM, from the model's shortlist."""
    FALLBACK = "fallback"
    IMPORTED = "imported"
    OPERATOR = "operator"
    """A person queued or edited it."""
    CONTROL = "control"
    """Reference conditions. Not evidence."""
    RECOVERED = "recovered"
    """Known only by its report, which reached a restored lab."""


class Experiment(Struct, kw_only=True, omit_defaults=True, gc=False):
    id: str
    """Short and random, to go on a vial."""
    parameters: Conditions
    origin: Origin
    campaign: str = ""
    state: State = State.PROPOSED
    results: dict[str, float] = {}
    notes: dict[str, str] = {}
    """Whatever was reported and isn't a finite number."""
    detail: str = ""
    """Why it is in its state."""
    advisers: tuple[str, ...] = ()
    """Whose advice shaped the choice."""
    fallback: str = ""
    """Why the LLM's advice or the model wasn't used, if one was meant to be."""
    plate: str = ""
    well: str = ""
    instrument: str = ""
    """That of its latest step."""
    run: str = ""
    """Its latest use of an instrument."""
    attempts: int = 0
    """At its latest step."""
    route: tuple[str, ...] = ()
    """The instruments of the workflow's earlier steps."""
    previous: dict[str, Value] = {}
    """What those steps reported."""
    approved: bool = False
    review: str = ""
    """Why its result is in doubt. The model doesn't learn it until a person accepts it."""
    proposed_at: float = 0.0
    started_at: float = 0.0
    finished_at: float = 0.0
    replicates: int = 1
    """In a best result or a front: the number of experiments whose mean `results` is."""

    @property
    def step(self) -> int:
        """The position in the workflow of the step that it is at, or waits for."""
        return len(self.route)


def split_results(reported: Mapping[str, Any]) -> tuple[dict[str, float], dict[str, str]]:
    """Whatever was reported, as finite numbers and as text. Nothing is dropped."""
    numbers, notes = {}, {}
    for name, value in reported.items():
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if math.isfinite(number) and not (isinstance(value, str) and _CODE.fullmatch(value)):
            numbers[str(name)] = number
        else:
            notes[str(name)] = str(value)
    return numbers, notes
