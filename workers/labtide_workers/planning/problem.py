"""One campaign's modelling problem, as arrays, and the shape by which it is batched."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from labtide_campaign.axis import Array
from labtide_campaign.goals import Goals
from labtide_workers.planning.outputs import Output, limit_outputs, objective_outputs, standardised_scores
from labtide_workers.planning.picker import Picker

MARGIN = 0.8
"""In a space of choices alone, a gain counts from this many standard deviations of the results above the best."""
SLIGHT = 0.03
"""On any front, a gain counts from this many. Or near twins of its members would crowd out the search for a better."""
_HORIZON = 30
"""The margins fade over this many last experiments of the budget, since what they find can't be followed up."""
_MOST_LEADERS = 1024
"""A front of n points in K objectives needs up to about n^(K/2) boxes, so it is thinned to keep that near this."""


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
            grid.bit_length(),
            (len(picker.request.pending) + picker.request.count - 1).bit_length(),
        )

    @property
    def samples(self) -> int:
        """How often running experiments' outcomes are drawn. On a front, each draw needs its own boxes."""
        request = self.picker.request
        if len(self.matched) == 1:
            return 32
        return 16 if len(self.matched) < 4 and len(request.pending) + request.count <= 16 else 8

    @cached_property
    def incumbents(self) -> tuple[Array, Array, Array]:
        """The level that counts as no gain, (K,); the front, (leaders, K); and a few good points to search around.

        These are observed results that are feasible and inside today's space. Advice never shifts them.
        """
        request = self.picker.request
        goals, evidence = request.campaign.goals, request.evidence
        usable = request.campaign.space.allows(evidence.points) & ~evidence.infeasible
        leaders = goals.front(evidence.points, evidence.values, usable)
        values = np.array([leader.values for leader in leaders]).reshape(-1, len(goals.names))
        front = standardised_scores(goals, self.outputs, values)
        good = evidence.points[[leader.rows[0] for leader in leaders]]
        if len(self.matched) == 1 and leaders:
            return front[0] + self._margin(), front[:0], good
        most = max(8, int(_MOST_LEADERS ** (2 / max(len(self.matched) + 1, 3))))
        kept = np.unique(np.linspace(0, len(front) - 1, min(most, len(front))).round().astype(int))
        return self._reference(goals), front[kept] + 0.3 * self._margin() + SLIGHT * self._time_to_use_it, good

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
