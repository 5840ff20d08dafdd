"""Lays LGBO's grid in an advised region: points inside the space, with weights that sum to 1."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from labtide_campaign.advice import Condition, Region
from labtide_campaign.axis import Array
from labtide_workers.planning.sampler import Sampler

GRID = 64
WIDTH = 0.08
"""Around an advised point, weights fall like a normal density with this standard deviation, as a share of the axis."""
_KEPT = 64


@dataclass(frozen=True)
class Grid:
    points: Array
    weights: Array
    around_point: bool
    """If so, the points are in order of nearness."""
    covers: Callable[[Array], Array]
    """For any points: 1 inside the region and 0 outside, or falling off around an advised point."""


_grids: "weakref.WeakKeyDictionary[Sampler, dict[str, Grid | None]]" = weakref.WeakKeyDictionary()


def grid_of(region: Region, sampler: Sampler) -> Grid | None:
    """None if the region holds no allowed point."""
    known, key = _grids.setdefault(sampler, {}), repr(region)
    if key not in known:
        if len(known) >= _KEPT:
            del known[next(iter(known))]
        known[key] = _lay(region, sampler)
    return known[key]


def _lay(region: Region, sampler: Sampler) -> Grid | None:
    space, rng = sampler.space, np.random.default_rng(0)
    centre = {name: condition.value for name, condition in region.items() if isinstance(condition.value, float)}
    box = {name: condition for name, condition in region.items() if name not in centre}
    targets = {name: float(space.axes[name].to_unit(np.array(value))) for name, value in centre.items()}
    sides = dict(box)

    def distances(points: Array) -> Array:
        offsets = (space.axes[name].to_unit(points[:, space.columns[name]]) - at for name, at in targets.items())
        return sum((np.square(offset / WIDTH) for offset in offsets), np.zeros(len(points)))

    def covers(points: Array) -> Array:
        return np.asarray(space.inside(points, sides) * np.exp(-0.5 * distances(points)))

    if sampler.listed is None:
        for name, target in targets.items():
            axis = space.axes[name]
            ends = [*axis.from_unit(target + np.array([-2, 2]) * WIDTH), *axis.nearest(np.array([centre[name]]))]
            box[name] = Condition(range=(min(ends), max(ends)))
    if (part := sampler.within(box)) is None:
        return None
    if not centre:
        points = part.sample(GRID, rng)
        return Grid(points, np.full(len(points), 1 / len(points)), False, covers) if len(points) else None

    points = part.sample(GRID, rng) if part.listed is None else rng.permutation(part.listed)
    if part.listed is None:  # the advised point itself, if it is allowed
        exact = points[:1].copy()
        for name, value in centre.items():
            exact[:, space.columns[name]] = space.axes[name].nearest(np.array([value]))
        points = np.concatenate([exact[space.allows(exact)], points])
    squares = distances(points)
    nearest = np.argsort(squares, kind="stable")[:GRID]
    weights = np.exp(-0.5 * (squares[nearest] - squares.min(initial=np.inf)))
    return Grid(points[nearest], weights / weights.sum(), True, covers) if len(points) else None
