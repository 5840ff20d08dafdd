"""How many experiments Labtide and its peers need, in batches of 3 with a budget of 60. It writes tables and plots.

On a table, the score is the number of experiments until a result in the top 1%, or 61. On a function, it is the final
regret. Peers are slow, so their runs are cached.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from rich.progress import track

from benchmarks.functions import FUNCTIONS
from benchmarks.llm_runs import LLM_VARIANTS, run_llm
from benchmarks.output import geometric_mean, plot, table, with_error
from benchmarks.peers import PEERS, applies
from benchmarks.runs import BUDGET, SCORED_AT, cached, peer_run, run_labtide
from benchmarks.tasks import TABLES, Table
from benchmarks.variants import ADVISED, NEED_ADVICE, PLAIN, VARIANTS, run_variant

OPENED = ", advised opening"


def contenders(task, options):
    """Each one's name, and a function that gives its runs."""
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    good = task.advice(options.advice) if options.advice and isinstance(task, Table) else None

    def peer(name, advice=None):
        runs = (peer_run(options.cache, task, name, n, advice, options.cached) for n in range(options.peer_seeds))
        return [run for run in runs if run]

    def llm(variant):
        def one(seed):
            arguments = task, variant, seed, options.llm_model, options.llm_url, options.llm_budget
            key = f"{task.name}-{variant}-{options.llm_model.replace('/', ' ')}-{options.llm_budget}-{seed}"
            values, advised = cached(options.cache, key, lambda: run_llm(*arguments))
            print(f"{task.name}, {variant}, seed {seed}: {advised} of {len(values)} experiments had valid advice")
            return values

        return list(map(one, range(options.llm_seeds)))

    if not isinstance(task, Table):
        yield PLAIN, lambda: run_labtide(task, [task.campaign(seed=n, budget=BUDGET) for n in seeds[: options.few]])
    for variant in options.variants if isinstance(task, Table) else ():
        if good or variant not in NEED_ADVICE:
            yield variant, lambda variant=variant: run_variant(task, variant, seeds, good)
    for variant in LLM_VARIANTS if options.llm_model and isinstance(task, Table) else ():
        yield variant, lambda variant=variant: llm(variant)
    for name in (name for name in options.peers if applies(name, task)):
        yield name, lambda name=name: peer(name)
        if good:
            yield name + OPENED, lambda name=name: peer(name, good)


def best_so_far(runs, length):
    return np.maximum.accumulate([np.pad(run, (0, BUDGET), "edge")[:length] for run in runs], axis=1)


def needed(task, runs):
    return BUDGET + 1 - (best_so_far(runs, BUDGET) >= task.top).sum(axis=1)


def grid(scores, digits, mean=False):
    """A row for each contender. `scores` is {task: {contender: a value for each seed}}."""
    rows = []
    for name in dict.fromkeys(name for own in scores.values() for name in own):
        found = [own[name] for own in scores.values() if name in own]
        seeds = "–".join(map(str, sorted({min(map(len, found)), max(map(len, found))})))
        cells = [with_error(own[name], digits) if name in own else "" for own in scores.values()]
        overall = "{:.1f} ± {:.1f}".format(*geometric_mean(found)) if mean and len(found) == len(scores) else ""
        rows.append([name, seeds, *cells, *[overall] * mean])
    return table(["", "Seeds", *scores, *["Geometric mean"] * mean], rows)


def on_tables(tasks, runs, out):
    counts = {task.name: {name: needed(task, own) for name, own in runs[task.name].items()} for task in tasks}
    for own in counts.values():
        for suffix in ("", OPENED):
            peers = [own[name + suffix] for name in PEERS if name + suffix in own]
            most = max(map(len, peers), default=0)  # the least of many rough means would be too low
            if steady := [values for values in peers if 2 * len(values) >= most]:
                own["Best peer" + suffix] = min(steady, key=np.mean)
    plain = {
        task.name: {n: best_so_far(own, SCORED_AT) for n, own in runs[task.name].items() if n in (PLAIN, *PEERS)}
        for task in tasks
    }
    regrets = {task.name: {n: task.best - own[:, -1] for n, own in plain[task.name].items()} for task in tasks}
    found = {
        task: {n: own[n][:, None] <= np.arange(1, BUDGET + 1) for n in own if n in (PLAIN, ADVISED, *PEERS)}
        for task, own in counts.items()
    }
    plot(out / "tables.png", found, "Share of runs with a top result")
    yield from ("## Experiments needed", grid(counts, 1, mean=True))
    yield from (f"## Regret after {SCORED_AT} experiments", grid(regrets, 2))


def on_functions(tasks, runs, out):
    """Where the best value isn't known, regret counts from the best that any run found."""
    regrets = {}
    for task in tasks:
        curves = {name: best_so_far(own, BUDGET) for name, own in runs[task.name].items()}
        best = max(curve.max() for curve in curves.values()) if task.best is None else task.best
        regrets[task.name] = {name: best - curve for name, curve in curves.items()}
    plot(out / "functions.png", regrets, "Mean regret", log=True)
    final = {task: {name: curve[:, -1] for name, curve in own.items()} for task, own in regrets.items()}
    yield from (f"## Regret after {BUDGET} experiments", grid(final, 3))


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add, tasks = parser.add_argument, [*TABLES, *FUNCTIONS]
    add("data", type=Path, help="the folder of tables")
    add("--advice", type=Path, help="a folder of advice, with a JSON file for each table")
    add("--tasks", nargs="+", default=tasks, choices=tasks)
    add("--variants", nargs="*", default=VARIANTS, choices=VARIANTS)
    add("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    add("--seeds", type=int, default=100, help="Labtide's, on a table")
    add("--few", type=int, default=40, help="Labtide's seeds on a function")
    add("--first-seed", type=int, default=0, help="Labtide's; use others for tuning")
    add("--peer-seeds", type=int, default=20)
    add("--cached", action="store_true", help="run no peer, and report the runs that the cache has")
    add("--llm-model", help="also measure this LLM on the tables; its key goes in LABTIDE_LLM_API_KEY")
    add("--llm-url", default="https://api.openai.com/v1")
    add("--llm-seeds", type=int, default=10)
    add("--llm-budget", type=int, default=BUDGET, help="less, for a trial")
    add("--cache", type=Path, default=Path("build/peer-runs"))
    add("--out", type=Path, default=Path("build/benchmark"))
    return parser.parse_args()


def main():
    options = arguments()
    options.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    tasks = [Table.load(options.data, n) if n in TABLES else FUNCTIONS[n](options.data) for n in options.tasks]
    runs = {task.name: {} for task in tasks}
    jobs = [(task, *each) for task in tasks for each in contenders(task, options)]
    for task, name, run in track(jobs, "Running"):
        if found := run():
            runs[task.name][name] = found
    tables, functions = ([task for task in tasks if isinstance(task, Table) is kind] for kind in (True, False))
    parts = [*(on_tables(tables, runs, options.out) if tables else ())]
    parts += on_functions(functions, runs, options.out) if functions else ()
    (options.out / "results.md").write_text(text := "\n\n".join(parts) + "\n", encoding="utf-8")
    print(text, f"This and the plots are in {options.out}", sep="\n")


if __name__ == "__main__":
    main()
