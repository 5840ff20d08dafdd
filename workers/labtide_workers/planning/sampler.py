"""Draws allowed points from a space: spread over all of it, or near given points."""

from functools import cache, cached_property

import numpy as np

from labtide_campaign.advice import Region
from labtide_campaign.axis import Array, Mask
from labtide_campaign.space import Space
from labtide_workers.planning.grid import list_points
from labtide_workers.planning.walk import Walk

_STOCK = 512


def sobol(count: int, dimensions: int, rng: np.random.Generator) -> Array:
    """Evenly spread numbers in [0, 1). Shifting one cached sequence costs far less than scrambling a new one."""
    shifted = _sequence((count - 1).bit_length(), dimensions)[:count] + rng.random(dimensions)
    return np.asarray(shifted - np.floor(shifted))


@cache
def _sequence(power: int, dimensions: int) -> Array:
    from scipy.stats import qmc  # SciPy takes half a second to import, and checking most campaigns needs none

    return np.asarray(qmc.Sobol(dimensions, rng=0).random_base2(power))


class Sampler:
    """What it works out about a space depends on the space alone, so it is kept between decisions."""

    def __init__(self, space: Space, listed: Array | None = None) -> None:
        self.space = space
        self.axes = list(space.axes.values())
        self.listed = list_points(space) if listed is None else listed
        """Every allowed point, if the space is small or a candidate list."""
        constrained = self.listed is None and bool(space.linear or space.ingredient_limits)
        self._walk = Walk(space, np.random.default_rng(0)) if constrained else None
        self._untied = np.ones(len(self.axes), dtype=bool) if self._walk is None else ~self._walk.tied
        continuous = np.array([axis.values is None for axis in self.axes])
        searched = np.array([axis.high > axis.low for axis in self.axes]) & (self.listed is None)
        self.smooth: Mask = continuous & self._untied & (self.listed is None)
        """The axes that a gradient may move."""
        self.rough: Mask = searched & ~self.smooth
        """The axes that are searched by trying neighbours."""
        self.ordered: Mask = searched & self._untied & [not axis.labels for axis in self.axes]
        """The axes that a gradient may move if the point is then put back on their grids."""

    def within(self, region: Region) -> "Sampler | None":
        """The sampler of a region, or None if no allowed point lies in it."""
        if (space := self.space.narrowed(region)) is None:
            return None
        part = Sampler(space, None if self.listed is None else self.listed[self.space.inside(self.listed, region)])
        return None if part.empty else part

    @cached_property
    def empty(self) -> bool:
        unruled = self.listed is None and self._walk is None and not self.space.forbidden
        return not unruled and not len(self.sample(_STOCK, np.random.default_rng(0)))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Up to `count` allowed points, spread evenly. Some may be equal."""
        if self.listed is not None:
            return self.listed[rng.choice(len(self.listed), min(count, len(self.listed)), replace=False)]
        points = self._spread(count, rng)
        if self.space.forbidden:
            points = points[self.space.allows(points)]
            if len(points) < count // 4 + 1:
                more = self._spread(32 * max(count, _STOCK), rng)
                points = np.concatenate([points, more[self.space.allows(more)]])[:count]
        return points

    def neighbours(self, centres: Array, count: int, rng: np.random.Generator, movable: Mask) -> Array:
        """Up to `count` allowed points, each one or two moves from a centre, at scales from fine to coarse."""
        points = centres[np.arange(count) % len(centres)]
        reach = np.exp(rng.uniform(np.log(0.01), np.log(0.5), count))
        columns = np.flatnonzero(movable)
        picked = columns[rng.integers(len(columns), size=(2, count))] if len(columns) else np.empty((2, 0))
        picked[1, ::2] = -1
        columns = columns[self._untied[columns]]
        moved = (picked == columns[:, None, None]).any(axis=1)
        for column, rows, jump in zip(columns.tolist(), moved, reach * rng.standard_normal(moved.shape), strict=True):
            axis, jump = self.axes[column], jump[rows]
            if axis.labels:
                points[rows, column] = axis.spread(rng.random(len(jump)))
                continue
            if axis.values is not None:
                jump += np.copysign(0.75 / len(axis.values), jump)
            points[rows, column] = axis.nearest(axis.from_unit(axis.to_unit(points[rows, column]) + jump))
        if self._walk is not None:
            for turn in np.isin(picked, np.flatnonzero(self._walk.tied)):
                points[turn] = self._walk.step(points[turn], rng, reach[turn])
        return points[self.space.allows(points)] if self.space.forbidden else points

    def _spread(self, count: int, rng: np.random.Generator) -> Array:
        uniform = sobol(count, len(self.axes), rng)
        points = np.stack([axis.spread(uniform[:, column]) for column, axis in enumerate(self.axes)], axis=1)
        if self._walk is None:
            return points
        if not len(self._stock):
            return self._stock
        tied = self._stock[np.resize(rng.permutation(len(self._stock)), count)]
        for _ in range(4):
            tied = self._walk.step(tied, rng)
        return np.where(self._untied, points, tied)

    @cached_property
    def _stock(self) -> Array:
        """Points that meet the constraints, walked from a few corners until they have forgotten them."""
        from labtide_workers.planning.corners import corners  # it loads SciPy

        assert self._walk is not None
        rng = np.random.default_rng(0)
        points = corners(self.space, 8, rng)
        if len(points):  # where two limits meet at a sharp angle, a corner is stuck and the mean isn't
            points = self._walk.settled(np.vstack([points, (points + points.mean(axis=0)) / 2]))
        points = points[self._walk.holds(points)]
        if not len(points):
            return points
        points = points[np.arange(_STOCK) % len(points)]
        for _ in range(min(40 + 12 * int(self._walk.tied.sum()), 400)):
            points = self._walk.step(points, rng)
        return points
