"""Runs Labtide or a peer on a task, and gives the results in order. The peers are slow, so their runs are cached."""

import json

import numpy as np

from benchmarks.peers import PEERS, nearest_untried
from benchmarks.tasks import Table
from labtide import Optimizer, ask_together

BUDGET, BATCH = 60, 3
SCORED_AT = 30
"""On a table, regret is scored after this many experiments."""


def is_over(task, values, least):
    """A run on a table ends early, once it has a top result and `least` experiments."""
    return len(values) >= BUDGET or (
        isinstance(task, Table) and len(values) >= max(1, least) and max(values) >= task.top
    )


def run_labtide(task, campaigns, after_opening=None, least=SCORED_AT):
    """All at once. `after_opening` is called with each optimiser once it has its first batch's results."""
    runs = {Optimizer(campaign): [] for campaign in campaigns}
    while going := [own for own, values in runs.items() if not (own.stop_reason or is_over(task, values, least))]:
        for optimizer, experiments in zip(going, ask_together(going, BATCH), strict=True):
            for experiment in experiments:
                results = task.measure(experiment.parameters)
                optimizer.tell(experiment, results)
                runs[optimizer].append(results[task.target])
            if after_opening and len(runs[optimizer]) == BATCH:
                after_opening(optimizer)
    return list(runs.values())


def run_peer(task, name, seed, opening=(), least=SCORED_AT):
    peer, values = PEERS[name](task, seed), []
    while not is_over(task, values, least):
        conditions = list(opening) if opening and not values else peer.ask(min(BATCH, BUDGET - len(values)))
        if isinstance(task, Table):
            conditions = nearest_untried(task, conditions, peer.seen)
        peer.tell(conditions, results := [task.measure(row) for row in conditions])
        values += [result[task.target] for result in results]
    return values


def peer_run(cache, task, name, seed, advice=None, only_cached=False):
    """With advice, the peer opens on a random row from each of the first three regions."""

    def advised():
        campaign, rng = task.campaign(advice=advice), np.random.default_rng(seed)
        points = campaign.space.encode(task.rows)
        regions = [campaign.space.inside(points, own.where) for own in campaign.advice[:BATCH]]
        return run_peer(task, name, seed, [task.rows[rng.choice(np.flatnonzero(inside))] for inside in regions], 0)

    run = advised if advice else lambda: run_peer(task, name, seed)
    return cached(cache, f"{task.name}-{name}{' advised' * bool(advice)}-{seed}", None if only_cached else run)


def cached(folder, key, compute):
    path = folder / f"{key}.json"
    if compute and not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text()) if path.exists() else None
