"""Fits the GPs of a search for a Pareto front, so that the objectives learn from each other which parameters matter.

Few results can hide a parameter's effect on one objective, while another shows it. So each objective is fitted alone,
and then again with each lengthscale expected near the shortest that any objective found. An average would let a plain
objective, such as a price, persuade a rugged one that it is smooth.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from labtide_workers.planning.problem import Problem
from labtide_workers.surrogate.fit import EXTRA, Observations, fit

_LENGTHSCALE, _SIGNAL, _NOISE = 0.9, 1.8, -2.5
"""Added to the priors' means, which are of logarithms. A front stretches across the space, so trends count for more."""
BOLDNESS = 1.2
"""Such a model is too sure of itself far from the results. Unless its deviations are widened, some searches stall."""
_LEEWAY = 0.4
"""The share of its deviation that a lengthscale's prior keeps in the second fit."""


def fit_fronts(problems: Sequence[Problem], data: Observations, previous: Tensor) -> Tensor:
    """As `fit`. Limits keep their own priors, and so does each objective's likeness to a related campaign."""
    outputs, objectives = len(problems[0].outputs), len(problems[0].matched)
    lean = previous.new_zeros(len(problems), outputs, previous.shape[-1])
    tied = torch.zeros_like(lean[..., :-EXTRA], dtype=torch.bool)
    lean[:, :objectives, -EXTRA : 2 - EXTRA] = previous.new_tensor([_SIGNAL, _NOISE])
    for index, problem in enumerate(problems):
        features = problem.picker.domain.features
        lean[index, :objectives, : len(features.numeric)] = _LENGTHSCALE
        tied[index, :objectives, : len(features.numeric) + len(features.tables)] = True
    lean, tied = lean.flatten(0, 1), tied.flatten(0, 1)
    alone = fit(data, previous, lean)

    shortest = alone[:, :-EXTRA].unflatten(0, (-1, outputs))[:, :objectives].amin(1).repeat_interleave(outputs, 0)
    learned = torch.stack([shortest - lean[:, :-EXTRA], _LEEWAY * data.lengthscale_prior[..., 1]], -1)
    return fit(replace(data, lengthscale_prior=learned.where(tied[..., None], data.lengthscale_prior)), alone, lean)
