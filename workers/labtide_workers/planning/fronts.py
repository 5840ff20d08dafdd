"""Fits the GPs of a search for a Pareto front, whose objectives say more together than each does alone.

They choose between two scales for the positive parameters, and learn from each other which parameters matter.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from labtide_workers.planning.problem import Problem
from labtide_workers.surrogate.bend import bent
from labtide_workers.surrogate.fit import EXTRA, FIT_ROWS, Factorised, Observations, fit

_LENGTHSCALE, _SIGNAL, _NOISE = 0.9, 1.8, -2.5
"""Added to the priors' means, which are of logarithms. A front stretches across the space, so trends count for more."""
BOLDNESS = 1.2
"""Such a model is too sure of itself far from the results. Unless its deviations are widened, some searches stall."""
_MOST_BEND = 4.0
"""A range whose ends are up to 1 + this times apart becomes logarithmic, and a wider one is bent no further."""
_EVIDENCE = 3.0
"""The gain in log likelihood that bent scales must bring. They do much harm where effects aren't by ratio."""
_LEEWAY = 0.4
"""The share of its deviation that a lengthscale's prior keeps in the last fit."""


def fit_fronts(problems: Sequence[Problem], data: Observations, previous: Tensor) -> tuple[Tensor, Tensor]:
    """The hyperparameters, and the bends of the features that they are for: (B, 1, F)."""
    outputs, objectives = len(problems[0].outputs), len(problems[0].matched)
    lean = previous.new_zeros(len(problems), outputs, previous.shape[-1])
    lean[:, :objectives, -EXTRA : 2 - EXTRA] = previous.new_tensor([_SIGNAL, _NOISE])
    tied = torch.zeros_like(lean[..., :-EXTRA], dtype=torch.bool)  # not limits, nor the likeness to a related campaign
    bends = previous.new_zeros(len(problems), 1, data.features.shape[-1])
    for index, problem in enumerate(problems):
        features = problem.picker.domain.features
        lean[index, :objectives, : len(features.numeric)] = _LENGTHSCALE
        tied[index, :objectives, : len(features.numeric) + len(features.tables)] = True
        bends[index, 0, : len(features.ratios)] = previous.new_tensor(features.ratios).sub(1).clamp_max(_MOST_BEND)
    lean = lean.flatten(0, 1)
    data = data.first(FIT_ROWS)
    alone = fit(data, previous, lean)
    if bends.any():
        bends, alone = _likelier_scales(data, bends, alone, lean)
        data = with_bends(data, bends)
    return _fit_together(data, alone, lean, tied), bends


def with_bends(data: Observations, bends: Tensor) -> Observations:
    return replace(data, features=bent(data.features.unflatten(0, (len(bends), -1)), bends[:, None]).flatten(0, 1))


def _likelier_scales(data: Observations, bends: Tensor, straight: Tensor, lean: Tensor) -> tuple[Tensor, Tensor]:
    """Positive quantities often act by their ratios. Each campaign keeps its bends if its results say so."""
    other = with_bends(data, bends)
    curved = fit(other, straight, lean)
    gain = Factorised(data, straight).loss()[0] - Factorised(other, curved).loss()[0]
    kept = gain.view(len(bends), -1).sum(1) > _EVIDENCE
    each_output = kept.repeat_interleave(len(gain) // len(kept))
    return bends * kept[:, None, None], curved.where(each_output[:, None], straight)


def _fit_together(data: Observations, alone: Tensor, lean: Tensor, tied: Tensor) -> Tensor:
    """Few results can hide a parameter's effect on one objective, while another shows it.

    So each lengthscale is expected near the shortest that any objective found. An average would let a plain objective,
    such as a price, persuade a rugged one that it is smooth.
    """
    shortest = alone[:, :-EXTRA].reshape(tied.shape).where(tied, torch.inf).amin(1, keepdim=True).expand_as(tied)
    learned = torch.stack([shortest.flatten(0, 1) - lean[:, :-EXTRA], _LEEWAY * data.lengthscale_prior[..., 1]], -1)
    prior = learned.where(tied.flatten(0, 1)[..., None], data.lengthscale_prior)
    return fit(replace(data, lengthscale_prior=prior), alone, lean)
