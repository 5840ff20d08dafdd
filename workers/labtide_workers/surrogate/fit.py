"""Refits GPs: the most probable hyperparameters, with closed-form gradients.

A GP's hyperparameters are one row of P + 5 numbers: P log lengthscales, the log signal variance, then a log noise
variance and a constant mean for each of two sources of results (the campaign itself, and a related one).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from labtide_workers.surrogate.bfgs import minimize
from labtide_workers.surrogate.kernel import correlation, lifted

EXTRA = 5
"""Hyperparameters that follow the lengthscales."""
JITTER = 1e-7
FIT_ROWS = 384
"""Hyperparameters are fitted on at most this many results, the first ones. Predictions use all."""

# Each of the five: the prior's mean and standard deviation, the lowest value and the highest.
_PRIORS = [
    (0.7, 0.6, -4.0, 5.0),
    (-4.0, 1.5, -14.0, 1.0),
    (-3.0, 1.5, -14.0, 1.0),
    (0.0, 0.3, -1e6, 1e6),
    (0.0, 1.0, -1e6, 1e6),
]


@dataclass(frozen=True)
class Observations:
    features: Tensor
    """(G, n, F)"""
    outcomes: Tensor
    """(G, n)"""
    sources: Tensor
    """(G, n, 2): one-hot, own or related. Zero in padding, and where this output wasn't measured."""
    known_noise: Tensor
    """(G, n): variances, NaN where the noise is to be learned."""
    groups: Tensor
    """(G, P, F): which features each lengthscale covers."""
    lengthscale_prior: Tensor
    """(G, P, 2): mean and standard deviation of each log lengthscale."""

    def first(self, rows: int) -> Self:
        names = ("features", "outcomes", "sources", "known_noise")
        return replace(self, **{name: getattr(self, name)[:, :rows] for name in names})

    @cached_property
    def present(self) -> Tensor:
        return self.sources.sum(-1)

    @cached_property
    def learned_sources(self) -> Tensor:
        return self.sources * self.known_noise.isnan()[..., None]

    @cached_property
    def fixed_diagonal(self) -> Tensor:
        """Padding gets a 1, which makes it an independent result that tells nothing."""
        return (self.known_noise.nan_to_num(0) + JITTER) * self.present + (1 - self.present)


class Factorised:
    """The covariance of the observations under one set of hyperparameters, factorised."""

    def __init__(self, data: Observations, hyperparameters: Tensor) -> None:
        positive = hyperparameters[:, :-2].exp()
        self.data = data
        self.signal, self.noises, self.means = positive[:, -3:-2], positive[:, -2:], hyperparameters[:, -2:]
        self.scale = torch.bmm(positive[:, None, :-3].reciprocal(), data.groups)
        self.scaled = data.features * self.scale
        correlations = correlation(self.scaled, lifted(self.scaled))
        covariance = (correlations * (self.signal * data.present)[..., None]).mul_(data.present[:, None])
        self.slope = correlations.mul_(covariance)
        """Minus the covariance's derivative by the squared distance."""
        self.diagonal = (data.learned_sources * self.noises[:, None]).sum(-1) + data.fixed_diagonal
        covariance.diagonal(dim1=-2, dim2=-1).add_(self.diagonal)
        self.cholesky, failures = torch.linalg.cholesky_ex(covariance)
        self.failed = failures != 0
        self.whitener = _inverse(self.cholesky, out=covariance)
        self.residuals = data.outcomes * data.present - (data.sources * self.means[:, None]).sum(-1)
        self.weights = torch.bmm(torch.bmm(self.residuals[:, None], self.whitener.mT), self.whitener)[:, 0]

    @property
    def noise(self) -> Tensor:
        """The mean noise variance of the campaign's own results, known or learned: (G, 1)."""
        own = self.data.sources[..., 0]
        count = own.sum(-1, keepdim=True)
        return torch.where(count > 0, (self.diagonal * own).sum(-1, keepdim=True) / count, self.noises[:, :1])

    def loss(self) -> tuple[Tensor, Tensor]:
        """The negative log marginal likelihood, less a constant, and its gradient ½ tr((K⁻¹ − ααᵀ) ∂K)."""
        data, weights = self.data, self.weights
        misfit = (self.residuals * weights).sum(-1)
        value = 0.5 * misfit + self.cholesky.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        excess = torch.bmm(self.whitener.mT, self.whitener).addcmul_(weights[..., None], weights[:, None], value=-1)
        own = excess.diagonal(dim1=-2, dim2=-1).clone()
        pull = excess.mul_(self.slope)
        spread = torch.baddbmm(pull.sum(-1, keepdim=True) * self.scaled, pull, self.scaled, alpha=-1)
        gradient = [
            (data.groups * (spread * self.scaled).sum(1, keepdim=True)).sum(-1) * 2,
            0.5 * (own.shape[-1] - misfit - (own * self.diagonal).sum(-1))[:, None],
            0.5 * self.noises * (data.learned_sources * own[..., None]).sum(1),
            -(data.sources * weights[..., None]).sum(1),
        ]
        return value.masked_fill_(self.failed, math.inf), torch.cat(gradient, -1)

    def information(self) -> Tensor:
        """The average information matrix ½ (∂ᵢK α)ᵀ K⁻¹ (∂ⱼK α): a cheap and positive stand-in for the Hessian."""
        data, scaled, weights = self.data, self.scaled, self.weights[..., None]
        pull = self.slope * weights.mT
        by_feature = scaled * (scaled * pull.sum(-1, keepdim=True) - 2 * pull @ scaled) + pull @ scaled.square()
        moves = [
            by_feature @ data.groups.mT * 2,
            self.residuals[..., None] - self.diagonal[..., None] * weights,
            data.learned_sources * self.noises[:, None] * weights,
            math.sqrt(2) * data.sources,
        ]
        whitened = self.whitener @ torch.cat(moves, -1)
        return 0.5 * torch.bmm(whitened.mT, whitened)


def _inverse(lower: Tensor, out: Tensor) -> Tensor:
    """By blocks of columns. One solve would spend two thirds of its time on the zeros above the diagonal."""
    size = lower.shape[-1]
    width = max(128, -(-size // 8))
    out.zero_()
    for start in range(0, size, width):
        identity = torch.eye(size - start, min(width, size - start), dtype=lower.dtype, device=lower.device)
        solved = torch.linalg.solve_triangular(lower[:, start:, start:], identity, upper=False)
        out[:, start:, start : start + width] = solved
    return out


def fit(data: Observations, previous: Tensor, lean: Tensor | float = 0.0) -> Tensor:
    """Hyperparameters, (G, P + 5). The search starts from `previous`, or from the prior where that is NaN.

    `lean` is added to the priors' means.
    """
    data = data.first(FIT_ROWS)
    count, lengthscales, _ = data.groups.shape
    extra = torch.tensor(_PRIORS, dtype=previous.dtype, device=previous.device).expand(count, -1, -1)
    limits = torch.tensor([-5.0, 6.0], dtype=previous.dtype, device=previous.device).expand(count, lengthscales, -1)
    centre, deviation, lower, upper = torch.cat([torch.cat([data.lengthscale_prior, limits], -1), extra], 1).unbind(-1)
    centre[:, -2:] = (data.sources * data.outcomes[..., None]).sum(1) / data.sources.sum(1).clamp_min(1)
    centre, precision = centre + lean, deviation**-2
    latest: Factorised

    def objective(hyperparameters: Tensor) -> tuple[Tensor, Tensor]:
        nonlocal latest
        latest = Factorised(data, hyperparameters)
        value, gradient = latest.loss()
        offset = hyperparameters - centre
        pull = offset * precision
        return value.add_((offset * pull).sum(-1), alpha=0.5), gradient.add_(pull)

    def first_inverse_hessian(_: Tensor) -> Tensor:
        return torch.linalg.inv_ex(latest.information() + precision.diag_embed())[0]  # type: ignore[no-any-return]

    start = torch.where(previous.isnan(), centre, previous)
    start[:, -2:] = centre[:, -2:]  # outcomes are standardised anew each time, so an old mean says little
    return minimize(
        objective, start, (lower, upper), first_inverse_hessian, longest_step=1.5, tolerance=0.01, iterations=30
    )[0]
