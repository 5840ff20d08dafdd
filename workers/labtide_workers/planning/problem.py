"""One campaign's modelling problem, as arrays, and the shape by which it is batched."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from labtide_campaign.axis import Array
from labtide_campaign.goals import Goals
from labtide_workers.planning.outputs import Output, limit_outputs, objective_outputs, standardised_scores
from labtide_workers.planning.picker import Picker
from labtide_workers.planning.sampler import sobol

MARGIN = 0.8
"""In a space of choices alone, a gain counts from this many standard deviations of the results above the best."""
SLIGHT = 0.03
"""On a small front, a gain counts from this many. Or its members' near twins would crowd out the search for better.

On a large one, it would hide the gaps that are left to fill.
"""
_HORIZON = 30
"""The margins fade over this many last experiments of the budget, since what they find can't be followed up."""
MANY = 16
"""A decision for more experiments than this, as for a plate, picks them in rounds."""
_MOST_TILED = {2: 16, 3: 16, 4: 16, 5: 8, 6: 8}
"""The largest front that boxes tile, by its objectives. For n points in K objectives, that takes about n^(K/2)."""
_RAYS = 32
"""Under each draw."""


def _class(size: int) -> int:
    """Sizes up to 32, 48, 72, 108, …: few enough that mixed campaigns share batches, with little padding."""
    return math.ceil(math.log(max(size, 32) / 32, 1.5) - 1e-9)


class Problem:
    def __init__(
        self, picker: Picker, points: Array, outputs: Sequence[Output], objectives: int, front: bool = False
    ) -> None:
        self.picker, self.points, self.outputs = picker, points, outputs
        self.own = len(picker.request.evidence.points)
        """The rows after these are the related campaign's."""
        self.matched = tuple(output.matched for output in outputs[:objectives])
        self.front = front
        """Whether it is a search for a Pareto front."""
        self.cautious = bool(picker.request.evidence.infeasible.any())

    @classmethod
    def of(cls, picker: Picker) -> Self:
        evidence, goals = picker.request.evidence, picker.request.campaign.goals
        points, values = with_related(picker)
        objectives = objective_outputs(goals, values, len(evidence.points))
        outputs = [*objectives, *limit_outputs(goals, values, evidence)]
        return cls(picker, points, outputs, len(objectives), front=len(objectives) > 1)

    @property
    def shape(self) -> tuple[object, ...]:
        """Problems of one shape are solved together."""
        picker = self.picker
        grid = sum(len(grid.points) for _, grid in picker.regions)
        return (
            _class(len(self.points)),
            _class(picker.domain.features.width),
            len(self.outputs),
            self.matched,
            self.cautious,
            self.in_rounds,
            self.by_rays,
            grid.bit_length(),
            (len(picker.request.pending) + picker.request.count - 1).bit_length(),
        )

    @property
    def in_rounds(self) -> bool:
        return self.picker.request.count > MANY

    @property
    def by_rays(self) -> bool:
        """Whether rays sample what would improve the front, because running and new experiments may make it large."""
        request = self.picker.request
        members = len(self._leaders[0]) + len(request.pending) + request.count
        return self.front and members > _MOST_TILED[len(self.matched)]

    @property
    def samples(self) -> int:
        """How often running experiments' outcomes are drawn. On a front, each draw needs its own boxes or rays."""
        if not self.front:
            return 32
        if self.in_rounds:
            return 4
        return 8 if self.by_rays or len(self.matched) >= 4 else 16

    @cached_property
    def incumbents(self) -> tuple[Array, Array, Array]:
        """The level that counts as no gain, (K,); the front, (leaders, K); and a few good points to search around."""
        front, good = self._leaders
        if not self.front and len(front):
            return front[0] + self._margin(), front[:0], good
        slight = 0 if self.by_rays else SLIGHT * self._time_to_use_it
        return self._reference(self.picker.request.campaign.goals), front + 0.3 * self._margin() + slight, good

    def rays(self) -> tuple[Array, Array]:
        """Their origin, (K,), a little behind the front; and new directions, (S, C, K), spread evenly across it."""
        reference, front, _ = self.incumbents
        front = np.maximum(front, reference) if len(front) else reference[None]
        origin = np.maximum(reference, front.min(axis=0) - 0.2 * np.ptp(front, axis=0).clip(min=0.5))
        uniform = sobol(self.samples * _RAYS, len(origin), self.picker.rng).clip(1e-6, 1 - 1e-6)
        directions = ndtri(0.5 + uniform / 2) * (front.max(axis=0) - origin).clip(min=0.1)
        return origin, directions.reshape(self.samples, _RAYS, -1)

    @cached_property
    def _leaders(self) -> tuple[Array, Array]:
        """The scores and points of the best feasible results inside today's space. Advice never shifts them."""
        request = self.picker.request
        goals, evidence = request.campaign.goals, request.evidence
        usable = request.campaign.space.allows(evidence.points) & ~evidence.infeasible
        leaders = goals.front(evidence.points, evidence.values, usable)
        values = np.array([leader.values for leader in leaders]).reshape(-1, len(goals.names))
        return standardised_scores(goals, self.outputs, values), evidence.points[[leader.rows[0] for leader in leaders]]

    @property
    def _time_to_use_it(self) -> float:
        return min(1.0, max(0, self.picker.request.budget_left) / _HORIZON)

    def _margin(self) -> float:
        """Among choices there is nothing to fine-tune, so a slight gain is worth less than a look elsewhere.

        Advice already says where to look, so the margin shrinks as far as that is believed.
        """
        parameters = self.picker.request.campaign.parameters.values()
        if self.picker.domain.sampler.listed is None or any(self.matched):
            return 0.0
        choices = sum(parameter.choices is not None for parameter in parameters) / len(parameters)
        guided = max((counsel.advice.confidence * counsel.weight for counsel, _ in self.picker.regions), default=0)
        return MARGIN * self._time_to_use_it * choices * (1 - guided)

    def _reference(self, goals: Goals) -> Array:
        """The worse end of an objective's bounds, or else a little under its worst result."""
        reference = []
        for objective, output in zip(goals.objectives.values(), self.outputs[: len(self.matched)], strict=False):
            if objective.bounds is not None and len(self.matched) > 1:
                worst = objective.merit(np.array(objective.bounds)).min()
                reference.append(max(-1e3, (worst - (0 if output.matched else output.offset)) / output.scale))
            else:
                merits = -np.abs(output.outcomes) if output.matched else output.outcomes
                reference.append(np.nanmin(merits, initial=0) - 0.3)
        return np.array(reference)


def with_related(picker: Picker) -> tuple[Array, Array]:
    evidence, (points, values) = picker.request.evidence, picker.domain.related
    return np.concatenate([evidence.points, points]), np.concatenate([evidence.values, values])
