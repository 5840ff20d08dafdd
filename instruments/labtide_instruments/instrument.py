"""What a driver is made of."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from labtide_campaign.attachments import MAX_FILES, check_attachment
from labtide_campaign.equipment import Equipment, Input
from labtide_campaign.errors import InvalidInput, LabtideError

log = logging.getLogger("labtide.instrument")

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
    previous: dict[str, Any] = field(default_factory=dict)
    """The results and notes of its earlier steps."""
    cancelled: bool = False
    """Set when the result is no longer wanted. Stopping is up to the driver, and a result is still kept."""
    status: str = ""
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    unattached: list[str] = field(default_factory=list, repr=False)
    remembered: dict[str, Any] = field(default_factory=dict)
    """What `remember` was given, also after a crash."""
    on_remember: Callable[[], None] = field(default=lambda: None, repr=False, compare=False)

    @property
    def values(self) -> dict[str, Any]:
        """Everything that it names. A parameter stands before a setting, and that before an earlier step's result."""
        return self.previous | self.settings | self.parameters

    def progress(self, status: str | float) -> None:
        """A few words, or the share that is done, for `labtide status`."""
        self.status = status[:200] if isinstance(status, str) else f"{status:.0%}"

    def attach(self, file: str | Path, content: bytes | str | None = None) -> None:
        """Keep a raw file with the result: one on disk, or `content` under that name.

        A file that can't be kept never costs the result. It leaves a note instead.
        """
        path = Path(file)
        try:
            if len(self.files.keys() | {path.name}) > MAX_FILES:
                raise InvalidInput(f"an experiment may have {MAX_FILES} files")
            data = content.encode(errors="replace") if isinstance(content, str) else content
            check_attachment(path.name, path.stat().st_size if data is None else len(data))
            self.files[path.name] = path.read_bytes() if data is None else bytes(data)
        except (InvalidInput, OSError) as error:
            log.warning("%s isn't attached: %s", path, error)
            self.unattached.append(f"{path}: {error}")

    def remember(self, **facts: Any) -> None:
        """Write JSON values to the controller's disk for `recover`, such as the number that the hardware gave a job."""
        self.remembered |= facts
        self.on_remember()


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

    @property
    def has_safe_state(self) -> bool:
        """Without one, trouble in one slot needn't hold up the others."""
        return getattr(self.safe_state, "__func__", None) is not Instrument.safe_state

    def run(self, experiment: Experiment) -> Results | Awaitable[Results]:
        """Do one experiment and return its results, or raise `Infeasible` or `Fault`."""
        raise Fault(f"{type(self).__name__} has no run method")

    def run_plate(self, experiments: Sequence[Experiment]) -> Sequence[Verdict] | Awaitable[Sequence[Verdict]]:
        """Do a whole plate, and return a verdict for each well, in order. What it raises holds for every well."""
        raise Fault(f"{type(self).__name__} has no run_plate method")

    def safe_state(self) -> Awaitable[None] | None:
        """Turn off heaters, stop pumps. Called at start, after a run that was cancelled or went wrong, and at exit."""
        return None

    def recover(
        self, experiments: Sequence[Experiment]
    ) -> Sequence[Verdict] | Awaitable[Sequence[Verdict] | None] | None:
        """After a crash in mid-run: the verdicts, if the hardware can still tell. None leaves them unknown."""
        return None


def only(verdicts: Sequence[Verdict]) -> Results:
    """A plate of one well, as `run` answers."""
    (verdict,) = verdicts
    if isinstance(verdict, Exception):
        raise verdict
    return verdict


def equipment_of(instrument: Instrument) -> Equipment:
    if not instrument.kind:
        raise InvalidInput(f"{type(instrument).__name__} needs a kind, such as kind = 'reactor'")
    name = instrument.name or instrument.kind
    return Equipment(name, instrument.kind, instrument.slots, dict(instrument.inputs), dict(instrument.outputs))
