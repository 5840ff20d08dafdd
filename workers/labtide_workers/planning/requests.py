"""What the planner is asked and what it answers. A request carries everything, so any worker can take it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from labtide_campaign.advice import Advice
from labtide_campaign.axis import Array, Mask
from labtide_campaign.campaign import Campaign
from labtide_campaign.experiments import Conditions, Origin

OPENING = 3
"""Results needed before the model is used."""


@dataclass(frozen=True)
class Evidence:
    """The completed and the infeasible experiments."""

    points: Array
    values: Array
    """NaN in the rows of infeasible experiments."""
    infeasible: Mask


@dataclass(frozen=True)
class Counsel:
    """A piece of advice as it counts now."""

    adviser: str
    advice: Advice
    weight: float = 1.0
    """What is left of its confidence after trust and age."""


@dataclass(frozen=True)
class Request:
    campaign: Campaign
    evidence: Evidence
    pending: Array
    """Points that are running or waiting to."""
    barred: Array
    """Other points that must not be chosen."""
    count: int = 1
    decision: int = 0
    """With the campaign's seed, it fixes everything that is random."""
    advice: Sequence[Counsel] = ()
    opened: int = 0
    """How many regions of the advice have had their opening experiment."""
    budget_left: int = 2**62
    hyperparameters: Sequence[Sequence[float]] = ()
    """From the last plan."""


@dataclass(frozen=True)
class Question:
    """What people ask of the model."""

    conditions: Sequence[Conditions] = ()
    """To predict at."""
    reports: bool = False
    """Whether to say, for each result, what matters and how well the model fits."""


@dataclass
class Plan:
    conditions: list[Conditions] = field(default_factory=list)
    """Fewer than asked for if the space, or the part of it that a plate can use, has run out."""
    origins: list[Origin] = field(default_factory=list)
    backing: list[dict[str, float]] = field(default_factory=list)
    """For each of the conditions: how many standard deviations each adviser's advice adds to its prediction."""
    fallback: str = ""
    """Why the model wasn't used, if it should have been."""
    hyperparameters: list[list[float]] = field(default_factory=list)
    error: str = ""
    """Why nothing could be planned at all."""
