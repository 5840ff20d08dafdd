"""Picks each campaign's next experiments, one at a time, by the acquisition function of its batch.

Campaigns propose points that are allowed, and the batch scores them all at once. So the rules of a space live in its
sampler, and discrete values are searched as they are, never relaxed and rounded.
"""

from collections.abc import Sequence

import numpy as np

from labtide_campaign.axis import Array
from labtide_campaign.experiments import Origin
from labtide_campaign.space import keys
from labtide_workers.planning.batch import Batch
from labtide_workers.planning.opening import cover_one
from labtide_workers.planning.picker import Picker
from labtide_workers.planning.problem import Problem
from labtide_workers.surrogate.acquisition import Acquisition

POOL = 512
STARTS = 4
NEIGHBOURS = 128
ROUNDS = 12
FAVOUR = 4.0
"""What a support of 1 adds to a point's log gain. The shift alone spreads thin over a wide region, and soon fades."""
CAREFUL = 16
"""After this many picks of a decision, as on a plate, each adds little and gets a shorter search."""
_SHORTLIST, _SHORTLIST_TURNS = 96, 8
"""The shorter search scores the whole pool once in so many turns, and in between only the best of that pass."""
_PIECE = 4096


class _Found:
    """One campaign's scored points, the best first. Equal scores keep their order, which is random."""

    def __init__(self, picker: Picker, points: Array, scores: Array) -> None:
        self._picker, self.points, self.scores = picker, points[:0], scores[:0]
        self.merge(points, scores)

    def merge(self, points: Array, scores: Array) -> None:
        if self._picker.regions and not self._picker.hedges:
            scores = scores + FAVOUR * self._picker.support(points)
        scores = np.concatenate([scores, self.scores])
        order = np.argsort(-scores, kind="stable")
        self.points, self.scores = np.concatenate([points, self.points])[order], scores[order]


def search(batch: Batch) -> None:
    pickers = batch.pickers
    acquisition = batch.acquisition()
    most = max(picker.request.count for picker in pickers)
    draws = batch.draws([picker.request.count - 1 for picker in pickers]) if most > 1 else None
    pools = shortlists = _pools(batch, acquisition, [True] * len(pickers))
    for turn in range(most):
        active = [picker.wants_more for picker in pickers]
        if not any(active):
            break
        hasty = turn >= CAREFUL
        whole = not hasty or (turn - CAREFUL) % _SHORTLIST_TURNS == 0
        tried = [own if on else own[:0] for own, on in zip(pools if whole else shortlists, active, strict=True)]
        scored = list(zip(pickers, tried, _scores(batch, acquisition, tried), strict=True))
        if hasty and whole:
            shortlists = [_best(*own, _SHORTLIST) for own in scored]
        found = [_Found(*own) for own in scored]
        _try_neighbours(batch, acquisition, found)
        _follow_gradients(batch, acquisition, found, hasty)
        narrowed = [_pick(picker, own) for picker, own in zip(pickers, found, strict=True)]
        if draws is None or turn + 1 == most:
            break
        latest = batch.features([picker.taken[-1:] for picker in pickers])[:, 0]
        acquisition = acquisition.after(latest, draws[:, turn], batch.tensor(np.array(active)))
        renewed = _pools(batch, acquisition, narrowed)
        for index, picker in enumerate(pickers):
            pools[index] = (
                renewed[index] if narrowed[index] else pools[index][(pools[index] != picker.taken[-1]).any(axis=1)]
            )


def _pick(picker: Picker, found: _Found) -> bool:
    """Whether the pick has fixed a plate's shared values."""
    sampler = picker.sampler
    if picker.wants_more and not picker.take(found.points[np.isfinite(found.scores)], Origin.MODEL):
        if len(found.scores) and not np.isfinite(found.scores).any():
            picker.plan.fallback = "the model's predictions aren't finite"
        cover_one(picker, Origin.FALLBACK)
    return picker.sampler is not sampler


def _scores(batch: Batch, acquisition: Acquisition, points: Sequence[Array]) -> list[Array]:
    longest = max(map(len, points))
    size = max(POOL, _PIECE * 8 // len(points)) if batch.device.type == "cpu" else _PIECE
    pieces = [
        acquisition(batch.features([own[start : start + size] for own in points])).nan_to_num_(-np.inf, neginf=-np.inf)
        for start in range(0, max(1, longest), size)
    ]
    scores = np.concatenate([piece.cpu().numpy() for piece in pieces], axis=1)
    return [row[: len(own)] for row, own in zip(scores, points, strict=True)]


def _pools(batch: Batch, acquisition: Acquisition, wanted: Sequence[bool]) -> list[Array]:
    """The points that each pick starts from.

    A list is scored whole. An experiment gains no more after others are chosen than before, so when several are
    needed, the later ones are sought among the best of that first pass.
    """
    pools = [_pool(problem) if on else problem.points[:0] for problem, on in zip(batch.problems, wanted, strict=True)]
    sizes = [POOL + 8 * picker.request.count for picker in batch.pickers]
    long = [
        pool if len(pool) > size and picker.sampler.listed is not None else pool[:0]
        for pool, size, picker in zip(pools, sizes, batch.pickers, strict=True)
    ]
    if any(map(len, long)):
        for index, scores in enumerate(_scores(batch, acquisition, long)):
            if len(scores):
                pools[index] = _best(batch.pickers[index], pools[index], scores, sizes[index])
    return pools


def _best(picker: Picker, points: Array, scores: Array, count: int) -> Array:
    """With favour for advised regions or without, since the picks differ in that."""
    if len(points) <= count:
        return points
    kept = np.zeros(len(points), dtype=bool)
    for own in (scores, scores + FAVOUR * picker.support(points)) if picker.regions else (scores,):
        kept[np.argpartition(-own, count)[:count]] = True
    return points[kept]


def _pool(problem: Problem) -> Array:
    picker = problem.picker
    sampler = picker.sampler
    if sampler.listed is not None:
        return picker.fresh(len(sampler.listed))
    extras = [grid.points[:16] for _, grid in picker.regions]
    if len(good := problem.incumbents[2]):  # late in a campaign, the best gain is often too narrow for a spread to find
        near = picker.domain.sampler.neighbours(
            picker.rng.permutation(good), POOL // 8, picker.rng, sampler.smooth | sampler.rough
        )
        extras.append(near)
    points = np.concatenate([picker.fresh(POOL - POOL // 8), *extras])
    return points[sampler.space.allows(points)] if picker.plan.conditions else points


def _try_neighbours(batch: Batch, acquisition: Acquisition, found: Sequence[_Found]) -> None:
    """Climb along the axes that no gradient can move. A campaign stops after two rounds without a gain."""
    patience = [
        2 * bool(len(own.points) and picker.sampler.rough.any())
        for picker, own in zip(batch.pickers, found, strict=True)
    ]
    for _ in range(ROUNDS):
        if not any(patience):
            return
        tries = [
            _neighbours(picker, own) if left else own.points[:0]
            for picker, own, left in zip(batch.pickers, found, patience, strict=True)
        ]
        for index, scores in enumerate(_scores(batch, acquisition, tries)):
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


def _follow_gradients(batch: Batch, acquisition: Acquisition, found: Sequence[_Found], hasty: bool) -> None:
    layouts = [picker.domain.features.smooth for picker in batch.pickers]
    movable = np.zeros((len(layouts), max(map(len, layouts))), dtype=bool)
    for row, layout, picker, own in zip(movable, layouts, batch.pickers, found, strict=True):
        row[: len(layout)] = [picker.sampler.smooth[column] and len(own.points) > 0 for column, _ in layout]
    if not movable.any():
        return
    starts = [own.points[:STARTS].copy() for own in found]
    climbed, values = acquisition.polish(batch.features(starts, STARTS), batch.tensor(movable), hasty)
    positions, scores = batch.positions(climbed).cpu().numpy(), values.cpu().numpy()
    for index, (points, layout) in enumerate(zip(starts, layouts, strict=True)):
        for position, (column, axis) in enumerate(layout):
            if movable[index, position]:
                points[:, column] = axis.from_unit(positions[index, : len(points), position])
        found[index].merge(points, scores[index, : len(points)])
