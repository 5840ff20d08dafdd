"""Runs a lab of real processes under random kills, freezes and cut connections, and judges it by the hardware's ledger.

It needs `redis-server` for --redis. The exit code is 1 if the lab got anything wrong.
"""

import argparse
import math
import sys
import time
from collections import Counter

from tests.support.chaos import PATIENCE, ChaosLab, batter, frozen, random_volleys
from tests.support.labs import until


def chaos(options):
    volleys, began = random_volleys(options.blows, options.redis, options.seed), time.monotonic()
    with ChaosLab(options.redis, 8, "forgets" if options.forget else "remembers") as lab:
        verdict = batter(lab, volleys, options.seed, math.ceil(options.experiments / len(volleys)), campaigns=20)
    blows = Counter(blow.__name__ for volley in volleys for blow in volley)
    print(f"{blows.total()} blows in {(time.monotonic() - began) / 60:.0f} min: {dict(sorted(blows.items()))}")
    print(f"{verdict.campaigns} campaigns; the hardware ran {verdict.dosed} experiments")
    print("The lab has", ", ".join(f"{count} {state}" for state, count in verdict.states.items()))
    print("Wrong:", ", ".join(f"{len(cases)} {kind}" for kind, cases in verdict.violations.items()) or "nothing")
    return bool(verdict.violations)


def failover():
    """From the blow until the standby has started more experiments than could have been planned before it."""

    def carried_on():
        before, began = lab.count("dosed"), time.monotonic()
        until(lambda: lab.count("dosed") > before + 20, PATIENCE)
        return f"{time.monotonic() - began:.1f} s"

    with ChaosLab(redis=True) as lab:
        for _ in range(3):
            lab.advance(20, 8)
            with frozen(lab.schedulers[lab.leader()].process.pid):
                print("Frozen:", carried_on())
            time.sleep(2)
            lab.advance(20, 8)
            lab.schedulers[number := lab.leader()].kill()
            print("Killed:", carried_on())
            lab.start_scheduler(number)
            lab.schedulers[number].said("Ready")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--redis", action="store_true", help="with a standby; otherwise SQLite")
    parser.add_argument("--experiments", type=int, default=5000, help="at least")
    parser.add_argument("--blows", type=int, default=100, help="at least")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--forget", action="store_true", help="wipe each controller's disk when it restarts")
    parser.add_argument("--failover", action="store_true", help="only time the standby's takeover")
    options = parser.parse_args()
    sys.exit(failover() if options.failover else chaos(options))


if __name__ == "__main__":
    main()
