"""Tests a claim against a campaign's results, or a quotation against documents. It only reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labtide_campaign.advice import Condition, Region, describe
from labtide_campaign.campaign import Campaign
from labtide_campaign.goals import net_wins
from labtide_workers.planning.requests import Evidence

DECISIVE = 1.645
"""In standard deviations of a rank-sum test: 5%, one-sided."""
_NEAR = 0.15
_SHORTEST_QUOTE = 25


@dataclass(frozen=True)
class Finding:
    z: float
    """Above 0 if results in the region are better than those outside it."""
    evidence: str


def compare(campaign: Campaign, evidence: Evidence, where: Region) -> Finding:
    """A Mann-Whitney test, averaged over the objectives. Infeasible results rank last."""
    space, goals = campaign.space, campaign.goals
    box = dict(where)
    for name, condition in where.items():
        if isinstance(condition.value, float):
            axis = space.axes[name]
            low, high = axis.from_unit(axis.to_unit(np.array([condition.value])) + np.array([-_NEAR, _NEAR])).tolist()
            box[name] = Condition(range=(low, high))
    inside = space.inside(evidence.points, box)
    within, beyond = int(inside.sum()), int((~inside).sum())
    if min(within, beyond) < 2:
        return Finding(0.0, f"untested: {within} of {len(inside)} results have {describe(where)}")
    share = 0.5 + float(net_wins(goals.scores(evidence.values))[inside].sum()) / (2 * within * beyond)
    z = (share - 0.5) * math.sqrt(12 * within * beyond / (within + beyond + 1))
    return Finding(
        z, f"{within} results with {describe(where)} beat the {beyond} others in {share:.0%} of pairs (z = {z:.1f})"
    )


def quoted_in(quote: str, passages: Sequence[str]) -> int | None:
    """The passage that really holds these words, if any does."""
    words = " ".join(quote.casefold().split())
    holders = (n for n, passage in enumerate(passages) if words in " ".join(passage.casefold().split()))
    return next(holders, None) if len(words) >= _SHORTEST_QUOTE else None
