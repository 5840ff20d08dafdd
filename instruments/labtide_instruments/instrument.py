"""What a driver is made of."""

from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from labtide_campaign.equipment import Equipment, Input
from labtide_campaign.errors import InvalidInput, LabtideError

Results = Mapping[str, Any]
Verdict = Results | Exception
"""For one well: its results, or the `Infeasible` or `Fault` that `run` would raise."""


class Infeasible(LabtideError):
    """The conditions don't work: it clogged, it didn't dissolve. The model learns to avoid their area."""


class Fault(LabtideError):
    """The equipment went wrong. Unless `retry` says that another try is safe, the instrument is held."""

    def __init__(self, reason: str = "", *, retry: bool = False) -> None:
        super().__init__(reason)
        self.retry = retry


class Cancelled(LabtideError):
    """Raise this after stopping early because `experiment.cancelled` was set."""


@dataclass
class Experiment:
    id: str
    parameters: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)
    campaign: str = ""
    plate: str = ""
    well: str = ""
    cancelled: bool = False
    """Set when the result is no longer wanted. Stopping is up to the driver, and a result is still kept."""
    status: str = ""

    def progress(self, status: str | float) -> None:
        """A few words, or the share that is done, for `labtide status`."""
        self.status = status[:200] if isinstance(status, str) else f"{status:.0%}"


class Instrument:
    """Set `kind`, and write `run`. Methods may be plain, in which case they get a thread, or async."""

    kind: str = ""
    name: str = ""
    """Unique in the lab. By default, the kind."""
    slots: int = 1
    """With more than one, `run` is called concurrently."""
    inputs: Mapping[str, Input] = {}
    """Optional: every parameter that it takes, with units and hardware limits."""
    outputs: Mapping[str, str] = {}
    """Optional: every result that it measures, with its unit or an empty string."""

    def run(self, experiment: Experiment) -> Results | Awaitable[Results]:
        """Do one experiment and return its results, or raise `Infeasible` or `Fault`."""
        raise Fault(f"{type(self).__name__} has no run method")

    def run_plate(self, experiments: Sequence[Experiment]) -> Sequence[Verdict] | Awaitable[Sequence[Verdict]]:
        """Do a whole plate, and return a verdict for each well, in order. What it raises holds for every well."""
        raise Fault(f"{type(self).__name__} has no run_plate method")

    def recover(
        self, experiments: Sequence[Experiment]
    ) -> Sequence[Verdict] | Awaitable[Sequence[Verdict] | None] | None:
        """After a crash in mid-run: the verdicts, if the hardware can still tell. None leaves them unknown."""
        return None


def equipment_of(instrument: Instrument) -> Equipment:
    if not instrument.kind:
        raise InvalidInput(f"{type(instrument).__name__} needs a kind, such as kind = 'reactor'")
    name = instrument.name or instrument.kind
    return Equipment(name, instrument.kind, instrument.slots, dict(instrument.inputs), dict(instrument.outputs))
