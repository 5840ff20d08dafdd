"""Figures for the whole system, through `labtide run`: Ray, the journal, gRPC and simulated instruments."""

import argparse
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from benchmarks.llm_runs import through_the_command
from benchmarks.output import with_error
from labtide import Campaign
from tests.support.endpoints import ScriptedEndpoint

BIN, EXAMPLES = Path(sys.executable).parent, Path(__file__).parents[1] / "examples"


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
    simulator = ["labtide_instruments.simulators:FlowReactor", "--home", folder, "--set", "duration=2"]
    with (
        ScriptedEndpoint() as endpoint,
        subprocess.Popen([BIN / "labtide-instrument", *simulator], stderr=subprocess.DEVNULL) as agent,
    ):
        endpoint.script = endpoint.hang
        try:
            (rows,) = through_the_command(
                folder, [Campaign.model_validate(document)], "--llm-model", "hanging", "--llm-url", endpoint.url
            )
        finally:
            agent.terminate()
    span = datetime.fromisoformat(rows[-1]["finished"]) - datetime.fromisoformat(rows[0]["finished"])
    busy = 2 * (len(rows) - 1) / span.total_seconds()
    print(
        f"One campaign, 2 s experiments, an endpoint that hangs: instrument busy {busy:.1%} after the first experiment"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        arylation(Path(first), options.data)
        busy_while_the_llm_hangs(Path(second))


if __name__ == "__main__":
    main()
