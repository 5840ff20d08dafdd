"""Seconds to export a campaign's experiments, and to read that file again, in each format.

python -m benchmarks.tables [ROWS]
"""

import gc
import random
import statistics
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

from labtide_campaign.campaign import Campaign
from labtide_campaign.experiments import Experiment, Origin, State
from labtide_campaign.export import write_export
from labtide_campaign.sheets import result_rows


def main(rows: int = 10_000) -> None:
    solvents, rng = ["THF", "DMF", "toluene"], random.Random(0)
    parameters = {"solvent": {"choices": solvents}} | {name: {"range": [0, 1]} for name in "abcd"}
    campaign = Campaign.model_validate({"parameters": parameters, "objectives": {"yield": "maximize"}})
    experiments = [
        Experiment(
            id=f"B{number:05}",
            campaign=campaign.name,
            parameters={"solvent": rng.choice(solvents), **{name: rng.random() for name in "abcd"}},
            results={"yield": rng.random()},
            origin=Origin.MODEL,
            state=State.COMPLETED,
            instrument="reactor",
            proposed_at=1.7e9 + number,
            started_at=1.7e9 + number,
            finished_at=1.7e9 + number,
        )
        for number in range(rows)
    ]
    print("| Format | Write | Read |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for suffix in (".csv", ".xlsx", ".json"):
            path = Path(folder) / f"export{suffix}"
            tasks = partial(write_export, experiments, path), partial(result_rows, path, campaign.result_columns)
            write, read = (
                statistics.median(timeit.repeat(task, "gc.enable()", number=1, repeat=3, globals={"gc": gc}))
                for task in tasks
            )
            print(f"| `{suffix}` | {write:.2f} | {read:.2f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
