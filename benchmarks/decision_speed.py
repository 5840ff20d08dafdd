"""The time for a decision (refit, then choose) beside the peers, in one run, on one thread.

Every side gets the same history, decides twice to warm up, and is then timed on three more decisions.
"""

import argparse
import resource
import statistics
import time

import numpy as np
import torch

from benchmarks.functions import synthetic
from benchmarks.peers import PEERS, Random
from benchmarks.tasks import Task
from labtide import Optimizer, ask_together

WARM_UP, TIMED = 2, 3


def in_mid_run(tasks, sizes):
    """An optimiser for each task. It chose its last 15 results itself, and those before are random."""
    optimizers = [Optimizer(task.campaign(seed=seed)) for seed, task in enumerate(tasks)]
    for seed, (optimizer, task, size) in enumerate(zip(optimizers, tasks, sizes, strict=True)):
        for parameters in Random(task, seed).ask(max(0, size - 15)):
            optimizer.add(parameters, task.measure(parameters))
    for _ in range(5):
        decide_together(optimizers, tasks, 3)()
    return optimizers


def decide_together(optimizers, tasks, count):
    asked = zip(optimizers, tasks, ask_together(optimizers, count), strict=True)
    return lambda: [optimizer.tell(e, task.measure(e.parameters)) for optimizer, task, own in asked for e in own]


def timed(decide):
    """`decide` makes one decision, and returns a function that feeds back its results."""
    seconds = []
    for _ in range(WARM_UP + TIMED):
        began = time.perf_counter()
        feed_back = decide()
        seconds.append(time.perf_counter() - began)
        feed_back()
    return statistics.mean(seconds[WARM_UP:])


def time_peer(name, task, history, count):
    peer = PEERS[name](task, 0)
    peer.tell([e.parameters for e in history], [e.results for e in history])

    def decide():
        conditions = peer.ask(count)
        return lambda: peer.tell(conditions, [task.measure(row) for row in conditions])

    return timed(decide)


def compare(label, tasks, sizes, count, peers, together):
    """`peers` says on how many of the campaigns each is timed."""
    optimizers = in_mid_run(tasks, [size - 3 * count for size in sizes])
    histories = [optimizer.experiments for optimizer in optimizers]
    groups = [slice(None)] if together else [slice(n, n + 1) for n in range(len(tasks))]
    ours = sum(timed(lambda own=own: decide_together(optimizers[own], tasks[own], count)) for own in groups)
    cells = [f"{1000 * ours / len(tasks):.1f} ms"]
    for name, most in peers.items():
        seconds = np.mean([time_peer(name, *own, count) for own in zip(tasks[:most], histories, strict=False)])
        cells.append(f"{name} {1000 * seconds:,.0f} ms ({seconds * len(tasks) / ours:.1f}×)")
    print(f"| {label} | {count} | {' | '.join(cells)} |", flush=True)


def mixed_task(seed):
    """3 to 10 parameters. A third of the spaces are continuous; the rest also have levels and choices."""
    rng = np.random.default_rng(seed)
    kinds = rng.choice(3, rng.integers(3, 11), p=[1, 0, 0] if seed % 3 == 0 else [0.5, 0.25, 0.25])
    kinds[0] = 0
    declared = (
        lambda: {"range": [0, 1]},
        lambda: {"levels": np.linspace(0, 1, rng.integers(3, 12)).round(3).tolist()},
        lambda: {"choices": [f"{value:.6f}" for value in rng.random(rng.integers(2, 9))]},
    )
    waves = rng.normal(0, 6 / len(kinds) ** 0.5, (12, len(kinds)))
    parameters = {f"x{n}": declared[kind]() for n, kind in enumerate(kinds)}

    def measure(point):
        return {"value": float(np.cos(waves @ [float(point[name]) for name in parameters] + np.arange(12)).sum())}

    return Task(f"mixed-{seed}", {"parameters": parameters, "objectives": {"value": "maximize"}}, measure)


def one(count):
    for size, seeds in ((30, 6), (100, 4), (500, 2)):
        peers = {"Optuna": seeds, "Ax": 1, "BayBE": 1, "BoTorch qLogEI": 1}
        compare(f"1 × {size}", [synthetic("hartmann-6")] * seeds, [size] * seeds, count, peers, together=False)


def many():
    sizes = np.random.default_rng(0).integers(20, 101, 64).tolist()
    compare("64 mixed × 20–100", [mixed_task(seed) for seed in range(64)], sizes, 1, {"Optuna": 64}, together=True)
    for size in (30, 100):
        compare(f"64 × {size}", [synthetic("hartmann-6")] * 64, [size] * 64, 1, {"Optuna": 16}, together=True)


def large():
    task = synthetic("hartmann-6")
    optimizer = Optimizer(task.campaign())
    optimizer.import_results([row | task.measure(row) for row in Random(task, 0).ask(5000)])
    seconds = timed(lambda: decide_together([optimizer], [task], 1))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"| 1 × 5,000 | 1 | {seconds:.2f} s, and at most {peak:.2f} GB in the whole process |", flush=True)


PARTS = {"large": large, "many": many, "one": lambda: one(1), "four": lambda: one(4)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    torch.set_num_threads(1)
    parts = parser.parse_args().parts
    print("| Campaigns × results | Chosen | Labtide | Peers, and how many times longer they take |")
    for part in parts:
        PARTS[part]()


if __name__ == "__main__":
    main()
