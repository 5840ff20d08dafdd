"""What the scheduler shows of a lab. The gRPC API, `Client`, the CLI, the page and the metrics all read these."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import Self

from msgspec import Struct

from labtide_campaign.errors import InvalidInput
from labtide_campaign.experiments import Conditions, Experiment


class Status(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    FINISHED = "finished"
    CANCELLED = "cancelled"


class AdviceView(Struct, kw_only=True):
    adviser: str
    where: str
    confidence: float
    trust: float
    """From 0 to 1: how well this adviser's advice has predicted this campaign's results."""
    reason: str


class CampaignView(Struct, kw_only=True):
    name: str
    status: Status
    reason: str
    """Why it stopped, or what it is waiting for."""
    needs_operator: bool
    """Whether nothing more can happen until a person acts."""
    budget: int
    spent: int
    counts: dict[str, int]
    """Experiments by state."""
    objectives: list[str]
    front: list[Experiment]
    """The best result, or the Pareto front. Empty if no result is feasible."""
    unapproved: list[Experiment]
    """Proposals that wait for an operator."""
    in_doubt: list[Experiment]
    """Results that a failed control has marked for review."""
    advice: list[AdviceView]
    llm: str
    """How the last query went. Empty if the campaign uses no LLM."""
    writing: bool
    """Whether the LLM is at work on its overview, notes or conclusion."""

    @property
    def best(self) -> Experiment | None:
        return self.front[0] if self.front else None

    @property
    def ended(self) -> bool:
        return self.status in (Status.FINISHED, Status.CANCELLED) and not self.writing


class InstrumentView(Struct, kw_only=True):
    name: str
    kind: str
    state: str
    """idle, busy, held, draining, drained or silent."""
    reason: str
    since: float
    """When it was held, told to drain, or last heard from. Otherwise 0."""
    reserved_for: str
    reserved_until: float
    slots: int
    running: list[str]
    progress: str
    busy_seconds: float


class LabView(Struct, kw_only=True):
    lab: str
    """Its home folder."""
    llm: str
    """The model in use, or empty."""
    campaigns: list[CampaignView]
    instruments: list[InstrumentView]
    unknown: list[Experiment]
    """Experiments with which contact was lost."""


class Verdict(Struct, kw_only=True):
    """What became of one row of an import or a worksheet."""

    row: int
    outcome: str
    """imported, would be imported (in a dry run), skipped or refused."""
    detail: str = ""

    @classmethod
    def placed(cls, verdicts: Sequence[Self], lines: Sequence[int]) -> Sequence[Self]:
        """Numbered by the lines of their file. Raises, with the verdicts in the message, if any is a refusal."""
        for verdict, line in zip(verdicts, lines, strict=True):
            verdict.row = line
        if any(verdict.outcome == "refused" for verdict in verdicts):
            first = sorted(verdicts, key=lambda verdict: verdict.outcome != "refused")[:20]
            raise InvalidInput("\n".join(["nothing was imported", *map(str, sorted(first, key=lambda v: v.row))]))
        return verdicts

    @classmethod
    def summary(cls, verdicts: Sequence[Self]) -> list[str]:
        """Those that have something to say, and then the counts."""
        counts = Counter(verdict.outcome for verdict in verdicts)
        told = ", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "none"
        return [*(str(verdict) for verdict in verdicts if verdict.detail), told]

    def __str__(self) -> str:
        return ": ".join(filter(None, (f"row {self.row}", self.outcome, self.detail)))


class Action(Struct, kw_only=True):
    """One line of the lab's history."""

    at: float
    by: str
    """The name of the caller's token. Empty for what the scheduler did by itself."""
    what: str


class Estimate(Struct, kw_only=True):
    """A predicted result. The interval holds a single new measurement with 95% probability."""

    mean: float
    low: float
    high: float


class Prediction(Struct, kw_only=True):
    parameters: Conditions
    results: dict[str, Estimate]
    feasible: float
    """The probability that the conditions work and every limit on a result is met."""


class ModelReport(Struct, kw_only=True):
    """How the model sees one result."""

    importance: dict[str, float]
    """Each parameter's share of the predicted variation. They add up to 1."""
    r2: float
    """Leave-one-out: 1 is perfect, and 0 no better than the mean."""
    rmse: float
    coverage: float
    """The share of left-out results that fell inside their 95% interval."""
    measured: list[float]
    left_out: list[float]
    """What the model predicts for each of `measured` from the others."""


class Insight(Struct, kw_only=True):
    predictions: list[Prediction]
    models: dict[str, ModelReport]
