"""Checks the planner on CUDA, and times it beside one CPU thread, in decisions a second: Hartmann-6, 30 results, warm.

"Tensors" is the tensor work alone: refit, score 512 points, and climb from the best 4. "Planner" is all of `plan`,
with each campaign's sampling, encoding and checks, which run on the CPU.
"""

import argparse
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.decision_speed import in_mid_run
from benchmarks.functions import synthetic
from labtide_scheduler.core import decisions
from labtide_workers.planning.batch import Batch
from labtide_workers.planning.picker import Picker
from labtide_workers.planning.planner import plan
from labtide_workers.planning.pools import POOL
from labtide_workers.planning.problem import Problem
from labtide_workers.planning.search import STARTS, STEPS
from labtide_workers.surrogate.acquisition import Acquisition
from labtide_workers.surrogate.fit import Factorised, fit
from labtide_workers.surrogate.posterior import Posterior

CHECKS = Path(__file__).parents[1] / "tests" / "workers" / "test_surrogate.py"


def seconds(work):
    taken = []
    for _ in range(4):
        began = time.perf_counter()
        work()
        taken.append(time.perf_counter() - began)
    return statistics.median(taken[1:])


@torch.no_grad()
def tensor_seconds(requests, device):
    batch = Batch([Problem.of(Picker(request)) for request in requests], device)
    data, previous, boxes = batch.fitted.data, batch.previous_hyperparameters(), batch.acquisition().boxes
    pool = torch.rand(len(requests), POOL, 6, dtype=torch.float64, device=device)
    movable = torch.ones(len(requests), 6, dtype=torch.bool, device=device)

    def work():
        acquisition = Acquisition(Posterior.of(Factorised(data, fit(data, previous))), boxes, (False,))
        starts = pool.take_along_dim(acquisition(pool).topk(STARTS).indices[..., None], 1)
        acquisition.polish(starts, movable, STEPS)[0].cpu()

    return seconds(work)


def largest_difference(requests):
    """Between the two devices' plans, in any parameter."""
    pairs = zip(plan(requests, "cpu"), plan(requests, "cuda"), strict=True)
    rows = [(a, b) for cpu, cuda in pairs for a, b in zip(cpu.conditions, cuda.conditions, strict=True)]
    return max(abs(a[name] - b[name]) for a, b in rows for name in a)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--campaigns", type=int, nargs="+", default=[1, 16, 64, 256, 1024, 4096])
    options = parser.parse_args()
    torch.set_num_threads(1)
    devices = [torch.device(name) for name in ("cpu", "cuda") if name == "cpu" or torch.cuda.is_available()]
    optimizers = in_mid_run([synthetic("hartmann-6")] * 128, [30] * 128)
    distinct = [decisions.decide(optimizer._state, 1).request for optimizer in optimizers]
    if len(devices) == 1:
        print("There is no GPU, so only the CPU is timed.\n")
    else:
        subprocess.run([sys.executable, "-m", "pytest", "--noconftest", "-q", "-m", "cuda", CHECKS], check=True)
        print(f"{torch.cuda.get_device_name()}; plans differ from the CPU's by {largest_difference(distinct):.1g}\n")

    headings = [f"{part}, {device}" for part in ("Tensors", "Planner") for device in devices]
    print(f"| Campaigns | {' | '.join(headings)} |\n|---|{'---|' * len(headings)}")
    for count in options.campaigns:
        requests = [replace(distinct[n % len(distinct)], decision=n) for n in range(count)]
        taken = [tensor_seconds(requests, device) for device in devices]
        taken += [seconds(lambda: plan(requests, device)) for device in devices]  # noqa: B023 - called at once
        print(f"| {count} | {' | '.join(f'{count / each:,.0f}' for each in taken)} |", flush=True)


if __name__ == "__main__":
    main()
