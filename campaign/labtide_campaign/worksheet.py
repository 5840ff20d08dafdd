"""The layout of a worksheet: experiments for a person to do, with blank cells for what they find."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from labtide_campaign.campaign import Campaign
from labtide_campaign.cells import Column
from labtide_campaign.experiments import Experiment
from labtide_campaign.sheets import EXPERIMENT

OUTCOME, NOTE, RUN = "labtide_outcome", "labtide_note", "labtide_run"


def rows(campaign: Campaign, experiments: Sequence[Experiment]) -> list[dict[str, Any]]:
    """Units stand in the headings. What a step doesn't set stays blank."""
    declared = campaign.result_columns

    def heading(name: str) -> str:
        return f"{name} [{declared[name].unit}]" if declared[name].unit else name

    own = {name: column.alias or name for name, column in _own_columns(campaign).items()}
    settings = dict.fromkeys(name for e in experiments for name in campaign.steps[e.step].settings)
    previous = dict.fromkeys(name for e in experiments for name in e.previous)
    return [
        {own[EXPERIMENT]: e.id}
        | ({"on plate": e.plate, "in well": e.well} if campaign.plate_size else {})
        | ({"workflow step": e.step + 1} if len(campaign.steps) > 1 else {})
        | {heading(name): e.parameters[name] for name in campaign.space.axes}
        | {f"setting {name}": campaign.steps[e.step].settings.get(name) for name in settings}
        | {f"previous {name}": e.previous.get(name) for name in previous}
        | dict.fromkeys(map(heading, campaign.goals.names))
        | {own[OUTCOME]: None, own[NOTE]: None, own[RUN]: e.run}
        for e in experiments
    ]


def columns(campaign: Campaign) -> dict[str, Column]:
    """What is read when it comes back."""
    declared = campaign.result_columns
    return {name: declared[name] for name in (*campaign.space.axes, *campaign.goals.names)} | _own_columns(campaign)


def _own_columns(campaign: Campaign) -> dict[str, Column]:
    """They drop their prefix unless the campaign uses that name."""
    taken = {name.casefold() for name in (*campaign.space.axes, *campaign.goals.names)}
    aliases = {name: name.removeprefix("labtide_") for name in (EXPERIMENT, OUTCOME, NOTE, RUN)}
    column = Column(text=True, optional=True)
    return {name: replace(column, alias="" if alias in taken else alias) for name, alias in aliases.items()}
