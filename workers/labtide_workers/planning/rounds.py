"""Picks many experiments for each campaign, as for a plate, in rounds.

With many results, a pass through the model costs about as much for one point as for twenty. So a round drafts its
picks from a shortlist, moves all of them at once, and drafts again from the old and the new. That keeps them apart: of
two that climb one peak, only the first still gains anything there.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from labtide_campaign.axis import Array
from labtide_campaign.experiments import Origin
from labtide_campaign.space import distinct
from labtide_workers.planning.batch import Batch
from labtide_workers.planning.pools import FAVOUR, best_of, pool_of, scores_of
from labtide_workers.planning.search import climb, fall_back, search
from labtide_workers.surrogate.acquisition import Acquisition

_FIRST, _LARGEST = 4, 16
"""Picks in a round. The early ones gain the most, so their rounds are smaller."""
_POOL, _SHORTLIST = 256, 96
_SWEEPS, _STEPS, _NEIGHBOURS = 3, 3, 5
"""How often a round's drafts are moved; and each time, the gradient steps and the neighbours for each draft."""


def search_in_rounds(batch: Batch) -> None:
    pools = search(batch, 1)  # the best experiment of all, which also settles a plate's shared values
    size = _FIRST
    while any(picker.wants_more for picker in batch.pickers):
        for index, picker in enumerate(batch.pickers):
            if not picker.wants_more:
                pools[index] = pools[index][:0]
            else:
                pool = pool_of(batch.problems[index], _POOL) if picker.sampler.listed is None else pools[index]
                pools[index] = pool[picker.new(pool)]
        _round(batch, pools, size)
        size = min(2 * size, _LARGEST)


def _round(batch: Batch, pools: Sequence[Array], size: int) -> None:
    pickers, acquisition = batch.pickers, batch.acquisition()
    counts = [min(size, picker.request.count - len(picker.picked)) * picker.wants_more for picker in pickers]
    draws, scores = batch.draws(counts), scores_of(batch, acquisition, pools)
    shortlists = [
        best_of(picker, pool[np.isfinite(own)], own[np.isfinite(own)], _SHORTLIST)
        for picker, pool, own in zip(pickers, pools, scores, strict=True)
    ]
    drafts = _draft(batch, acquisition, shortlists, draws, counts)
    for sweep in range(_SWEEPS if any(picker.sampler.listed is None for picker in pickers) else 0):
        spares = [shortlist[sweep::_SWEEPS] for shortlist in shortlists]
        drafts = _draft(batch, acquisition, _widened(batch, acquisition, drafts, spares), draws, counts)
    for picker, draft, own in zip(pickers, drafts, scores, strict=True):
        kept = [picker.take(point[None], Origin.MODEL) for point in draft]
        if picker.wants_more and not any(kept):
            fall_back(picker, own)


def _draft(
    batch: Batch, acquisition: Acquisition, points: Sequence[Array], draws: Tensor, counts: Sequence[int]
) -> list[Array]:
    """So many of each campaign's points, in the order in which they would be picked."""
    features = batch.features(points)
    bonuses = np.full((len(points), max(counts), features.shape[1]), -np.inf)
    for picker, own, out in zip(batch.pickers, points, bonuses, strict=True):
        favoured = [not picker.hedges(turn) for turn in range(len(out))]
        out[:, : len(own)] = np.outer(favoured, FAVOUR * picker.support(own))
    chosen = acquisition.best_set(features, draws, batch.tensor(bonuses)).cpu().numpy()
    return [own[rows[: min(count, len(own))]] for own, rows, count in zip(points, chosen, counts, strict=True)]


def _widened(batch: Batch, acquisition: Acquisition, drafts: Sequence[Array], spares: Sequence[Array]) -> list[Array]:
    """The drafts and spares, where gradients lead from the drafts, and some of their neighbours."""
    climbed = climb(batch, acquisition, drafts, [picker.sampler.ordered for picker in batch.pickers], _STEPS)
    widened = []
    for picker, draft, spare, (moves, _) in zip(batch.pickers, drafts, spares, climbed, strict=True):
        sampler = picker.sampler
        if len(draft) and sampler.listed is None:
            near = sampler.neighbours(draft, _NEIGHBOURS * len(draft), picker.rng, sampler.smooth | sampler.rough)
            moves = np.concatenate([moves, near])
        points = np.concatenate([draft, spare, moves[picker.space.allows(moves) & picker.new(moves)]])
        widened.append(distinct(points))
    return widened
