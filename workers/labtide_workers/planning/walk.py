"""Moves between points that meet a space's linear constraints, without leaving them."""

import numpy as np

from labtide_campaign.axis import Array, Mask
from labtide_campaign.space import Space

_MOST_DIRECTIONS = 1000


class Walk:
    """Each move changes as few axes as it can: two fractions of a mixture trade, or one slides along a limit."""

    def __init__(self, space: Space, rng: np.random.Generator) -> None:
        self.space = space
        axes = list(space.axes.values())
        self.low, self.high = np.array([(axis.low, axis.high) for axis in axes], dtype=float).T
        self.tied: Mask = np.asarray(space.system.matrix.any(axis=0))
        """The axes that constraints involve. The others are free to move alone."""
        for limit in space.ingredient_limits:
            self.tied[[space.columns[name] for name in limit.names]] = True
        self._axes = [(column, axes[column]) for column in np.flatnonzero(self.tied).tolist()]
        self._gaps = np.array([0 if a.values is None else (a.high - a.low) / max(1, len(a.values) - 1) for a in axes])
        self.directions = self._find_directions(rng)

    def step(self, points: Array, rng: np.random.Generator, reach: Array | None = None) -> Array:
        """One move for each point. Without `reach` it lands anywhere on its line, which spreads the points evenly.

        With `reach` it goes about that share of an axis, and stops at the edge. A move that fails stays put.
        """
        if not len(self.directions):
            return points
        direction = self.directions[rng.integers(len(self.directions), size=len(points))]
        back, forth = -self._room(points, -direction), self._room(points, direction)
        with np.errstate(divide="ignore", invalid="ignore"):
            strides = np.nan_to_num(np.abs(self._gaps / direction), nan=0, posinf=0)
        pivot, stride = strides.argmax(axis=1), strides.max(axis=1)
        if reach is None:
            distance = rng.uniform(back - stride / 2, forth + stride / 2)
        else:
            distance = rng.normal(0, reach)
            distance += np.copysign(stride / 2, distance)
        moved = self._land(points, direction, distance.clip(back, forth), pivot)
        if self.space.ingredient_limits:  # one ingredient can only come in if another goes out altogether
            swapped = self._land(points, direction, np.where(forth > -back, forth, back), pivot)
            moved = np.where(self.holds(moved)[:, None], moved, swapped)
        return np.where(self.holds(moved)[:, None], moved, points)

    def holds(self, points: Array) -> Mask:
        limits = (self.space.few_enough(points, limit) for limit in self.space.ingredient_limits)
        return np.asarray(np.all([self.space.system.holds(points).all(axis=1), *limits], axis=0))

    def settled(self, points: Array) -> Array:
        """On their grids, and rid of rounding errors, so that an absent ingredient is exactly 0."""
        points = points.copy()
        for column, axis in self._axes:
            if axis.values is None:
                points[:, column] = points[:, column].round(12 - int(np.log10(max(-axis.low, axis.high))))
            points[:, column] = axis.nearest(points[:, column])
        return points

    def _land(self, points: Array, direction: Array, distance: Array, pivot: np.ndarray) -> Array:
        """Adjust the distance so that the coarsest stepped axis lands on its grid. The others follow."""
        rows = np.arange(len(points))
        landed = self.settled(points + distance[:, None] * direction)
        along = direction[rows, pivot]
        stepped = (self._gaps[pivot] > 0) & (along != 0)
        exact = (landed[rows, pivot] - points[rows, pivot]) / np.where(stepped, along, 1)
        return self.settled(points + np.where(stepped, exact, distance)[:, None] * direction)

    def _room(self, points: Array, direction: Array) -> Array:
        """How far each point can go. It stops just short of an inequality, so that rounding can't break it."""
        system = self.space.system
        rates = direction @ system.matrix.T
        gaps = system.bounds - 0.1 * system.slack - points @ system.matrix.T
        with np.errstate(divide="ignore", invalid="ignore"):
            to_ends = np.where(
                direction != 0, (np.where(direction > 0, self.high, self.low) - points) / direction, np.inf
            )
            to_limits = np.where(~system.equality & (rates > system.slack), gaps / rates, np.inf)
        return np.asarray(np.concatenate([to_ends, to_limits], axis=1).min(axis=1).clip(min=0))

    def _find_directions(self, rng: np.random.Generator) -> Array:
        """Sparse directions that keep every equality, and sometimes one inequality, as it is."""
        span, system = self.high - self.low, self.space.system
        movable = np.flatnonzero(self.tied & (span > 0))
        matrix = system.matrix * span
        matrix /= np.abs(matrix).max(axis=1, keepdims=True, initial=1e-300)
        inequalities = np.flatnonzero(~system.equality)
        found = []
        for _ in range(min(_MOST_DIRECTIONS, 8 * len(movable) ** 2)):
            kept = system.equality.copy()
            if len(inequalities) and rng.random() < 0.5:
                kept[rng.choice(inequalities)] = True
            order = rng.permutation(movable)[: kept.sum() + 1]
            for size in range(1, len(order) + 1):  # the first few axes that have a direction between them
                _, sizes, vectors = np.linalg.svd(np.vstack([matrix[kept][:, order[:size]], np.zeros((size, size))]))
                if sizes[-1] < 1e-10:
                    direction = np.zeros(len(span))
                    direction[order[:size]] = np.where(np.abs(vectors[-1]) > 1e-10, vectors[-1], 0)
                    found.append(direction / np.abs(direction).max() * span)
                    break
        return np.array(found).reshape(-1, len(span))
