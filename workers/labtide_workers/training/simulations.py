"""Simulated campaigns whose every result is known, so that the quality of advice can be checked."""

import json
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from labtide_campaign.axis import Array
from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput
from labtide_campaign.experiments import Experiment, Origin, State
from labtide_workers.advice import prompts
from labtide_workers.advice.replies import read_advice
from labtide_workers.planning.regions import grid_of
from labtide_workers.planning.sampler import Sampler

HELD_OUT = 1_000_000
"""Seeds from here up are for evaluation, and are never trained on."""
_NUMBERS = {
    "temperature": (20, 120, 5),
    "time": (5, 60, 5),
    "pH": (2, 12, 1),
    "pressure": (1, 20, 1),
    "flow": (10, 90, 10),
}
_CHOICES = {
    "solvent": ["water", "ethanol", "toluene", "acetone"],
    "metal": ["Pd", "Ni", "Cu", "Fe"],
    "base": ["KOH", "DBU", "TEA"],
}
_RESULTS = 5


@dataclass(frozen=True)
class Simulation:
    """Two numbers and a choice. The yield has one peak, at random, so only the results say where it is."""

    campaign: Campaign
    sampler: Sampler
    peak: Array
    results: list[Experiment]

    def measure(self, points: Array) -> Array:
        first, second, _ = self.campaign.space.axes.values()
        distance = (first.to_unit(points[:, 0]) - self.peak[0]) ** 2 + (
            second.to_unit(points[:, 1]) - self.peak[1]
        ) ** 2
        return np.asarray(100 * np.exp(-3 * distance) * self.peak[2:][points[:, 2].astype(int)]).round()

    @property
    def messages(self) -> list[dict[str, str]]:
        prompt = prompts.advice(prompts.Briefing(self.campaign, self.results, len(self.results)))
        assert prompt is not None
        return list(prompt.messages)

    def quality(self, reply: str) -> float | None:
        """The mean percentile, from 0 to 1, of the yields in the advised regions. Chance is 0.5. None if invalid."""
        try:
            advice = read_advice(reply, self.campaign).advice.values()
        except InvalidInput:
            return None
        assert self.sampler.listed is not None
        everything = np.sort(self.measure(self.sampler.listed))
        percentiles = []
        for grid in filter(None, (grid_of(region.where, self.sampler) for region in advice)):
            found = self.measure(grid.points)
            ranks = everything.searchsorted(found, "left") + everything.searchsorted(found, "right")
            percentiles.append(grid.weights @ ranks / (2 * len(everything)))
        return float(np.mean(percentiles)) if percentiles else None

    def rule_based_reply(self) -> str:
        """A box around the best result. It shows a model the format; no LLM wrote it."""
        best, where = self.results[0], {}
        for name, axis in self.campaign.space.axes.items():
            if isinstance(value := best.parameters[name], str):
                where[name] = {"choices": [value]}
            else:
                ends = axis.nearest(value + np.array([-0.15, 0.15]) * (axis.high - axis.low))
                where[name] = {"range": [axis.decode(end) for end in ends.tolist()]}  # type: ignore[misc]
        region = {"name": "near the best", "where": where, "confidence": 0.7, "reason": "It is best so far."}
        reasoning = f"The best result is at {', '.join(map(str, best.parameters.values()))}."
        return json.dumps({"reasoning": reasoning, "keywords": [], "regions": [region]})


@lru_cache(maxsize=4096)
def simulation(seed: int) -> Simulation:
    rng = np.random.default_rng(seed)
    numbers, choice = rng.choice(list(_NUMBERS), 2, replace=False).tolist(), str(rng.choice(list(_CHOICES)))
    parameters = {name: {"range": _NUMBERS[name][:2], "step": _NUMBERS[name][2]} for name in numbers}
    campaign = Campaign.model_validate(
        {"parameters": parameters | {choice: {"choices": _CHOICES[choice]}}, "objectives": {"yield": "maximize"}}
    )
    made = Simulation(campaign, Sampler(campaign.space), np.concatenate([rng.random(2), rng.uniform(0.3, 1, 4)]), [])
    points = made.sampler.sample(_RESULTS, rng)
    for found, point in sorted(zip(made.measure(points).tolist(), points, strict=True), key=lambda pair: -pair[0]):
        conditions, results = campaign.space.decode(point), {"yield": found}
        made.results.append(
            Experiment(id="", parameters=conditions, origin=Origin.OPENING, state=State.COMPLETED, results=results)
        )
    return made
