"""The points that a search starts from, and their scores."""

from collections.abc import Sequence

import numpy as np

from labtide_campaign.axis import Array
from labtide_workers.planning.batch import Batch
from labtide_workers.planning.picker import Picker
from labtide_workers.planning.problem import Problem
from labtide_workers.surrogate.acquisition import Acquisition

POOL = 512
FAVOUR = 4.0
"""What a support of 1 adds to a point's log gain. The shift alone spreads thin over a wide region, and soon fades."""
_PIECE = 4096


def scores_of(batch: Batch, acquisition: Acquisition, points: Sequence[Array]) -> list[Array]:
    longest = max(map(len, points))
    size = max(POOL, _PIECE * 8 // len(points)) if batch.device.type == "cpu" else _PIECE
    pieces = [
        acquisition(batch.features([own[start : start + size] for own in points])).nan_to_num_(-np.inf, neginf=-np.inf)
        for start in range(0, max(1, longest), size)
    ]
    scores = np.concatenate([piece.cpu().numpy() for piece in pieces], axis=1)
    return [row[: len(own)] for row, own in zip(scores, points, strict=True)]


def pools_of(batch: Batch, acquisition: Acquisition, wanted: Sequence[bool]) -> list[Array]:
    """The points that each pick starts from.

    A list is scored whole. An experiment gains no more after others are chosen than before, so when several are
    needed, the later ones are sought among the best of that first pass.
    """
    pools = [pool_of(problem) if on else problem.points[:0] for problem, on in zip(batch.problems, wanted, strict=True)]
    sizes = [POOL + 8 * picker.request.count for picker in batch.pickers]
    long = [
        pool if len(pool) > size and picker.sampler.listed is not None else pool[:0]
        for pool, size, picker in zip(pools, sizes, batch.pickers, strict=True)
    ]
    if any(map(len, long)):
        for index, scores in enumerate(scores_of(batch, acquisition, long)):
            if len(scores):
                pools[index] = best_of(batch.pickers[index], pools[index], scores, sizes[index])
    return pools


def best_of(picker: Picker, points: Array, scores: Array, count: int) -> Array:
    """With favour for advised regions or without, since the picks differ in that."""
    if len(points) <= count:
        return points
    kept = np.zeros(len(points), dtype=bool)
    for own in (scores, scores + FAVOUR * picker.support(points)) if picker.regions else (scores,):
        kept[np.argpartition(-own, count)[:count]] = True
    return points[kept]


def pool_of(problem: Problem, size: int = POOL) -> Array:
    picker = problem.picker
    sampler = picker.sampler
    if sampler.listed is not None:
        return picker.fresh(len(sampler.listed))
    extras = [grid.points[:16] for _, grid in picker.regions]
    if len(good := problem.incumbents[2]):  # late in a campaign, the best gain is often too narrow for a spread to find
        near = picker.domain.sampler.neighbours(
            picker.rng.permutation(good), size // 8, picker.rng, sampler.smooth | sampler.rough
        )
        extras.append(near)
    points = np.concatenate([picker.fresh(size - size // 8), *extras])
    return points[sampler.space.allows(points)] if picker.plan.conditions else points
