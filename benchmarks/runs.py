"""Runs Labtide or a peer on a task, and gives the results in order. The peers are slow, so their runs are cached."""

import json

import numpy as np

from benchmarks.peers import PEERS, nearest_untried
from benchmarks.tasks import Table
from labtide import Optimizer, ask_together

BUDGET, BATCH = 60, 3
SCORED_AT = 30
"""On a table, regret is scored after this many experiments, so a run ends once it has these and a top result."""


def is_over(task, values):
    found = isinstance(task, Table) and len(values) >= SCORED_AT and max(values) >= task.top
    return found or len(values) >= BUDGET


def run_labtide(task, campaigns, after_opening=None, budget=BUDGET):
    """All at once. `after_opening` is called with each optimiser once it has its first batch's results."""
    runs = {Optimizer(campaign): [] for campaign in campaigns}
    while going := [own for own, values in runs.items() if len(values) < budget and not is_over(task, values)]:
        for optimizer, experiments in zip(going, ask_together(going, BATCH), strict=True):
            for experiment in experiments:
                runs[optimizer].append(optimizer.tell(experiment, task.measure(experiment.parameters)).results[task.target])
            if after_opening and len(runs[optimizer]) == BATCH:
                after_opening(optimizer)
    return list(runs.values())


def run_peer(task, name, seed, opening=()):
    peer, values = PEERS[name](task, seed), []
    while not is_over(task, values):
        conditions = list(opening) if opening and not values else peer.ask(min(BATCH, BUDGET - len(values)))
        if isinstance(task, Table):
            conditions = nearest_untried(task, conditions, peer.seen)
        peer.tell(conditions, results := [task.measure(row) for row in conditions])
        values += [result[task.target] for result in results]
    return values


def advised_opening(table, advice, seed):
    """A random row from each of the first three regions."""
    campaign, rng = table.campaign(advice=advice), np.random.default_rng(seed)
    points = campaign.space.encode(table.rows)
    regions = [campaign.space.inside(points, own.where) for own in campaign.advice[:BATCH]]
    return [table.rows[rng.choice(np.flatnonzero(inside))] for inside in regions]


def cached(folder, key, compute):
    path = folder / f"{key}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())
