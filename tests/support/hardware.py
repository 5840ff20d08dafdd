"""Simulated hardware that keeps its own ledger, by which a chaos run is judged. As a program, it is a controller."""

import asyncio
import json
import os
import random
import shutil
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

from labtide_instruments import Agent, Fault, Instrument


def records(ledger):
    return [json.loads(line) for line in Path(ledger).read_text().split("\n")[:-1]]


class Hardware(Instrument):
    """A measurement has noise of its own, so one that is lost can't be made up again."""

    kind = "bench"

    def __init__(self, name, slots, ledger):
        self.name, self.slots, self._ledger = name, slots, ledger
        self._file = os.open(ledger, os.O_WRONLY | os.O_APPEND)
        self._note("powered")

    def _note(self, what, **fields):
        os.write(self._file, json.dumps({"what": what, "by": self.name, "at": time.time(), **fields}).encode() + b"\n")

    async def run(self, experiment):
        if random.random() < 0.005:
            raise Fault("no vial", retry=True)
        self._note("dosed", id=experiment.id, campaign=experiment.campaign, slots=self.slots)
        await asyncio.sleep(random.uniform(0.02, 0.4))
        value = random.gauss(-sum((x - 0.4) ** 2 for x in experiment.parameters.values()), 0.01)
        self._note("measured", id=experiment.id, value=value)
        return {"result": value}

    def recover(self, experiments):
        """A sample that was dosed and not measured is spoilt, and stays unknown."""
        found = [r for r in records(self._ledger) if r["what"] == "measured" and r["id"] == experiments[0].id]
        return [{"result": found[0]["value"]}] if found else None


def violations(ledger, experiments, campaigns):
    """What the lab got wrong, by the hardware's account. `campaigns` are views."""
    found, doses, spent = defaultdict(list), Counter(), Counter()
    stored = {e.id: e.results.get("result") for e in experiments if e.state == "completed"}
    occupied = defaultdict(set)
    for record in ledger:
        if record["what"] == "powered":
            occupied[record["by"]].clear()
        elif record["what"] == "dosed":
            doses[record["id"]] += 1
            spent[record["campaign"]] += 1
            occupied[record["by"]].add(record["id"])
            found["slots exceeded"] += [record["id"]] * (len(occupied[record["by"]]) > record["slots"])
        else:
            occupied[record["by"]].discard(record["id"])
            found["measurements lost"] += [record["id"]] * (stored.pop(record["id"], None) != record["value"])
    found["results never measured"] = list(stored)
    found["run twice"] = [id for id, count in doses.items() if count > 1]
    found["run without a record"] = list(doses.keys() - {e.id for e in experiments})
    found["budgets exceeded"] = [c.name for c in campaigns if max(spent[c.name], c.spent) > c.budget]
    found["unfinished"] = [c.name for c in campaigns if c.status != "finished" or c.spent < c.budget]
    return {kind: cases for kind, cases in found.items() if cases}


if __name__ == "__main__":
    name, slots, ledger, home, credentials, disk = sys.argv[1:]
    if disk == "forgets":
        shutil.rmtree(home, ignore_errors=True)
    asyncio.run(Agent(Hardware(name, int(slots), ledger), home=home, credentials=credentials).serve())
