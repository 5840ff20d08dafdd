"""How many experiments it takes to reach the top 1% of each table, in batches of 3 with a budget of 60."""

import argparse
from pathlib import Path

import numpy as np
import torch

from benchmarks.tasks import TABLES, Task
from labtide import Optimizer, ask_together

BUDGET, BATCH = 60, 3


def histories(task, campaigns, rounds=BUDGET // BATCH):
    """Each campaign's results in order: (campaigns, experiments)."""
    optimizers = [Optimizer(campaign) for campaign in campaigns]
    for _ in range(rounds):
        for optimizer, experiments in zip(optimizers, ask_together(optimizers, BATCH), strict=True):
            for experiment in experiments:
                optimizer.tell(experiment, task.answer(experiment))
    return np.array([[e.results[task.target] for e in optimizer.experiments] for optimizer in optimizers])


def needed(task, results):
    hits = results >= np.percentile(list(task.answers.values()), 99)
    return np.where(hits.any(axis=1), hits.argmax(axis=1) + 1, BUDGET + 1)


def with_error(values, digits=1):
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.{digits}f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--molecules", action="store_true", help="give each SMILES choice its molecule")
    parser.add_argument("--advice", type=Path, help="a folder of advice, one JSON file for each table")
    parser.add_argument("--wrong-advice", action="store_true", help="confident advice around the worst rows")
    parser.add_argument("--trust", choices=["earned", "stated"], default="earned")
    options = parser.parse_args()
    torch.set_num_threads(1)

    print("| Table | Experiments needed | Random search | Best after 30 | Random search |\n|---|---|---|---|---|")
    means = []
    for name in options.tables:
        task = Task.load(options.data, name, options.molecules)
        good = task.advice(options.advice) if options.advice else []
        advice = [task.wrong_advice(seed) if options.wrong_advice else good for seed in range(options.seeds)]
        results = histories(
            task, [task.campaign(seed=seed, advice=own, trust=options.trust) for seed, own in enumerate(advice)]
        )
        rng = np.random.default_rng(0)
        random = np.array([rng.choice(list(task.answers.values()), BUDGET, replace=False) for _ in range(2000)])
        means.append([needed(task, results).mean(), needed(task, random).mean()])
        cells = [with_error(needed(task, results)), f"{means[-1][1]:.1f}"]
        cells += [with_error(results[:, :30].max(axis=1), 2), f"{random[:, :30].max(axis=1).mean():.2f}"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    ours, chance = np.exp(np.log(means).mean(axis=0))
    print(f"| Geometric mean | {ours:.1f} | {chance:.1f} | | |")


if __name__ == "__main__":
    main()
