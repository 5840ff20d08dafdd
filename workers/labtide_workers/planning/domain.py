"""What the planner works out once about a campaign, and keeps between decisions."""

import weakref
from dataclasses import replace

import numpy as np

from labtide_campaign.axis import Array
from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput
from labtide_campaign.space import Space
from labtide_workers.planning.features import Features
from labtide_workers.planning.molecules import embeddings
from labtide_workers.planning.sampler import Sampler


class Domain:
    def __init__(self, campaign: Campaign) -> None:
        self.sampler = Sampler(replace(campaign.space))  # a copy, or the cache would keep its own key alive
        described = {name: embeddings(name, parameter) for name, parameter in campaign.parameters.items()}
        self.features = Features(campaign, self.sampler.smooth, described)
        self.related = _related(campaign)


def _related(campaign: Campaign) -> tuple[Array, Array]:
    """The points and values of the related campaign."""
    names = campaign.goals.names
    if (table := campaign.related) is None:
        return np.empty((0, len(campaign.space.axes))), np.empty((0, len(names)))
    points = campaign.space.encode_columns(table)
    return points, np.array([table.get(name, [None] * len(points)) for name in names], dtype=float).T


_domains: "weakref.WeakKeyDictionary[Space, Domain]" = weakref.WeakKeyDictionary()


def domain_of(campaign: Campaign) -> Domain:
    """Kept for as long as the campaign is."""
    if campaign.space not in _domains:
        _domains[campaign.space] = Domain(campaign)
    return _domains[campaign.space]


def check_plannable(campaign: Campaign) -> None:
    """Refuse a campaign whose molecules can't be read, or whose space holds no point."""
    try:
        sampler = domain_of(campaign).sampler
    except InvalidInput as error:
        raise InvalidInput(f"{campaign.name}: {error}") from None
    if sampler.empty:
        rules = [rule.text for rule in campaign.space.linear] + [rule.text for rule in campaign.space.ingredient_limits]
        named = "; ".join([*dict.fromkeys(rules), *(["forbid"] if campaign.forbid else [])])
        raise InvalidInput(
            f"{campaign.name}: the space is infeasible: no conditions were found that meet all of: {named}"
        )
