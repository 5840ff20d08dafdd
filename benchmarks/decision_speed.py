"""The time for one decision (refit, then choose one point) beside Optuna's GPSampler and plain BoTorch.

Hartmann-6, one thread. Every side gets the same history, makes two decisions to warm up, and is then timed on three.
"""

import argparse
import statistics
import time
import warnings

import numpy as np
import optuna
import torch
from botorch.acquisition import qLogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks.tasks import hartmann_optimizers, measure_hartmann
from labtide import ask_together

WARM_UP, TIMED = 2, 3


def timed(decide):
    """`decide` makes one decision, and returns a function that feeds back its result."""
    seconds = []
    for _ in range(WARM_UP + TIMED):
        began = time.perf_counter()
        feed_back = decide()
        seconds.append(time.perf_counter() - began)
        feed_back()
    return statistics.mean(seconds[WARM_UP:])


def time_labtide(optimizers):
    def decide():
        asked = zip(optimizers, ask_together(optimizers), strict=True)
        return lambda: [optimizer.tell(e, measure_hartmann(e.parameters)) for optimizer, (e,) in asked]

    return timed(decide) / len(optimizers)


def time_optuna(history, seed):
    space = {name: optuna.distributions.FloatDistribution(0, 1) for name in history[0].parameters}
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed))
    for e in history:
        study.add_trial(optuna.trial.create_trial(params=e.parameters, distributions=space, value=e.results["value"]))

    def decide():
        trial = study.ask(space)
        return lambda: study.tell(trial, measure_hartmann(trial.params)["value"])

    return timed(decide)


def time_botorch(history, seed):
    torch.manual_seed(seed)
    rows = [[*e.parameters.values(), -e.results["value"]] for e in history]
    bounds = torch.tensor([[0.0] * 6, [1.0] * 6], dtype=torch.float64)

    def decide():
        x, y = torch.tensor(rows, dtype=torch.float64).split(6, dim=1)
        model = SingleTaskGP(x, y)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        acquisition = qLogExpectedImprovement(model, y.max())
        (point,) = optimize_acqf(acquisition, bounds, q=1, num_restarts=10, raw_samples=512)[0].tolist()
        return lambda: rows.append([*point, -measure_hartmann(dict(enumerate(point)))["value"]])

    return timed(decide)


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    print("| Campaigns | Results | Labtide | Optuna | BoTorch |\n|---|---|---|---|---|")
    for together, results, seeds in ((64, 30, 64), (64, 100, 64), (1, 30, 8), (1, 100, 8), (1, 500, 3)):
        optimizers = hartmann_optimizers(seeds, results - WARM_UP - 1)
        histories = [optimizer.experiments for optimizer in optimizers]
        ours = np.mean([time_labtide(optimizers[start : start + together]) for start in range(0, seeds, together)])
        peers = [
            np.mean([time_peer(history, seed) for seed, history in enumerate(histories[:most])])
            for time_peer, most in ((time_optuna, 64), (time_botorch, 3))
        ]
        cells = [f"{1000 * ours:.1f} ms", *(f"{1000 * peer:.0f} ms ({peer / ours:.1f}×)" for peer in peers)]
        print(f"| {together} | {results} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
