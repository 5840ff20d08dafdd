"""Transfer learning on the Buchwald-Hartwig table: each aryl halide is optimised with another's results as `related`.

The budget is 12, in batches of 3. The figure is the best yield as a share of the best that this halide can give.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from benchmarks.output import with_error
from benchmarks.runs import run_labtide
from benchmarks.tasks import Table, parameters_of, read_rows

HALIDE = "Aryl_halide_SMILES"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument(
        "--seeds", type=int, default=7, help="for each of the 15 halides; each seed draws another partner"
    )
    options = parser.parse_args()
    torch.set_num_threads(1)

    rows = read_rows(options.data / "buchwald_hartwig.csv")
    names = [name for name in rows[0] if name not in (HALIDE, "yield")]
    by_halide = {}
    for row in rows:
        by_halide.setdefault(row[HALIDE], []).append(row)
    rng, shares = np.random.default_rng(0), {"None": [], "Another halide": [], "The same, shuffled": []}
    for halide, own in by_halide.items():
        task = Table(halide, own, names, "yield")
        task.document |= {"parameters": parameters_of(rows, names), "budget": 12}
        partners = [
            by_halide[other] for other in rng.choice([other for other in by_halide if other != halide], options.seeds)
        ]
        shuffled = [
            [
                row | {"yield": value}
                for row, value in zip(partner, rng.permutation([r["yield"] for r in partner]).tolist(), strict=True)
            ]
            for partner in partners
        ]
        for found, tables in zip(shares.values(), ([None] * options.seeds, partners, shuffled), strict=True):
            results = run_labtide(task, [task.campaign(seed=seed, related=table) for seed, table in enumerate(tables)])
            found.extend(100 * np.maximum.accumulate(results, axis=1) / task.best)

    print("| Related campaign | After 3 | After 6 | After 12 |\n|---|---|---|---|")
    for name, found in shares.items():
        print(f"| {name} | {' | '.join(with_error(np.array(found)[:, n - 1]) + '%' for n in (3, 6, 12))} |")


if __name__ == "__main__":
    main()
