"""Finds a few points that meet a space's linear constraints and ingredient limits, by integer programming."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from labtide_campaign.axis import Array
from labtide_campaign.space import Space


def corners(space: Space, count: int, rng: np.random.Generator) -> Array:
    """Up to `count` extreme points. None means that there is no solution. Forbidden combinations are ignored."""
    axes, system = list(space.axes.values()), space.system
    counted = sorted({space.columns[name] for limit in space.ingredient_limits for name in limit.names})
    tied = sorted({*np.flatnonzero(system.matrix.any(axis=0)).tolist(), *counted})

    # Each tied axis is offset + basis @ variables: one variable for a range, and one switch for each uneven level.
    offset = np.array([axis.low for axis in axes], dtype=float)
    variables: list[tuple[int, float, float, bool]] = []  # its axis, its worth, its highest value, whether it is whole
    switches: list[range] = []
    for column in tied:
        axis = axes[column]
        if axis.values is None or len(axis.values) == 1:
            variables.append((column, axis.high - axis.low, 1, False))
        elif np.allclose(steps := np.diff(axis.values), steps[0], rtol=1e-7, atol=0):
            variables.append((column, steps.mean(), len(steps), True))
        else:
            switches.append(range(len(variables), len(variables) + len(steps)))
            variables += [(column, level - axis.low, 1, True) for level in axis.values[1:]]
    present = {column: len(variables) + position for position, column in enumerate(counted)}
    variables += [(column, 0, 1, True) for column in counted]
    basis = np.zeros((len(axes), len(variables)))
    for position, (column, worth, _, _) in enumerate(variables):
        basis[column, position] = worth

    unit = np.eye(len(variables))
    rules = [LinearConstraint(unit[list(group)].sum(axis=0), ub=1) for group in switches]
    for row, bound, equal, slack in zip(system.matrix, system.bounds, system.equality, system.slack, strict=True):
        size = 1e6 * slack or 1.0  # scaled so that the solver's tolerance is within ours
        room = (bound - row @ offset) / size
        rules.append(LinearConstraint(row @ basis / size, room if equal else -np.inf, room))
    for column, switch in present.items():
        rules.append(LinearConstraint(basis[column] - axes[column].high * unit[switch], ub=-offset[column]))
        rules.append(LinearConstraint(basis[column] - axes[column].low * unit[switch], lb=-offset[column]))
    for limit in space.ingredient_limits:
        used = unit[[present[space.columns[name]] for name in limit.names]].sum(axis=0)
        rules.append(LinearConstraint(used, ub=limit.most))

    _, _, highest, whole = (np.array(field) for field in zip(*variables, strict=True))
    spans = np.array([(axis.high - axis.low) or 1.0 for axis in axes])
    found = []
    for _ in range(count):
        cost = rng.normal(size=len(axes)) / spans @ basis
        result = milp(
            cost,
            integrality=whole,
            bounds=Bounds(0, highest),
            constraints=rules,
            options={"mip_rel_gap": 0.3, "node_limit": 20_000},
        )
        if result.x is not None:
            point = offset + basis @ result.x
            point[[column for column, switch in present.items() if result.x[switch] < 0.5]] = 0
            found.append(point)
        elif not found:
            break
    return np.array(found).reshape(-1, len(axes))
