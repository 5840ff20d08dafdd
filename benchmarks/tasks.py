"""What the benchmarks optimise: the published tables, as campaigns that choose among their rows, and Hartmann-6."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from labtide import Campaign, Optimizer, ask_together
from labtide_instruments.simulators.functions import hartmann

# Each file's target, and its columns that are neither parameter nor target.
TABLES = {
    "direct_arylation": ("yield", ()),
    "suzuki": ("yield", ()),
    "buchwald_hartwig": ("yield", ()),
    "cpa_thiol_imine": ("ddG", ()),
    "crossed_barrel": ("toughness", ()),
    "hplc": ("peak_area", ()),
    "concrete": ("strength", ()),
    "cof_xe_kr": ("gcmc_selectivity", ("cof", "henry_selectivity")),
}


def read_rows(path):
    def typed(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    with path.open(encoding="utf-8") as file:
        return [{name: typed(cell) for name, cell in row.items()} for row in csv.DictReader(file)]


def parameters_of(rows, names, molecules=False):
    parameters = {}
    for name in names:
        values = sorted({row[name] for row in rows})
        if not isinstance(values[0], str):
            parameters[name] = {"range": [values[0], values[-1]]}
        else:
            parameters[name] = {"choices": {value: {"smiles": value} for value in values} if molecules else values}
    return parameters


@dataclass
class Task:
    name: str
    target: str
    document: dict
    answers: dict
    """The mean result of each distinct setting."""

    @classmethod
    def load(cls, data: Path, name, molecules=False):
        target, ignored = TABLES[name]
        rows = read_rows(data / f"{name}.csv")
        names = [column for column in rows[0] if column not in (target, *ignored)]
        repeats = {}
        for row in rows:
            repeats.setdefault(tuple(row[column] for column in names), []).append(row[target])
        document = {
            "parameters": parameters_of(rows, names, molecules),
            "objectives": {target: "maximize"},
            "candidates": dict(zip(names, map(list, zip(*repeats, strict=True)), strict=True)),
        }
        return cls(name, target, document, {setting: float(np.mean(found)) for setting, found in repeats.items()})

    def campaign(self, **keys):
        return Campaign.model_validate(self.document | keys)

    def advice(self, folder: Path):
        return json.loads((folder / f"{self.name}.json").read_text(encoding="utf-8"))["regions"]

    def wrong_advice(self, seed):
        """Five regions, at confidence 0.9, around rows from the worst tenth."""
        worst = sorted(self.answers, key=self.answers.get)[: len(self.answers) // 10]
        rows = np.random.default_rng(seed).choice(len(worst), 5, replace=False)
        return [
            {"where": dict(zip(self.document["parameters"], worst[row], strict=True)), "confidence": 0.9}
            for row in rows
        ]

    def answer(self, experiment):
        return {self.target: self.answers[tuple(experiment.parameters.values())]}


def measure_hartmann(parameters):
    return {"value": hartmann(np.array(list(parameters.values())))}


def hartmann_optimizers(count, results, device="cpu"):
    """Campaigns in mid-run. They chose their last 30 results themselves, and any before those are random."""
    document = {"parameters": {f"x{n}": {"range": [0, 1]} for n in range(1, 7)}, "objectives": {"value": "minimize"}}
    optimizers = [Optimizer(Campaign.model_validate(document | {"seed": seed}), device=device) for seed in range(count)]
    for seed, optimizer in enumerate(optimizers):
        for point in np.random.default_rng(seed).random((max(0, results - 30), 6)).tolist():
            parameters = dict(zip(document["parameters"], point, strict=True))
            optimizer.add(parameters, measure_hartmann(parameters))
    for _ in range(min(results, 30)):
        for optimizer, (experiment,) in zip(optimizers, ask_together(optimizers), strict=True):
            optimizer.tell(experiment, measure_hartmann(experiment.parameters))
    return optimizers
