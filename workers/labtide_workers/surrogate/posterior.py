"""The noise-free posterior of a batch of GPs, with LGBO's mean shift, and conditioning on running experiments."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from labtide_workers.surrogate.fit import JITTER, Factorised
from labtide_workers.surrogate.kernel import correlation, lifted

MOST_PUSH = 1.0
"""However many regions agree, no mean moves by more than this many of its own standard deviations."""
_BLOCK = 256


@dataclass(frozen=True)
class Regions:
    grid: Tensor
    """(G, g, F): the points of all regions."""
    weights: Tensor
    """(G, g, regions): each column sums to 1, or to 0 in padding."""
    confidence: Tensor
    """(G, regions): 0 for outputs that are never shifted."""
    matched: Tensor
    """(G,): whether better means nearer to 0."""


@dataclass(frozen=True)
class Posterior:
    """With u(x) = k(x, anchors) @ projector, the mean is constant + u₀ and the covariance is signal·k − u₁…·u₁…ᵀ.

    The shift and each conditioning only add anchors and columns, so a prediction stays two matrix products.
    """

    scale: Tensor
    """(G, 1, F)"""
    signal: Tensor
    """(G, 1)"""
    constant: Tensor
    """(G, 1)"""
    anchors: Tensor
    """(G, A, F), scaled"""
    projector: Tensor
    """(G, A, 1 + n + conditioned)"""
    draws: Tensor | None = None
    """(G, conditioned, S): the standard normal draws behind the conditioned points' outcomes."""

    @classmethod
    def of(cls, fitted: Factorised) -> Self:
        columns = torch.cat([fitted.weights[..., None], fitted.whitener.mT], -1)
        projector = columns.mul_((fitted.signal * fitted.data.present)[..., None])
        return cls(fitted.scale, fitted.signal, fitted.means[:, :1], fitted.scaled, projector)

    @cached_property
    def _lifted(self) -> Tensor:
        return lifted(self.anchors)

    @cached_property
    def _blocks(self) -> list[Tensor]:
        """The projector's columns, in blocks. After the mean's they form a triangle, whose zeros are left out."""
        rows, columns = self.projector.shape[1:]
        if columns < 1.5 * _BLOCK:
            return [self.projector]
        triangle = [
            self.projector[:, : rows - columns + start + _BLOCK, start : start + _BLOCK]
            for start in range(1, columns, _BLOCK)
        ]
        return [self.projector[..., :1], *triangle]

    def moments(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(G, R, F) → the mean under each draw, (G, R, S), and the standard deviation, (G, R, 1)."""
        return self._moments(self._project(features * self.scale))

    def joint(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(G, R, F) → the mean under each draw, (G, R, S), and the covariance, (G, R, R)."""
        return self._joint(features * self.scale)[:2]

    def differentiable(self, features: Tensor) -> tuple[Tensor, Tensor, Callable[[Tensor, Tensor], Tensor]]:
        """`moments`, and the function that turns gradients with respect to them into one with respect to features."""
        scaled = features * self.scale
        correlations = correlation(scaled, self._lifted)
        projected = self._times_projector(correlations)
        mean, deviation = self._moments(projected)

        def pull_back(by_mean: Tensor, by_deviation: Tensor) -> Tensor:
            by_projected = projected * (-by_deviation / deviation)
            by_projected[..., 0] = by_mean.sum(-1)
            if self.draws is not None:
                by_projected[..., -self.draws.shape[1] :] += torch.bmm(by_mean, self.draws.mT)
            pull = self._times_transpose(by_projected).mul_(correlations.square())
            return torch.baddbmm(pull.sum(-1, keepdim=True) * scaled, pull, self.anchors, beta=-1).mul_(self.scale * 2)

        return mean, deviation, pull_back

    def shifted(self, regions: Regions) -> Self:
        """LGBO's tilt: μ(x) + λ Σ(x, G) a, with λ = c / √(aᵀ Σ(G, G) a). Tilts add. Call it before `conditioned`."""
        grid = regions.grid * self.scale
        mean, covariance, whitened = self._joint(grid)
        variance = (regions.weights * (covariance @ regions.weights)).sum(1)
        deviation = variance.clamp_min(1e-12).sqrt()
        push = regions.confidence * (variance > 1e-12)
        to_target = -(regions.weights * mean).sum(1) / deviation
        push = torch.where(regions.matched[:, None], to_target.clamp(-push, push), push)
        tilt = regions.weights @ (push / deviation)[..., None]
        size = (tilt.mT @ covariance @ tilt).clamp_min(1e-300).sqrt()
        tilt = tilt * (MOST_PUSH / size).clamp_max(1)

        projector = self.projector.clone()
        projector[..., :1] -= projector[..., 1:] @ (whitened.mT @ tilt)
        on_grid = pad(self.signal[..., None] * tilt, (0, projector.shape[-1] - 1))
        return replace(self, anchors=torch.cat([self.anchors, grid], 1), projector=torch.cat([projector, on_grid], 1))

    def conditioned(self, features: Tensor, draws: Tensor, real: Tensor) -> tuple[Self, Tensor]:
        """Draw the outcomes at more points, (G, N, F), and condition on them. Returns them too, as (G, N, S).

        `draws` is (G, N, S), standard normal. Where `real`, (G, N), is false, a point is padding and changes nothing.
        """
        scaled, count = features * self.scale, features.shape[1]
        mean, covariance, whitened = self._joint(scaled)
        covariance *= real[:, None] & real[..., None]
        covariance.diagonal(dim1=1, dim2=2).clamp_min_(0).add_(JITTER)
        root = torch.linalg.cholesky_ex(covariance).L
        columns = torch.cat(
            [-(whitened @ self.projector[..., 1:].mT), torch.diag_embed(self.signal.expand(-1, count))], -1
        )
        columns = torch.linalg.solve_triangular(root, columns.mul_(real[..., None]), upper=False).mT
        projector = pad(self.projector, (0, count, 0, count))
        projector[..., -count:] = columns
        all_draws = draws if self.draws is None else torch.cat([self.draws, draws], 1)
        posterior = replace(self, anchors=torch.cat([self.anchors, scaled], 1), projector=projector, draws=all_draws)
        return posterior, torch.baddbmm(mean, root, draws)

    def _project(self, scaled: Tensor) -> Tensor:
        return self._times_projector(correlation(scaled, self._lifted))

    def _times_projector(self, left: Tensor) -> Tensor:
        if len(self._blocks) == 1:
            return torch.bmm(left, self.projector)
        return torch.cat([torch.bmm(left[..., : block.shape[1]], block) for block in self._blocks], -1)

    def _times_transpose(self, left: Tensor) -> Tensor:
        first, *others = self._blocks
        start = first.shape[2]
        product = torch.bmm(left[..., :start], first.mT)
        for block in others:
            product[..., : block.shape[1]] += torch.bmm(left[..., start : start + _BLOCK], block.mT)
            start += _BLOCK
        return product

    def _mean(self, projected: Tensor) -> Tensor:
        mean = projected[..., :1] + self.constant[..., None]
        if self.draws is None:
            return mean
        return torch.baddbmm(mean, projected[..., -self.draws.shape[1] :], self.draws)

    def _moments(self, projected: Tensor) -> tuple[Tensor, Tensor]:
        explained = torch.linalg.vector_norm(projected[..., 1:], dim=-1, keepdim=True).square_()
        return self._mean(projected), (self.signal[..., None] - explained).clamp_min_(1e-12).sqrt_()

    def _joint(self, scaled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        projected = self._project(scaled)
        whitened = projected[..., 1:]
        prior = correlation(scaled, lifted(scaled)).mul_(self.signal[..., None])
        return self._mean(projected), prior.baddbmm_(whitened, whitened.mT, alpha=-1), whitened
