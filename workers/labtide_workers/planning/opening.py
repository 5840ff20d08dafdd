"""Chooses experiments without a model: from advised regions first, then so as to cover the space."""

import numpy as np

from labtide_campaign.axis import Array
from labtide_campaign.experiments import Origin
from labtide_workers.planning.picker import Picker

HEDGE = 3
"""Every third opening experiment ignores the advice, which can't be judged until there is a model."""
_TRIES = 32
"""Each point is the best of this many. Many more would drive the design into the corners."""
_COMPARED = 256


def open_with_advice(picker: Picker) -> None:
    """One experiment from each region that hasn't had one, the most confident first."""
    request = picker.request
    regions = sorted(picker.regions, key=lambda region: -region[0].advice.confidence * region[0].weight)
    for counsel, grid in regions[request.opened :]:
        if request.campaign.trust == "earned" and len(picker.taken) % HEDGE == HEDGE - 1 and picker.wants_more:
            cover_one(picker, Origin.OPENING)
        if picker.wants_more:
            points = grid.points if grid.around_point else _loneliest_first(picker, picker.rng.permutation(grid.points))
            if picker.take(points, Origin.ADVICE):
                picker.plan.backing[-1][counsel.adviser] = counsel.advice.confidence


def cover(picker: Picker, origin: Origin) -> None:
    while picker.wants_more:
        cover_one(picker, origin)


def cover_one(picker: Picker, origin: Origin) -> None:
    if not picker.take(_loneliest_first(picker, picker.fresh(_TRIES)), origin) and not picker.take(
        picker.fresh(4096), origin
    ):
        picker.give_up()


def _loneliest_first(picker: Picker, points: Array) -> Array:
    """By the maximum-projection criterion, which also favours levels and choices that haven't been tried."""
    taken = picker.taken[-_COMPARED:]
    nearness = np.zeros((len(points), len(taken)))
    for column, axis in enumerate(picker.space.axes.values()):
        if axis.labels:
            gaps = (points[:, column, None] != taken[:, column]).astype(float)
        else:
            gaps = axis.to_unit(points[:, column, None]) - axis.to_unit(taken[:, column])
        nearness -= np.log(np.minimum(gaps**2, 0.25) + 0.02)
    return points[np.argsort(np.logaddexp.reduce(nearness, axis=1), kind="stable")]
