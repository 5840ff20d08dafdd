"""Chooses experiments without a model: from advised regions first, then so as to cover the space."""

import numpy as np

from labtide_campaign.axis import Array
from labtide_campaign.experiments import Origin
from labtide_workers.planning.picker import Picker

_TRIES = 32
"""Each point is the best of this many. Many more would drive the design into the corners."""
_COMPARED = 256


def open_with_advice(picker: Picker) -> None:
    """One experiment from each region that hasn't had one, the most confident first, where most others agree."""
    request = picker.request
    regions = sorted(picker.regions, key=lambda region: -region[0].advice.confidence * region[0].weight)
    for counsel, grid in regions[request.opened :]:
        if picker.hedges() and picker.wants_more:
            cover_one(picker, Origin.OPENING)
        if picker.wants_more:
            points = grid.points
            if not grid.around_point:
                points = _loneliest_first(picker, picker.rng.permutation(points))
                points = points[np.argsort(-picker.support(points), kind="stable")]
            if picker.take(points, Origin.ADVICE):
                picker.plan.backing[-1][counsel.adviser] = counsel.advice.confidence


def cover(picker: Picker, origin: Origin) -> None:
    while picker.wants_more:
        cover_one(picker, origin)


def cover_one(picker: Picker, origin: Origin) -> None:
    points = _loneliest_first(picker, picker.fresh(_TRIES))
    if not len(picker.taken) and picker.sampler.listed is None:  # no point is nearer to an unknown best than the middle
        for column in np.flatnonzero(picker.sampler.smooth):
            points[:1, column] = picker.sampler.axes[column].from_unit(np.array(0.5))
    if not picker.take(points, origin) and not picker.take(picker.fresh(4096), origin):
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
