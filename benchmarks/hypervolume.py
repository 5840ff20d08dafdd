"""Several objectives beside Ax and Optuna: the hypervolume after 40 experiments, and the time for a decision.

Objectives are scaled to [0, 1] by fixed bounds, and the reference point is the worst corner. Labtide and Ax are told
that corner; Optuna's sampler takes none. The peers are slow, so their runs are cached.
"""

import argparse
import json
import logging
import statistics
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import optuna
import torch
from botorch.utils.multi_objective.box_decompositions import DominatedPartitioning

from benchmarks.experiments_needed import with_error
from benchmarks.tasks import read_rows
from labtide import Campaign, Optimizer
from labtide_instruments.simulators.flow_reactor import FlowReactor, react

BUDGET, TIMED_FROM = 40, 30


@dataclass
class Task:
    name: str
    parameters: dict
    objectives: dict
    measure: object

    def hypervolume(self, results):
        scaled = []
        for name, objective in self.objectives.items():
            low, high = objective["bounds"]
            position = (np.array([row[name] for row in results]) - low) / (high - low)
            scaled.append(position if objective["goal"] == "maximize" else 1 - position)
        points = torch.from_numpy(np.array(scaled).T.clip(0, 1))
        return DominatedPartitioning(torch.zeros(len(scaled), dtype=points.dtype), points).compute_hypervolume().item()


def lnp3(data):
    rows = read_rows(data / "lnp3.csv")
    goals = {"drug_loading": "maximize", "encap_efficiency": "maximize", "particle_diameter": "minimize"}
    values = {name: sorted({row[name] for row in rows}) for name in rows[0]}
    names = [name for name in values if name not in goals]
    answers = {tuple(row[name] for name in names): {goal: row[goal] for goal in goals} for row in rows}
    return Task(
        "lnp3",
        {name: {"choices" if name == "solid_lipid" else "levels": values[name]} for name in names},
        {name: {"goal": goal, "bounds": [values[name][0], values[name][-1]]} for name, goal in goals.items()},
        lambda parameters: answers[tuple(parameters[name] for name in names)],
    )


def flow_reactor():
    objectives = {
        "space_time_yield": {"goal": "maximize", "bounds": [0, 13_000]},
        "e_factor": {"goal": "minimize", "bounds": [0, 120]},
    }
    return Task(
        "flow reactor",
        {name: {"range": [limit.minimum, limit.maximum]} for name, limit in FlowReactor.inputs.items()},
        objectives,
        lambda parameters: {name: value for name, value in react(**parameters).items() if name in objectives},
    )


# Each optimiser is a generator: it yields conditions, and is sent their results.


def labtide(task, seed):
    optimizer = Optimizer(
        Campaign.model_validate({"parameters": task.parameters, "objectives": task.objectives, "seed": seed})
    )
    while True:
        (experiment,) = optimizer.ask()
        optimizer.tell(experiment, (yield experiment.parameters))


def ax(task, seed):
    from ax.api.client import Client
    from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig

    def config(name, declared):
        if "range" in declared:
            return RangeParameterConfig(name, tuple(map(float, declared["range"])), "float")
        ordered = "levels" in declared
        return ChoiceParameterConfig(
            name, declared.get("levels") or declared["choices"], "float" if ordered else "str", ordered
        )

    logging.disable(logging.WARNING)
    client = Client(random_seed=seed)
    client.configure_experiment([config(name, declared) for name, declared in task.parameters.items()])
    more = {name: objective["goal"] == "maximize" for name, objective in task.objectives.items()}
    corner = [
        f"{n} >= {o['bounds'][0]:.9f}" if more[n] else f"{n} <= {o['bounds'][1]:.9f}"
        for n, o in task.objectives.items()
    ]
    client.configure_optimization(", ".join(name if more[name] else f"-{name}" for name in more), corner)
    client.configure_generation_strategy(initialization_random_seed=seed)
    while True:
        ((index, parameters),) = client.get_next_trials(1).items()
        client.complete_trial(index, (yield parameters))


def optuna_gp(task, seed):
    def suggest(trial, name, declared):
        if "range" in declared:
            return trial.suggest_float(name, *declared["range"])
        if "levels" in declared:
            return declared["levels"][trial.suggest_int(name, 0, len(declared["levels"]) - 1)]
        return trial.suggest_categorical(name, declared["choices"])

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    directions = [objective["goal"] for objective in task.objectives.values()]
    study = optuna.create_study(directions=directions, sampler=optuna.samplers.GPSampler(seed=seed))
    while True:
        trial = study.ask()
        results = yield {name: suggest(trial, name, declared) for name, declared in task.parameters.items()}
        study.tell(trial, [results[name] for name in task.objectives])


OPTIMISERS = {"Labtide": labtide, "Ax": ax, "Optuna": optuna_gp}


def run(task, optimiser, seed):
    """The results, and the seconds that each decision took."""
    torch.manual_seed(seed)
    steps, results, seconds = OPTIMISERS[optimiser](task, seed), [None], []
    for _ in range(BUDGET):
        began = time.perf_counter()
        parameters = steps.send(results[-1])
        seconds.append(time.perf_counter() - began)
        results.append(task.measure(parameters))
    return results[1:], seconds


def cached_results(task, optimiser, seed, cache):
    path = cache / f"{task.name}-{optimiser}-{seed}.json"
    if optimiser == "Labtide" or not path.exists():
        path.write_text(json.dumps(run(task, optimiser, seed)[0]))
    return json.loads(path.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--cache", type=Path, default=Path("build/peer-runs"))
    parser.add_argument(
        "--time", action="store_true", help=f"time decisions {TIMED_FROM + 1} to {BUDGET} of one fresh run each"
    )
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")

    print(f"| Task | {' | '.join(OPTIMISERS)} |\n|---|---|---|---|")
    for task in (lnp3(options.data), flow_reactor()):
        if options.time:
            medians = [statistics.median(run(task, optimiser, 0)[1][TIMED_FROM:]) for optimiser in OPTIMISERS]
            cells = [f"{1000 * median:.0f} ms ({median / medians[0]:.0f}×)" for median in medians]
        else:
            runs = [
                [cached_results(task, name, seed, options.cache) for seed in range(options.seeds)]
                for name in OPTIMISERS
            ]
            cells = [with_error([task.hypervolume(results) for results in own], 4) for own in runs]
        print(f"| {task.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
