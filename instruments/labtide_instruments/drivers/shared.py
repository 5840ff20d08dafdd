"""What the built-in drivers have in common."""

import asyncio
import string
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from labtide_campaign.errors import suggest
from labtide_instruments.instrument import Experiment, Fault


def blanks(template: str) -> list[str]:
    """The names in a template's braces."""
    return [name for _, name, _, _ in string.Formatter().parse(template) if name is not None]


def _well_formed(template: str) -> str:
    if "" in blanks(template):
        raise ValueError(f"{template!r} has braces without a name")
    return template


Template = Annotated[str, AfterValidator(_well_formed)]
"""Text in which `{temperature}` or `{temperature:.1f}` stands for a value of the experiment."""


def value_of(name: str, experiment: Experiment) -> Any:
    values: Mapping[str, Any] = {"id": experiment.id, "well": experiment.well} | experiment.values
    if name not in values:
        raise Fault(f"the instrument file asks for {name!r}, which the experiment lacks; {suggest(name, values)}")
    return values[name]


def fill(template: str, experiment: Experiment, check: Callable[[str, Any], Any] = lambda _, value: value) -> str:
    """A name is looked up whole, so `{a.b}` reaches no attribute."""
    text = ""
    for literal, name, style, _ in string.Formatter().parse(template):
        try:
            text += literal if name is None else literal + format(check(name, value_of(name, experiment)), style or "")
        except ValueError as error:
            raise Fault(f"{name} doesn't fit {template!r}: {error}") from None
    return text


async def ticks(seconds: float, most: float = 0.25) -> AsyncIterator[float]:
    """The time gone by: at once, then less and less often, and a last time when `seconds` are over."""
    start, pause = time.monotonic(), 0.005
    while (gone := time.monotonic() - start) < seconds:
        yield gone
        await asyncio.sleep(min(pause := min(2 * pause, most), seconds - gone))
    yield seconds
