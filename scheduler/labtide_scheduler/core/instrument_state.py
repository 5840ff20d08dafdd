"""One instrument's state, and whether it can run a campaign's step."""

from collections import deque
from dataclasses import dataclass, field

from msgspec import Struct

from labtide_campaign.campaign import Campaign
from labtide_campaign.equipment import Equipment
from labtide_campaign.experiments import Experiment
from labtide_campaign.views import Status
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.sharing import Charge

RECENT = 40
"""The runs of each instrument that its timeline shows."""


class Run(Struct, gc=False):
    """One use of an instrument's slot: a step of an experiment, or of a plate of them."""

    id: str
    instrument: str
    connection: str
    experiments: list[str]
    step: int
    started_at: float
    charge: Charge
    report: str = ""
    """The digest of its report, once there is one."""
    ended_at: float = 0.0

    def has(self, experiment: Experiment) -> bool:
        """Whether the experiment hasn't since gone on to another try or another step."""
        return experiment.run == self.id and experiment.step == self.step


@dataclass(eq=False)
class Booking:
    """A slot that is secured for a later step of some experiments."""

    instrument: "InstrumentState"
    step: int
    experiments: dict[str, None]


@dataclass(eq=False)
class InstrumentState:
    equipment: Equipment
    connection: str
    held: str = ""
    """Why it is held or drained, if it is."""
    held_at: float = 0.0
    draining: bool = False
    reserved_for: CampaignState | None = None
    reserved_until: float = 0.0
    runs: dict[str, Run] = field(default_factory=dict)
    """Those that hold a slot."""
    recent: deque[Run] = field(default_factory=lambda: deque(maxlen=RECENT))
    bookings: list[Booking] = field(default_factory=list)
    secured_last: bool = False
    """Whether its last run came through a booking."""
    faults: int = 0
    """Runs in a row that faulted."""
    busy_seconds: float = 0.0

    @property
    def name(self) -> str:
        return self.equipment.name

    @property
    def kind(self) -> str:
        return self.equipment.kind

    @property
    def free_slots(self) -> int:
        return self.equipment.slots - len(self.runs) - len(self.bookings)

    def hold(self, reason: str, drain: bool, at: float) -> None:
        self.held, self.draining, self.held_at, self.faults = reason, drain, at, 0

    def reservation(self, now: float) -> CampaignState | None:
        """A reservation ends early with its campaign."""
        state = self.reserved_for
        return (
            state if state and now < self.reserved_until and state.status in (Status.RUNNING, Status.PAUSED) else None
        )

    def addressed(self, campaign: Campaign, step: int) -> bool:
        wanted = campaign.steps[step]
        return wanted.kind == self.kind and wanted.name in (None, self.name)

    def closed_to(self, sample: Experiment, now: float, booked: bool = False) -> str | None:
        """Why an operator's word or a fault keeps it from this sample, if one does."""
        begun_before = bool(sample.run) and sample.started_at <= self.held_at
        if self.held and not (self.draining and begun_before):
            return f"{self.name} is {'draining' if self.draining else 'held'} ({self.held})"
        if (other := self.reservation(now)) and other.name != sample.campaign and not booked:
            return f"{self.name} is reserved for {other.name}"
        return None

    def objection(self, campaign: Campaign, step: int) -> str | None:
        """Why it can't serve a campaign. It must be able to run all of the space, so that no experiment gets stuck."""
        equipment = self.equipment
        if not equipment.inputs and not equipment.outputs:
            return None
        missing = [name for name in campaign.goals.required if name not in equipment.outputs]
        if equipment.outputs and missing and len(campaign.steps) == 1:
            return f"it doesn't measure {missing[0]}"
        objections = [equipment.objection({}, campaign.steps[step].settings, units(campaign))]
        for name in campaign.inputs(step):
            axis, limited = campaign.space.axes[name], name in equipment.inputs and equipment.inputs[name].choices
            numbers = axis.values.tolist() if limited and axis.values is not None else (axis.low, axis.high)
            objections += (equipment.objection({name: axis.decode(float(number))}, {}, {}) for number in numbers)
        return next(filter(None, objections), None)

    def objection_to(self, campaign: Campaign, step: int, samples: list[Experiment]) -> str | None:
        """Samples that were begun before a change may lie outside today's space, so their own values count too."""
        if (objection := self.objection(campaign, step)) or not self.equipment.inputs:
            return objection
        given = ({name: sample.parameters[name] for name in campaign.inputs(step)} for sample in samples)
        return next(filter(None, (self.equipment.objection(parameters, {}, {}) for parameters in given)), None)


def units(campaign: Campaign) -> dict[str, str]:
    declared = {name: part.unit for name, part in campaign.parameters.items()}
    return {
        name: unit for name, unit in (declared | {n: o.unit for n, o in campaign.objectives.items()}).items() if unit
    }
