"""Figures for the whole system, through `labtide run`: Ray, the journal, gRPC and simulated instruments."""

import argparse
import contextlib
import tempfile
from datetime import datetime
from functools import partial
from pathlib import Path

from benchmarks.llm_runs import through_the_command
from benchmarks.output import with_error
from labtide import Campaign
from tests.support.endpoints import ScriptedEndpoint
from tests.support.labs import EXAMPLES, Program

SIMULATOR = "labtide_instruments.simulators:FlowReactor"


def arylation(folder, data):
    example = Campaign.load(EXAMPLES / "direct_arylation.yaml")
    campaigns = [example.changed(name=f"seed-{seed}", seed=seed) for seed in range(20)]
    runs = through_the_command(folder, campaigns, "--replay", data / "direct_arylation.csv")
    best = [max(float(row["yield"]) for row in rows[:30]) for rows in runs]
    print(f"Arylation, 20 seeds, no advice: best yield after 30 experiments {with_error(best)}")


def busy_while_the_llm_hangs(folder):
    document = Campaign.load(EXAMPLES / "flow_reactor.yaml").document() | {
        "budget": 24,
        "advice": [],
        "llm": {"timeout": 10},
    }
    simulator = [SIMULATOR, "--home", folder, "--set", "duration=2"]
    with ScriptedEndpoint() as endpoint, Program(*simulator, program="labtide-instrument"):
        endpoint.script = endpoint.hang
        options = ["--llm-model", "hanging", "--llm-url", endpoint.url]
        (rows,) = through_the_command(folder, [Campaign.model_validate(document)], *options)
    print(f"One campaign, 2 s experiments, an endpoint that hangs: busy {busy(rows):.1%} after the first experiment")


def two_steps(folder):
    """A reactor of 0.5 s, and then an analysis of 2 s that gives the same answer."""
    document = Campaign.load(EXAMPLES / "flow_reactor.yaml").document()
    document |= {"instrument": None, "workflow": ["make", "measure"], "budget": 16}
    with contextlib.ExitStack() as stack:
        for kind, seconds in (("make", 0.5), ("measure", 2)):
            simulator = [SIMULATOR, "--home", folder, "--kind", kind, "--set", f"duration={seconds}"]
            stack.enter_context(Program(*simulator, program="labtide-instrument"))
        (rows,) = through_the_command(folder, [Campaign.model_validate(document)])
    print(f"Two steps, of 0.5 s and 2 s: the slower instrument is busy {busy(rows):.1%} after its first sample")


def busy(rows):
    """With experiments of 2 s."""
    first, *_, last = sorted(datetime.fromisoformat(row["finished"]) for row in rows)
    return 2 * (len(rows) - 1) / (last - first).total_seconds()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    options = parser.parse_args()
    for part in (partial(arylation, data=options.data), busy_while_the_llm_hangs, two_steps):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))


if __name__ == "__main__":
    main()
