"""A lab of real processes, and the blows that it must survive. A seed fixes the blows, though not their timing."""

import contextlib
import dataclasses
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil

from labtide import Client, Refused, Unavailable
from tests.support.campaigns import scheduled
from tests.support.hardware import records, violations
from tests.support.labs import EXAMPLES, Program, free_port, labtide, until
from tests.support.servers import Cable, RedisServer

PATIENCE = 180
"""Seconds without progress after which the lab counts as stuck."""


class ChaosLab(contextlib.ExitStack):
    """On Redis there are two schedulers. The harness restarts what it kills, as a service manager would."""

    def __init__(self, redis=False, instruments=4, disk="remembers"):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="")))  # Ray's sockets need it short
        self.home, self.ledger, self.disk = self.folder / "home", self.folder / "ledger", disk
        self.ledger.touch()
        self.redis = self.enter_context(RedisServer(self.folder)) if redis else None
        self._store = ["--store", self.redis.url] if redis else []
        self._ports = [free_port() for _ in range(1 + redis)]
        self.redis_cables = [self.enter_context(Cable(self.redis.port)) for _ in self._ports if redis]
        self.cables = [[self.enter_context(Cable(port)) for port in self._ports] for _ in range(instruments)]
        for number, cables in enumerate(self.cables):
            addresses = [part for cable in cables for part in ("--address", cable.address)]
            where = ["--home", self.home, *self._store, "--out", self.folder / f"{number}.json"]
            labtide("credentials", f"bench-{number}", "--role", "instrument", *where, *addresses)
        self.schedulers, self.agents = {}, {}
        for number in range(len(self._ports)):
            self.start_scheduler(number)
        for number in range(instruments):
            self.start_agent(number)
        self.client = self.enter_context(Client([f"127.0.0.1:{p}" for p in self._ports], home=self.home, timeout=3))
        self._submitted, self._unknown_since = 0, {}
        until(lambda: all("Ready" in scheduler.output for scheduler in self.schedulers.values()), PATIENCE)

    def start_scheduler(self, number):
        store = ["--store", f"redis://{self.redis_cables[number].address}/0"] if self.redis else []
        options = ["--home", self.home, "--port", self._ports[number], "--http-port", 0, "--lease", 2, *store]
        self.schedulers[number] = self.enter_context(Program("serve", *options, env={"RAY_TMPDIR": str(self.folder)}))

    def start_agent(self, number):
        own = [self.folder / f"agent-{number}", self.folder / f"{number}.json", self.disk]
        arguments = ["-m", "tests.support.hardware", f"bench-{number}", 1 + number % 2, self.ledger, *own]
        self.agents[number] = self.enter_context(Program(*arguments, program="python", cwd=EXAMPLES.parent))

    def leader(self):
        def listening():
            found = (n for n, s in self.schedulers.items() if self._ports[n] in _ports_of(s.process.pid))
            return [*found]

        return until(listening, PATIENCE)[-1]

    def count(self, what="measured"):
        return self.ledger.read_text().count(f'"{what}"')

    def tend(self, campaigns):
        """What people do: keep this many campaigns going, give up on lost samples, and release held instruments."""
        with contextlib.suppress(Unavailable, Refused):
            view = self.client.status()
            for _ in range(campaigns - sum(not campaign.ended for campaign in view.campaigns)):
                n = self._submitted
                self.client.submit(scheduled(f"c{n}", budget=8 + n % 20, seed=n, max_running=1 + n % 3))
                self._submitted += 1
            self._unknown_since = {e.id: self._unknown_since.get(e.id, time.monotonic()) for e in view.unknown}
            for id, since in self._unknown_since.items():
                if time.monotonic() - since > 2:  # too soon on purpose: a late result must still win
                    self.client.settle(id, "cancelled")
            for instrument in view.instruments:
                if instrument.state == "held":
                    self.client.release(instrument.name)
            return view
        return None

    def check_alive(self):
        for program in (*self.schedulers.values(), *self.agents.values()):
            assert program.process.poll() is None, f"it ended by itself: {program.process.args}"

    def advance(self, measurements, campaigns):
        for goal in range(self.count(), self.count() + measurements, 10):
            until(lambda: self.tend(campaigns) and self.count() >= goal + 10, PATIENCE, every=0.3)  # noqa: B023
            self.check_alive()

    def verdict(self):
        """Lets the campaigns end, and every controller deliver what it has."""

        def judged():
            with contextlib.suppress(Unavailable):
                if view := self.tend(0):
                    experiments = [e for c in view.campaigns for e in self.client.experiments(c.name)]
                    return violations(records(self.ledger), experiments, view.campaigns), view, experiments
            return None

        until(lambda: (view := self.tend(0)) and all(c.ended for c in view.campaigns), PATIENCE, every=0.3)
        deadline = time.monotonic() + (30 if self.disk == "remembers" else 0)
        while (found := until(judged, PATIENCE))[0] and time.monotonic() < deadline:
            time.sleep(1)
        return Verdict(found[0], len(found[1].campaigns), self.count("dosed"), Counter(e.state for e in found[2]))


@dataclasses.dataclass
class Verdict:
    violations: dict
    campaigns: int
    dosed: int
    states: Counter


def _ports_of(pid):
    with contextlib.suppress(psutil.Error):
        return [c.laddr.port for c in psutil.Process(pid).net_connections() if c.status == "LISTEN"]
    return []


@contextlib.contextmanager
def frozen(pid):
    (process := psutil.Process(pid)).suspend()
    try:
        yield
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


def _of_ray(lab, name):
    def named():
        with contextlib.suppress(psutil.Error):
            scheduler = lab.schedulers[lab.leader()]
            ready = scheduler.output.rfind("Planners:") > scheduler.output.rfind("Ray dashboard:")
            return ready and [p for p in scheduler.family() if p.name().startswith(name) and p.status() != "zombie"]

    return until(named, PATIENCE, every=0.2)[0]


def kill_scheduler(lab, rng):
    lab.schedulers[number := lab.leader()].kill()
    lab.start_scheduler(number)


def freeze_scheduler(lab, rng):
    """On Redis, until the standby is in charge."""
    with frozen(lab.schedulers[number := lab.leader()].process.pid):
        time.sleep(rng.uniform(0.5, 3))
        if lab.redis:
            until(lambda: lab._ports[1 - number] in _ports_of(lab.schedulers[1 - number].process.pid), PATIENCE)


def kill_planner(lab, rng):
    _of_ray(lab, "ray::Planner").kill()


def freeze_planner(lab, rng):
    with frozen(_of_ray(lab, "ray::Planner").pid):
        time.sleep(rng.uniform(0.5, 4))


def kill_ray(lab, rng):
    _of_ray(lab, rng.choice(["raylet", "gcs_server"])).kill()


def kill_redis(lab, rng):
    lab.redis.kill()
    time.sleep(rng.uniform(0, 3))
    lab.redis.start()


def freeze_redis(lab, rng):
    with frozen(lab.redis.process.pid):
        time.sleep(rng.choice([1, 1, 12]))


def cut_redis(lab, rng):
    _cut([lab.redis_cables[lab.leader()]], rng.choice([0, 1, 8]), reset=rng.random() < 0.7)


def kill_agent(lab, rng):
    lab.agents[number := rng.randrange(len(lab.agents))].kill()
    time.sleep(rng.uniform(0, 3))
    lab.start_agent(number)


def freeze_agent(lab, rng):
    with frozen(rng.choice(lab.agents).process.pid):
        time.sleep(rng.uniform(0.5, 5))


def cut_agents(lab, rng):
    cables = [cable for pair in rng.sample(lab.cables, len(lab.cables) // 2) for cable in pair]
    _cut(cables, rng.choice([0, 1, 4]), reset=rng.random() < 0.7)


def strand_agent(lab, rng):
    """It is killed while it has a result that it can't deliver."""
    number = rng.randrange(len(lab.agents))

    def caught():
        with contextlib.ExitStack() as cut:
            for cable in lab.cables[number]:
                cut.enter_context(cable.silent())
            since = time.time()
            time.sleep(0.5)
            late = (r for r in records(lab.ledger) if r["at"] > since and r["what"] == "measured")
            if found := any(record["by"] == f"bench-{number}" for record in late):
                lab.agents[number].kill()
                for cable in lab.cables[number]:
                    cable.reset()
        return found

    until(caught, PATIENCE, every=1)
    lab.start_agent(number)


def _cut(cables, seconds, reset):
    with contextlib.ExitStack() as cut:
        for cable in cables:
            cut.enter_context(cable.silent())
        time.sleep(seconds)
        for cable in cables if reset or not seconds else ():
            cable.reset()


ON_SCHEDULER = [kill_scheduler, freeze_scheduler, kill_planner, freeze_planner, kill_ray]
ON_REDIS = [kill_redis, freeze_redis, cut_redis]
ON_AGENTS = [kill_agent, freeze_agent, strand_agent]
ON_NETWORK = [cut_agents]


def batter(lab, volleys, seed, measurements, campaigns=8):
    """The blows of a volley fall together. After each, the lab must make this many measurements by itself."""
    rng = random.Random(seed)

    def strike(blow, rng):
        time.sleep(rng.uniform(0, 0.5))
        blow(lab, rng)

    for volley in [[], *volleys]:
        with ThreadPoolExecutor() as pool:
            blows = [pool.submit(strike, blow, random.Random(rng.random())) for blow in volley]
            while wait(blows, timeout=0.3).not_done:
                lab.tend(campaigns)
        for blow in blows:
            blow.result()
        lab.advance(measurements, campaigns)
    return lab.verdict()


def random_volleys(blows, redis, seed):
    """At most one blow of a volley falls on each part of the lab."""
    rng, volleys = random.Random(seed), []
    parts = [ON_SCHEDULER, ON_AGENTS, ON_NETWORK, *[ON_REDIS] * redis]
    while sum(map(len, volleys)) < blows:
        volleys.append([rng.choice(part) for part in rng.sample(parts, rng.randint(1, 3))])
    return volleys
