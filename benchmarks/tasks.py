"""What the benchmarks optimise. The published tables become campaigns that choose among their rows."""

import csv
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from labtide import Campaign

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
DESCRIPTIONS = {
    "direct_arylation": "The yield of a palladium-catalysed C-H arylation of an imidazole.",
    "suzuki": "The yield of a Suzuki-Miyaura coupling of a quinoline with an indazole, in flow.",
    "buchwald_hartwig": "The yield of a Buchwald-Hartwig amination with 4-methylaniline, with an isoxazole added.",
    "cpa_thiol_imine": "The enantioselectivity of a thiol's addition to an N-acyl imine, by a chiral phosphoric acid.",
    "crossed_barrel": "The toughness of a printed structure of twisted hollow columns: their number, twist and size.",
    "hplc": "The peak area that an automated HPLC gives, by the settings of its sampling.",
    "concrete": "The compressive strength of concrete, by its mix in kg/m³ and its age in days.",
    "cof_xe_kr": "The simulated selectivity for xenon over krypton of covalent organic frameworks.",
}
"""All that an LLM is told, besides the parameters."""


@dataclass
class Task:
    name: str
    document: dict
    """A campaign file."""
    measure: Callable[[dict], dict]
    best: float | None = None
    """The highest that the first objective can be, if that is known."""

    @property
    def parameters(self):
        return self.document["parameters"]

    @property
    def target(self):
        return next(iter(self.document["objectives"]))

    def campaign(self, **keys):
        return Campaign.model_validate(self.document | keys)


class Table(Task):
    """Its rows are the candidates, with repeats averaged."""

    def __init__(self, name, rows, names, target):
        repeats = {}
        for row in rows:
            repeats.setdefault(tuple(row[column] for column in names), []).append(row[target])
        self.answers = {setting: float(np.mean(found)) for setting, found in repeats.items()}
        self.top = float(np.percentile(list(self.answers.values()), 99))
        document = {
            "parameters": parameters_of(rows, names),
            "objectives": {target: "maximize"},
            "candidates": dict(zip(names, map(list, zip(*repeats, strict=True)), strict=True)),
        }
        super().__init__(name, document, self._look_up, max(self.answers.values()))

    @classmethod
    def load(cls, data: Path, name):
        target, ignored = TABLES[name]
        rows = read_rows(data / f"{name}.csv")
        return cls(name, rows, [column for column in rows[0] if column not in (target, *ignored)], target)

    @property
    def description(self):
        return DESCRIPTIONS[self.name]

    @cached_property
    def rows(self):
        return [dict(zip(self.parameters, setting, strict=True)) for setting in self.answers]

    @cached_property
    def levels(self):
        return {name: sorted(set(column)) for name, column in self.document["candidates"].items()}

    @property
    def is_grid(self):
        return len(self.answers) > 0.99 * np.prod([float(len(values)) for values in self.levels.values()])

    def advice(self, folder: Path):
        return json.loads((folder / f"{self.name}.json").read_text(encoding="utf-8"))["regions"]

    def wrong_advice(self, seed):
        """Five regions, at confidence 0.9, around rows from the worst tenth."""
        return self._around(np.argsort(list(self.answers.values()), kind="stable")[: len(self.rows) // 10], seed)

    def random_advice(self, seed):
        """The same, around any rows."""
        return self._around(np.arange(len(self.rows)), seed)

    def _around(self, rows, seed):
        chosen = np.random.default_rng(seed).choice(rows, 5, replace=False)
        return [{"where": self.rows[row], "confidence": 0.9} for row in chosen]

    def _look_up(self, parameters):
        return {self.target: self.answers[tuple(parameters[name] for name in self.parameters)]}


def read_rows(path):
    def typed(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    with path.open(encoding="utf-8") as file:
        return [{name: typed(cell) for name, cell in row.items()} for row in csv.DictReader(file)]


def parameters_of(rows, names):
    """Every text column of the tables holds SMILES."""
    parameters = {}
    for name in names:
        values = sorted({row[name] for row in rows})
        if isinstance(values[0], str):
            parameters[name] = {"choices": {value: {"smiles": value} for value in values}}
        else:
            parameters[name] = {"range": [values[0], values[-1]]}
    return parameters


def lnp3(data):
    """A full grid, with three objectives and their bounds."""
    rows = read_rows(data / "lnp3.csv")
    goals = {"drug_loading": "maximize", "encap_efficiency": "maximize", "particle_diameter": "minimize"}
    values = {name: sorted({row[name] for row in rows}) for name in rows[0]}
    names = [name for name in values if name not in goals]
    answers = {tuple(row[name] for name in names): {goal: row[goal] for goal in goals} for row in rows}
    document = {
        "parameters": {name: {"choices" if name == "solid_lipid" else "levels": values[name]} for name in names},
        "objectives": {n: {"goal": goal, "bounds": [values[n][0], values[n][-1]]} for n, goal in goals.items()},
    }
    return Task("lnp3", document, lambda parameters: answers[tuple(parameters[name] for name in names)])


def scaled(task, results):
    """Each objective from 0 at its worse bound to 1 at its better: (results, objectives)."""
    columns = []
    for name, objective in task.document["objectives"].items():
        low, high = objective["bounds"]
        position = (np.array([row[name] for row in results]) - low) / (high - low)
        columns.append(position if objective["goal"] == "maximize" else 1 - position)
    return np.array(columns).T.clip(0, 1)
