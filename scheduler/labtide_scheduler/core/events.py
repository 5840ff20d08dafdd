"""Everything that the journal records. A change here is a change of the stored format."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from labtide_campaign.attachments import Attachment
from labtide_campaign.equipment import Equipment
from labtide_campaign.errors import InvalidInput
from labtide_campaign.experiments import Conditions, Experiment, State, Value
from labtide_campaign.notes import Exchange, Hypothesis, Note, Standing
from labtide_campaign.tables import Table
from labtide_campaign.views import Status

FORMAT = 1


class _Event(Struct, tag=True, kw_only=True, omit_defaults=True):
    at: float
    by: str = ""
    """Who caused it. Empty if the scheduler did."""


class Opened(_Event, kw_only=True):
    """The first event of every journal."""

    format: int


class Restored(_Event, kw_only=True):
    """What stands before this came from a backup."""


class TokenIssued(_Event, kw_only=True):
    name: str
    role: str
    digest: str


class TokenRevoked(_Event, kw_only=True):
    """Every token of that name."""

    name: str


class TableStored(_Event, kw_only=True):
    digest: str
    table: Table


class Defined(_Event, kw_only=True):
    """A campaign was submitted or changed."""

    campaign: str
    digest: str
    document: dict[str, Any]
    tables: dict[str, str]
    """The document's keys that hold tables, and the digest under which each is stored."""


class StatusSet(_Event, kw_only=True):
    campaign: str
    status: Status
    reason: str = ""


class Planned(_Event, kw_only=True):
    campaign: str
    experiments: list[Experiment]
    hyperparameters: list[list[float]]
    basis: int
    """The campaign's revision when the plan was asked for."""
    exhausted: bool = False
    backing: dict[str, dict[str, float]] = {}
    """By experiment and adviser. See `trust`."""


class Withdrawn(_Event, kw_only=True):
    """Proposals that never started are dropped."""

    campaign: str
    experiments: list[str]


class Imported(_Event, kw_only=True):
    campaign: str
    experiments: list[Experiment]


class Queued(_Event, kw_only=True):
    """Experiments that the planner didn't choose: an operator's own, or a control."""

    campaign: str
    experiments: list[Experiment]


class Approved(_Event, kw_only=True):
    campaign: str
    experiments: list[str]


class Edited(_Event, kw_only=True):
    experiment: str
    parameters: Conditions


class Doubted(_Event, kw_only=True):
    campaign: str
    experiments: list[str]
    reason: str
    """Empty when a person accepts their results."""


class Advised(_Event, kw_only=True):
    """By a person."""

    campaign: str
    adviser: str
    advice: dict[str, Any]


class Exchanged(_Event, kw_only=True):
    campaign: str
    exchange: Exchange


class Consulted(_Event, kw_only=True):
    """An LLM was asked for advice, and gave some or failed."""

    campaign: str
    adviser: str
    results: int
    """How many there were when it was asked."""
    advice: Sequence[dict[str, Any]] = ()
    hypotheses: Sequence[Hypothesis] = ()
    reasoning: str = ""
    thinking: str = ""
    keywords: Sequence[str] = ()
    failure: str = ""
    detail: str = ""


class Written(_Event, kw_only=True):
    """An LLM was asked for the overview, for notes or for the conclusion."""

    campaign: str
    part: str
    results: int
    text: str = ""
    failure: str = ""


class Noted(_Event, kw_only=True):
    notes: list[Note]
    campaign: str = ""
    """Empty for those from people."""


class NoteJudged(_Event, kw_only=True):
    note: str
    standing: Standing
    evidence: str
    passage: str = ""
    """The id of the passage that verified it, if one did."""


class NotesRemoved(_Event, kw_only=True):
    notes: list[str]


class Registered(_Event, kw_only=True):
    equipment: Equipment
    connection: str


class Held(_Event, kw_only=True):
    instrument: str
    reason: str
    """Empty when the instrument is released."""
    drain: bool = False
    """Whether it still serves the samples that are already under way."""


class Reserved(_Event, kw_only=True):
    instrument: str
    campaign: str
    """Empty when the reservation is ended."""
    until: float = 0.0


class Started(_Event, kw_only=True):
    experiments: list[str]
    run: str = ""
    """Empty when they are handed to the caller of an `Optimizer`."""
    instrument: str = ""
    connection: str = ""
    secured: Sequence[str] = ()
    """The instruments on which a slot is set aside for the next steps, in their order."""


class Advanced(_Event, kw_only=True):
    """An experiment finished a step that isn't its last."""

    experiment: str
    outputs: dict[str, Value]
    state: State = State.WAITING


class Moved(_Event, kw_only=True):
    """An experiment changed state. Results that it doesn't give stay as they were."""

    experiment: str
    state: State
    detail: str = ""
    results: dict[str, float] | None = None
    notes: dict[str, str] | None = None


class Outcome(Struct, kw_only=True, omit_defaults=True):
    """What an instrument or a person says about one experiment."""

    experiment: str
    state: State = State.COMPLETED
    results: dict[str, float] = {}
    notes: dict[str, str] = {}
    detail: str = ""
    retry: bool = False
    parameters: Conditions = {}


class Closed(_Event, kw_only=True):
    """A run's slot is free again."""

    run: str
    report: str = ""
    """The digest of its report. Empty if a person settled it."""
    faulted: bool = False
    """Whether the equipment failed on all of it."""


class Stray(_Event, kw_only=True):
    """A report that no run took in as it stood. It is kept all the same."""

    run: str
    report: str
    outcomes: list[Outcome]
    adopted: bool = False
    """Whether a restored lab took its results, though it doesn't know the run."""


class Attached(_Event, kw_only=True):
    run: str
    file: Attachment
    content: bytes


class Announced(_Event, kw_only=True):
    """The keys of what the webhook has now been told of, and of what has passed since."""

    new: list[str]
    over: list[str]


Event = (
    Opened | Restored | TokenIssued | TokenRevoked | Announced
    | TableStored | Defined | StatusSet | Planned | Withdrawn | Imported | Advised
    | Queued | Approved | Edited | Doubted
    | Exchanged | Consulted | Written | Noted | NoteJudged | NotesRemoved
    | Registered | Held | Reserved | Started | Advanced | Moved | Closed | Stray | Attached
)  # fmt: skip

_decoder = msgspec.json.Decoder(list[Event])


def encode(events: Sequence[Event]) -> bytes:
    return msgspec.json.encode(events)


def decode(entry: bytes, source: str) -> list[Event]:
    try:
        return _decoder.decode(entry)
    except msgspec.DecodeError as error:
        raise InvalidInput(f"{source} is damaged, or was written by a newer version of Labtide: {error}") from None
