"""Which work an instrument gets next."""

from collections.abc import Container, Iterable

from labtide_campaign.campaign import Campaign
from labtide_campaign.equipment import Equipment
from labtide_campaign.experiments import Experiment
from labtide_campaign.views import Status
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.stopping import stop_reason

AGEING = 3600.0
"""A campaign gains one level of priority for each this many seconds since it last got an instrument."""


def addressed(campaign: Campaign, equipment: Equipment) -> bool:
    wanted = campaign.instrument
    return wanted is not None and wanted.kind == equipment.kind and wanted.name in (None, equipment.name)


def objection(campaign: Campaign, equipment: Equipment) -> str | None:
    """Why an instrument can't serve a campaign. It must be able to run all of the space, so that none gets stuck."""
    if not equipment.inputs and not equipment.outputs:
        return None
    if equipment.outputs and (missing := [name for name in campaign.goals.required if name not in equipment.outputs]):
        return f"it doesn't measure {missing[0]}"
    settings = campaign.instrument.settings if campaign.instrument else {}
    objections = [equipment.objection({}, settings, units(campaign))]
    for name, axis in campaign.space.axes.items():
        limited = name in equipment.inputs and equipment.inputs[name].choices
        numbers = axis.values.tolist() if limited and axis.values is not None else (axis.low, axis.high)
        objections += (equipment.objection({name: axis.decode(float(number))}, {}, {}) for number in numbers)
    return next(filter(None, objections), None)


def units(campaign: Campaign) -> dict[str, str]:
    declared = {name: part.unit for name, part in campaign.parameters.items()}
    return {
        name: unit for name, unit in (declared | {n: o.unit for n, o in campaign.objectives.items()}).items() if unit
    }


def next_job(state: CampaignState, granted: Container[str]) -> list[Experiment]:
    """The campaign's next experiment or plate, if it has room for one. `granted` are on their way to an instrument."""
    waiting = [experiment for id, experiment in state.proposed.items() if id not in granted]
    if not waiting or state.status is not Status.RUNNING:
        return []
    first = max(waiting, key=lambda experiment: experiment.attempts)  # one that is under way goes first
    job = [experiment for experiment in waiting if experiment.plate == first.plate] if first.plate else [first]
    in_flight = len(state.running) + len(state.proposed) - len(waiting)
    return job if in_flight + len(job) <= max(state.campaign.in_flight, len(job)) else []


def choose(
    lab: Lab, ready: Iterable[CampaignState], equipment: Equipment, granted: Container[str], now: float
) -> list[Experiment]:
    """By priority, which ages; then the owner who has had least instrument time; then the longest wait."""

    def rank(state: CampaignState) -> tuple[float, float, float]:
        priority = state.campaign.priority + max(0, now - state.served_at) // AGEING
        return -priority, lab.usage[state.campaign.owner], state.served_at

    for state in sorted((state for state in ready if addressed(state.campaign, equipment)), key=rank):
        job = next_job(state, granted)
        if job and not objection(state.campaign, equipment) and not stop_reason(state, now):
            return job
    return []
