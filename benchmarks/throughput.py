"""A lab of 1,000 campaigns on 100 instruments, as real processes with durable commits.

Campaigns are Hartmann-6. Each starts from 22 random results, and is measured once it has about 25, until it has 35.
"""

import argparse
import asyncio
import contextlib
import json
import multiprocessing
import os
import random
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from benchmarks.histories import write_history
from labtide import Campaign, Client, Unavailable
from labtide_campaign.experiments import Origin
from labtide_campaign.home import Home
from labtide_instruments import Agent
from labtide_instruments.simulators import Synthetic
from labtide_instruments.simulators.functions import hartmann
from tests.support.endpoints import ScriptedEndpoint
from tests.support.labs import Program, fetch, free_port, scrape, until

CAMPAIGNS, INSTRUMENTS, EARLIER = 1000, 100, 22
SPELL = 2.0
"""Seconds between an open page's requests."""
NAMES = [f"x{n}" for n in range(1, 7)]
SPAWN = multiprocessing.get_context("spawn")


def campaign(seed, results=EARLIER, **keys):
    points = np.random.default_rng(seed).random((results, 6))
    earlier = dict(zip(NAMES, points.T.tolist(), strict=True)) | {"value": list(map(hartmann, points))}
    document = {"parameters": {name: {"range": [0, 1]} for name in NAMES}, "objectives": {"value": "minimize"}}
    document |= {"name": f"c{seed}", "seed": seed, "instrument": "synthetic", "budget": 100, "earlier": earlier}
    return Campaign.model_validate(document | keys)


class Timed(Synthetic):
    """Logs each run by its own clock. Durations are spread evenly over ±50%, so that instruments drift apart."""

    def __init__(self, name, mean, log):
        super().__init__()
        self.name, self._mean, self._log = name, mean, log

    async def run(self, experiment):
        began, results = time.time(), self.measure(experiment)
        await asyncio.sleep(self._mean * random.uniform(0.5, 1.5))
        if experiment.settings.get("second"):
            results["second"] = sum((x - 0.5) ** 2 for x in experiment.parameters.values())
        print(json.dumps([self.name, experiment.id, began, time.time()]), file=self._log)
        return results


def controllers(home, numbers, seconds):
    async def serve(log):
        await asyncio.gather(*(Agent(Timed(f"s{n}", seconds, log), home=home).serve() for n in numbers))

    with (home / f"{numbers[0]}.runs").open("a", buffering=1) as log:
        asyncio.run(serve(log))


class Lab(contextlib.ExitStack):
    def __init__(self, options, *arguments, history=0):
        super().__init__()
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory(dir=options.folder)))
        if history:
            write_history(Home(self.home), options.store, history)
        self._arguments = ["serve", "--home", self.home, "--port", 0, "--http-port", 0, *arguments]
        self._arguments += ["--store", options.store] * bool(options.store)
        self._arguments += ["--planners", options.planners] * bool(options.planners)
        self.start().said("Ready.")
        self.client = self.enter_context(Client(home=self.home))
        self.controllers, self.names = [], []

    def start(self):
        self.scheduler = self.enter_context(Program(*self._arguments))
        return self.scheduler

    def submit(self, campaigns):
        self.names += [self.client.submit(each).name for each in campaigns]

    def connect(self, seconds, count=INSTRUMENTS):
        """In four processes, since each controller's sync to its own disk blocks the others of its process."""
        for part in range(4):
            process = SPAWN.Process(target=controllers, args=(self.home, range(part, count, 4), seconds))
            process.start()
            self.callback(process.kill)
            self.controllers.append(psutil.Process(process.pid))

    def runs(self):
        lines = (line for file in self.home.glob("*.runs") for line in file.read_text().split("\n")[:-1])
        return sorted(map(json.loads, lines), key=lambda run: run[2])

    def after(self, runs):
        """Waits until that many have been done. Returns the time, and each part's CPU seconds so far."""
        while sum(file.read_bytes().count(b"\n") for file in self.home.glob("*.runs")) < runs:
            time.sleep(0.5)
        scheduler, *ray = self.scheduler.family()
        parts = {"scheduler": [scheduler], "Ray and planners": ray, "simulators": self.controllers}
        return time.time(), {name: sum(sum(p.cpu_times()[:2]) for p in part) for name, part in parts.items()}

    def gaps(self, since):
        """For each run: the seconds that its instrument had been idle, its own seconds, and when the idling began."""
        last, found = {}, []
        for instrument, _, began, ended in self.runs():
            if last.get(instrument, 0) > since:
                found.append((began - last[instrument], ended - began, last[instrument]))
            last[instrument] = ended
        return np.array(found).T


def _optuna_seconds(seed, barrier, found):
    import optuna
    import torch

    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {name: optuna.distributions.FloatDistribution(0, 1) for name in NAMES}
    seconds = []
    barrier.wait()
    for study_seed in range(10 * seed, 10 * seed + 10):
        study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=study_seed))
        for point in np.random.default_rng(study_seed).random((EARLIER, 6)):
            parameters = dict(zip(NAMES, point.tolist(), strict=True))
            study.add_trial(optuna.trial.create_trial(params=parameters, distributions=space, value=hartmann(point)))
        for results in range(EARLIER, 35):
            began = time.perf_counter()
            trial = study.ask(space)
            seconds += [time.perf_counter() - began] * (results >= 25)
            study.tell(trial, hartmann(np.array([trial.params[name] for name in NAMES])))
    found.put(statistics.mean(seconds))


def optuna():
    """Optuna's GPSampler on the same histories: warm `ask` calls alone, in one process for each core."""
    before = dict(os.environ)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # or their threads fight, and it is far slower
    cores = len(psutil.Process().cpu_affinity())
    barrier, found = SPAWN.Barrier(cores), SPAWN.Queue()
    for core in range(cores):
        SPAWN.Process(target=_optuna_seconds, args=(core, barrier, found)).start()
    rate = sum(1 / found.get() for _ in range(cores))
    os.environ.clear()
    os.environ.update(before)
    return rate


def full(options):
    """Experiments that take no time, with Optuna timed before and after. The scheduler is then killed and restarted."""
    theirs = [optuna()]
    with Lab(options, history=options.history) as lab:
        lab.submit(map(campaign, range(CAMPAIGNS)))
        lab.connect(0)
        (began, before), (ended, after) = lab.after(3 * CAMPAIGNS), lab.after(options.rounds * CAMPAIGNS)
        memory = psutil.Process(lab.scheduler.process.pid).memory_info().rss
        lab.scheduler.kill()
        killed = time.time()
        lab.start()
        until(lambda: _answers(lab), 120)
        answering = time.time()
        lab.scheduler.said("Ready.")
        planning = time.time()
        experiments = [e for name in lab.names for e in lab.client.experiments(name) if e.state == "completed"]
    count = sum(e.origin is Origin.MODEL and began <= e.finished_at < ended for e in experiments)
    costs = ", ".join(f"{name} {1000 * (after[name] - before[name]) / count:.2f}" for name in after)
    print(f"With {options.history:,} older experiments: {count / (ended - began):.0f} model-chosen ones a second")
    theirs.append(optuna())
    ratio = count / (ended - began) / np.mean(theirs)
    print(f"Optuna: {theirs[0]:.0f} and {theirs[1]:.0f} decisions a second, so {ratio:.1f}×")
    print(f"CPU milliseconds for each: {costs}. The scheduler has {memory / 2**20:.0f} MiB")
    print(f"Restarted, it answers after {answering - killed:.1f} s, and plans after {planning - killed:.1f} s")


def _answers(lab):
    with contextlib.suppress(Unavailable):
        return lab.client.status(lab.names[0])


def half(options):
    """Experiments that take as long as gives --rate, such as half of what `full` reached."""
    paths = ["", "?campaigns=2", "?instruments=2", "campaign?name=c1", "metrics"] * options.look
    stop = threading.Event()
    with Lab(options) as lab, ThreadPoolExecutor(5) as pool:
        lab.submit(map(campaign, range(CAMPAIGNS)))
        lab.connect(INSTRUMENTS / options.rate)
        readers = [pool.submit(_read, lab.client.page(), path, stop) for path in paths]
        (began, _), (ended, _) = lab.after(3 * CAMPAIGNS), lab.after(options.rounds * CAMPAIGNS)
        stop.set()
        idle, _, since = lab.gaps(began)
    print(f"At {len(idle) / (ended - began):.0f} a second, from a result to the next run")
    spells = {"Unwatched": idle[~_watched(since)], "Watched": idle[_watched(since)]} if paths else {"All": idle}
    for name, seconds in spells.items():
        median, p90, p99 = 1000 * np.quantile(seconds, [0.5, 0.9, 0.99])
        print(f"{name}: median {median:.1f} ms, p90 {p90:.1f} ms, p99 {p99:.0f} ms, of {len(seconds):,}")
    for path, reader in zip(paths, readers, strict=True):
        seconds = [seconds for at, seconds in reader.result() if at > began]
        print(f"/{path}: median {1000 * np.median(seconds):.0f} ms, longest {1000 * max(seconds):.0f} ms")


def _watched(at):
    """Readers come and go in spells, so that the machine's drift falls on both sides alike."""
    return at % (2 * SPELL) < SPELL


def _read(link, path, stop):
    """As an open page does, once in each spell. Returns when each answer came, and the seconds that it took."""
    (url, _, key), seconds = link.partition("#key="), []
    while not stop.wait(-time.time() % (2 * SPELL) + random.uniform(0, SPELL - 0.3)):
        began = time.perf_counter()
        fetch(url + path, key).read()
        seconds.append((time.time(), time.perf_counter() - began))
    return seconds


def busy(options):
    """Experiments of 10 s, with a scripted endpoint that never answers, and then with a closed port."""
    with ScriptedEndpoint() as endpoint:
        endpoint.script = endpoint.hang
        for name, url in (("hangs", endpoint.url), ("is dead", f"http://127.0.0.1:{free_port()}/v1")):
            with Lab(options, "--llm-model", "scripted", "--llm-url", url) as lab:
                lab.submit(map(campaign, range(CAMPAIGNS)))
                lab.connect(10)
                lab.after(options.rounds * INSTRUMENTS)
                idle, working, _ = lab.gaps(0)
            print(f"The endpoint {name}: busy {working.sum() / (working + idle).sum():.2%} over {len(idle)} runs")


def neighbour(options):
    """Ten small campaigns on 0.5 s experiments; then the same beside one of 1,000 results and two objectives."""
    large = campaign(10, 1000).document()
    large["earlier"]["second"] = sum((np.array(large["earlier"][name]) - 0.5) ** 2 for name in NAMES).tolist()
    large["objectives"]["second"] = "minimize"
    large["instrument"] = {"kind": "synthetic", "name": "s10", "settings": {"second": True}}
    for beside in ([], [Campaign.model_validate(large)]):
        with Lab(options, "--lease", 2) as lab:
            lab.submit([*(campaign(n, instrument={"kind": "synthetic", "name": f"s{n}"}) for n in range(10)), *beside])
            lab.connect(0.5, 11)
            (began, _), (ended, _) = lab.after(30), lab.after(530)
            runs = [instrument for instrument, _, at, _ in lab.runs() if began <= at < ended]
            unknown = scrape(lab.scheduler.said("Metrics:"), lab.home).get(("labtide_experiments_total", "unknown"), 0)
        pace = (len(runs) - runs.count("s10")) / (ended - began)
        print(f"Small ones: {pace:.1f} runs a second. Large one: {runs.count('s10')}. Lapsed leases: {unknown:g}")


def main():
    parts = {part.__name__: part for part in (full, half, busy, neighbour)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts, help="\n".join(f"{n}: {part.__doc__}" for n, part in parts.items()))
    parser.add_argument("--history", type=int, default=0, help="experiments of finished campaigns to store first")
    parser.add_argument("--rate", type=float, default=100, help="experiments a second, for `half`")
    parser.add_argument("--rounds", type=int, default=13, help="experiments for each campaign; in `busy`, instrument")
    parser.add_argument("--look", action="store_true", help="in `half`: pages are read, in spells")
    parser.add_argument("--planners", type=int)
    parser.add_argument("--store", help="an empty Redis database")
    parser.add_argument("--folder", help="on the disk to measure")
    options = parser.parse_args()
    parts[options.part](options)


if __name__ == "__main__":
    main()
