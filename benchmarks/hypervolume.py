"""Several objectives beside Ax and Optuna: the hypervolume after 40 experiments, and the time for a decision.

Objectives are scaled to [0, 1] by fixed bounds, and the reference point is the worst corner. Labtide and Ax are told
that corner; Optuna's sampler takes none. The peers are slow, so their runs are cached.
"""

import argparse
from functools import partial
from pathlib import Path

import torch
from botorch.utils.multi_objective.box_decompositions import DominatedPartitioning

from benchmarks.decision_speed import compare
from benchmarks.output import table, with_error
from benchmarks.peers import PEERS
from benchmarks.runs import cached
from benchmarks.tasks import Task, lnp3, scaled
from labtide import Optimizer
from labtide_instruments.simulators.flow_reactor import FlowReactor, react

BUDGET = 40


def flow_reactor():
    objectives = {
        "space_time_yield": {"goal": "maximize", "bounds": [0, 13_000]},
        "e_factor": {"goal": "minimize", "bounds": [0, 120]},
    }
    parameters = {name: {"range": [limit.minimum, limit.maximum]} for name, limit in FlowReactor.inputs.items()}

    def measure(conditions):
        return {name: value for name, value in react(**conditions).items() if name in objectives}

    return Task("flow reactor", {"parameters": parameters, "objectives": objectives}, measure)


def hypervolume(task, results):
    points = torch.from_numpy(scaled(task, results))
    return DominatedPartitioning(torch.zeros_like(points[0]), points).compute_hypervolume().item()


class Labtide:
    """With a peer's interface."""

    def __init__(self, task, seed):
        self.optimizer = Optimizer(task.campaign(seed=seed, budget=BUDGET))

    def ask(self, count):
        self.running = self.optimizer.ask(count)
        return [experiment.parameters for experiment in self.running]

    def tell(self, _, results):
        for experiment, result in zip(self.running, results, strict=True):
            self.optimizer.tell(experiment, result)


def run(task, name, seed):
    optimiser, results = PEERS.get(name, Labtide)(task, seed), []
    for _ in range(BUDGET):
        results.append(task.measure((conditions := optimiser.ask(1))[0]))
        optimiser.tell(conditions, results[-1:])
    return results


def scores(task, name, seeds, cache):
    for seed in seeds:
        results = partial(run, task, name, seed)
        yield hypervolume(task, cached(cache, f"{task.name}-{name}-{seed}", results) if name in PEERS else results())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--peers", nargs="*", default=["Ax", "Optuna"], choices=["Ax", "Optuna"])
    parser.add_argument("--cache", type=Path, default=Path("build/peer-runs"))
    parser.add_argument("--time", action="store_true", help="only time a decision, at about 35 results")
    options = parser.parse_args()
    torch.set_num_threads(1)
    tasks, names, seeds = (lnp3(options.data), flow_reactor()), ["Labtide", *options.peers], range(options.seeds)
    if options.time:
        for task in tasks:
            compare(task.name, [task], [35], 1, dict.fromkeys(options.peers, 1), together=False)
        return
    rows = [[t.name, *(with_error(list(scores(t, name, seeds, options.cache)), 4) for name in names)] for t in tasks]
    print(table(["Task", *names], rows))


if __name__ == "__main__":
    main()
