"""Checks that a campaign's keys, each sound by itself, make sense together."""

from typing import TYPE_CHECKING

from labtide_campaign.errors import InvalidInput, suggest
from labtide_campaign.options import PERSON

if TYPE_CHECKING:
    from labtide_campaign.campaign import Campaign


def check(campaign: "Campaign") -> None:
    names = [*campaign.parameters, *campaign.objectives, *campaign.measurements, *filter(None, [campaign.label])]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"{twice!r} is used twice; parameters, results and the label each need their own name")
    if campaign.label and campaign.candidates is None:
        raise ValueError("label: it names a column of candidates, and there are none")
    _check_objectives(campaign)
    _check_plates(campaign)
    for position, advice in enumerate(campaign.advice):
        try:
            campaign.checked(advice)
        except InvalidInput as error:
            raise ValueError(f"advice[{position}].where: {error}") from None
    if campaign.space.candidates is not None and not len(campaign.space.candidates):
        raise ValueError("candidates: the space is infeasible: no row meets the constraints")
    _check_workflow(campaign)
    _check_controls(campaign)


def _check_objectives(campaign: "Campaign") -> None:
    if len({objective.weight is None for objective in campaign.objectives.values()}) > 1:
        raise ValueError("objectives: give each one a weight, or none of them")
    for name, objective in campaign.objectives.items():
        error = objective.standard_error
        if isinstance(error, str) and error not in campaign.measurements:
            raise ValueError(
                f"objectives.{name}.standard_error: {error!r} is no number of 0 or more, and no measurement"
            )
    for name in campaign.stop.target or ():
        if name not in campaign.objectives:
            raise ValueError(f"stop.target: {name!r} is not an objective; {suggest(name, campaign.objectives)}")


def _check_workflow(campaign: "Campaign") -> None:
    if not (steps := campaign.workflow):
        return
    if campaign.instrument:
        raise ValueError("give instrument or workflow, not both")
    if steps[0].max_waiting:
        raise ValueError("workflow[0].max_waiting: no sample waits for the first step; put it on the slow one")
    for position, step in enumerate(steps):
        kinds = [step.kind for step in steps[position : position + 2]]
        if step.secure_next and (len(kinds) < 2 or PERSON in kinds):
            raise ValueError(f"workflow[{position}].secure_next: it needs a next step, and neither can be a person")
        for name in step.parameters or ():
            if name not in campaign.space.axes:
                raise ValueError(
                    f"workflow[{position}].parameters: unknown parameter {name!r}; {suggest(name, campaign.space.axes)}"
                )
    given = {name for position in range(len(steps)) for name in campaign.inputs(position)}
    if unused := [name for name in campaign.parameters if name not in given]:
        raise ValueError(f"workflow: no step is given {unused[0]}")


def _check_controls(campaign: "Campaign") -> None:
    for position, control in enumerate(campaign.controls):
        try:
            campaign.space.runnable(control.parameters)
        except InvalidInput as error:
            raise ValueError(f"controls[{position}].parameters: {error}") from None
        for name in control.expect:
            if name not in campaign.goals.names:
                raise ValueError(
                    f"controls[{position}].expect: unknown result {name!r}; {suggest(name, campaign.goals.names)}"
                )
    if len({tuple(conditions.values()) for conditions, _ in campaign.references}) < len(campaign.controls):
        raise ValueError("controls: two have the same parameters")


def _check_plates(campaign: "Campaign") -> None:
    if (size := campaign.plate_size) is None:
        if shared := [name for name, parameter in campaign.parameters.items() if parameter.shared]:
            raise ValueError(f"parameters.{shared[0]}: shared needs plate_size")
    elif campaign.in_flight % size:
        raise ValueError(f"max_running: {campaign.max_running} is not a whole number of plates of {size}")
    elif size % campaign.replicates:
        raise ValueError(f"plate_size: {size} doesn't hold whole sets of {campaign.replicates} replicates")
