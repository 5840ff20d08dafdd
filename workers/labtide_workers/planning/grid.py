"""Lists every point of a space, if there are few enough."""

import numpy as np

from labtide_campaign.axis import Array
from labtide_campaign.space import Space

MOST_LISTED = 20_000
_MOST_PARTIAL = 500_000


def list_points(space: Space) -> Array | None:
    """All allowed points, or None if the space is continuous or too large. It gives up before it builds much.

    Axes are added one at a time, and beginnings that no ending could save are dropped, so a mixture costs about as
    much as its allowed points, however large its full grid is.
    """
    if space.candidates is not None:
        return space.candidates
    axes = list(space.axes.values())
    system = space.system
    ends = system.matrix[:, :, None] * np.array([(axis.low, axis.high) for axis in axes])
    least, most = ends.min(axis=2), ends.max(axis=2)
    columns = [axis.values for axis in axes if axis.values is not None]
    restricted = bool(space.linear or space.ingredient_limits or space.forbidden)
    if len(columns) < len(axes) or (not restricted and np.prod([float(len(c)) for c in columns]) > MOST_LISTED):
        return None
    points = np.zeros((1, len(axes)))
    for column, values in enumerate(columns):
        if len(points) * len(values) > _MOST_PARTIAL:
            return None
        points = np.repeat(points, len(values), axis=0)
        points[:, column] = np.resize(values, len(points))
        room = system.bounds - points @ system.matrix.T
        possible = least[:, column + 1 :].sum(axis=1) <= room + system.slack
        possible &= ~system.equality | (most[:, column + 1 :].sum(axis=1) >= room - system.slack)
        points = points[
            np.all([possible.all(axis=1), *(space.few_enough(points, n) for n in space.ingredient_limits)], 0)
        ]
    points = points[space.allows(points)]
    return points if len(points) <= MOST_LISTED else None
