"""Picks each campaign's next experiments, one at a time, by the acquisition function of its batch.

Campaigns propose points that are allowed, and the batch scores them all at once. So the rules of a space live in its
sampler, and discrete values are searched as they are, never relaxed and rounded.
"""

from collections.abc import Sequence

import numpy as np

from labtide_campaign.axis import Array, Mask
from labtide_campaign.experiments import Origin
from labtide_campaign.space import keys
from labtide_workers.planning.batch import Batch
from labtide_workers.planning.opening import cover_one
from labtide_workers.planning.picker import Picker
from labtide_workers.planning.pools import FAVOUR, pools_of, scores_of
from labtide_workers.surrogate.acquisition import Acquisition

STARTS = 4
NEIGHBOURS = 128
TRIES = 12
STEPS = 20


class _Found:
    """One campaign's scored points, the best first. Equal scores keep their order, which is random."""

    def __init__(self, picker: Picker, points: Array, scores: Array) -> None:
        self._picker, self.points, self.scores = picker, points[:0], scores[:0]
        self.merge(points, scores)

    def merge(self, points: Array, scores: Array) -> None:
        if self._picker.regions and not self._picker.hedges():
            scores = scores + FAVOUR * self._picker.support(points)
        scores = np.concatenate([scores, self.scores])
        order = np.argsort(-scores, kind="stable")
        self.points, self.scores = np.concatenate([points, self.points])[order], scores[order]


def search(batch: Batch, most: int) -> list[Array]:
    """Up to `most` picks for each campaign. Returns the pools for any that need more."""
    pickers = batch.pickers
    acquisition = batch.acquisition()
    counts = [min(most, picker.request.count) for picker in pickers]
    draws = batch.draws([count - 1 for count in counts]) if max(counts) > 1 else None
    pools = pools_of(batch, acquisition, [True] * len(pickers))
    for turn in range(max(counts)):
        active = [picker.wants_more for picker in pickers]
        if not any(active):
            break
        tried = [own if on else own[:0] for own, on in zip(pools, active, strict=True)]
        found = [_Found(*own) for own in zip(pickers, tried, scores_of(batch, acquisition, tried), strict=True)]
        _try_neighbours(batch, acquisition, found)
        _follow_gradients(batch, acquisition, found)
        narrowed = [_pick(picker, own) for picker, own in zip(pickers, found, strict=True)]
        for index, renewed in enumerate(pools_of(batch, acquisition, narrowed)):
            if narrowed[index]:
                pools[index] = renewed
            elif pickers[index].wants_more:
                pools[index] = pools[index][(pools[index] != pickers[index].taken[-1]).any(axis=1)]
        if draws is not None and turn + 1 < max(counts):
            latest = batch.features([picker.taken[-1:] for picker in pickers])
            acquisition = acquisition.after(latest, draws[:, :, turn, None], batch.tensor(np.array(active)[:, None]))
    return pools


def _pick(picker: Picker, found: _Found) -> bool:
    """Whether the pick has fixed the shared values of a plate that has more wells."""
    sampler = picker.sampler
    if picker.wants_more and not picker.take(found.points[np.isfinite(found.scores)], Origin.MODEL):
        fall_back(picker, found.scores)
    return picker.wants_more and picker.sampler is not sampler


def fall_back(picker: Picker, scores: Array) -> None:
    """One pick without the model, when none of the points with these scores would do."""
    if len(scores) and not np.isfinite(scores).any():
        picker.plan.fallback = "the model's predictions aren't finite"
    cover_one(picker, Origin.FALLBACK)


def _try_neighbours(batch: Batch, acquisition: Acquisition, found: Sequence[_Found]) -> None:
    """Climb along the axes that no gradient can move. A campaign stops after two tries without a gain."""
    patience = [
        2 * bool(len(own.points) and picker.sampler.rough.any())
        for picker, own in zip(batch.pickers, found, strict=True)
    ]
    for _ in range(TRIES):
        if not any(patience):
            return
        tries = [
            _neighbours(picker, own) if left else own.points[:0]
            for picker, own, left in zip(batch.pickers, found, patience, strict=True)
        ]
        for index, scores in enumerate(scores_of(batch, acquisition, tries)):
            if patience[index]:
                before = found[index].scores[0]
                found[index].merge(tries[index], scores)
                patience[index] = 2 if found[index].scores[0] > before + 1e-3 else patience[index] - 1


def _neighbours(picker: Picker, found: _Found) -> Array:
    sampler = picker.sampler
    points = sampler.neighbours(found.points[:STARTS], NEIGHBOURS, picker.rng, sampler.rough)
    rows = {key: row for row, key in enumerate(keys(points))}
    for key in keys(found.points[:STARTS]):
        rows.pop(key, None)
    return points[list(rows.values())]


def _follow_gradients(batch: Batch, acquisition: Acquisition, found: Sequence[_Found]) -> None:
    starts, axes = [own.points[:STARTS] for own in found], [picker.sampler.smooth for picker in batch.pickers]
    for own, climbed in zip(found, climb(batch, acquisition, starts, axes, STEPS), strict=True):
        own.merge(*climbed)


def climb(
    batch: Batch, acquisition: Acquisition, starts: Sequence[Array], axes: Sequence[Mask], steps: int
) -> list[tuple[Array, Array]]:
    """Where gradients lead along these axes, and the scores there, which are from before any rounding to a grid."""
    layouts = [picker.domain.features.numeric for picker in batch.pickers]
    movable = np.zeros((len(layouts), max(map(len, layouts))), dtype=bool)
    for row, layout, free, own in zip(movable, layouts, axes, starts, strict=True):
        row[: len(layout)] = [free[column] and len(own) > 0 for column, _ in layout]
    climbed = [own.copy() if row.any() else own[:0] for own, row in zip(starts, movable, strict=True)]
    if not movable.any():
        return [(own, np.empty(0)) for own in climbed]
    ends, values = acquisition.polish(batch.features(climbed), batch.tensor(movable), steps)
    positions, scores = batch.positions(ends).cpu().numpy(), values.cpu().numpy()
    for index, (points, layout) in enumerate(zip(climbed, layouts, strict=True)):
        for position, (column, axis) in enumerate(layout):
            if movable[index, position]:
                points[:, column] = axis.nearest(axis.from_unit(positions[index, : len(points), position]))
    return [(points, row[: len(points)]) for points, row in zip(climbed, scores, strict=True)]
