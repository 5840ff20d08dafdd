"""Greedy batch qLogEI: what one more experiment adds to those already running or chosen.

The outcomes of the running experiments are drawn once. Under each draw a candidate's improvement has a closed form,
so the gain in qEI is a mean of S analytic terms. With several objectives the improvement is in hypervolume (qLogEHVI),
and each limit multiplies it by the probability of being met.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from labtide_workers.surrogate.bfgs import minimize
from labtide_workers.surrogate.boxes import Boxes
from labtide_workers.surrogate.normal import log_difference, log_excess, log_excess_of_nearness
from labtide_workers.surrogate.posterior import Posterior

_CHUNK = {"cpu": 2**17, "cuda": 2**27}
"""Numbers in the largest temporary while scoring: within the cache on a CPU, and enough to fill a GPU."""

# Where conditions don't work, the objective is never measured, so its expected gain there stays huge. The bare
# probability of working can't outweigh that, and most experiments would fail. So it is sharpened and given a margin.
_SHARPNESS, _MARGIN = 6.0, 0.4


@dataclass(frozen=True)
class Acquisition:
    posterior: Posterior
    boxes: Boxes
    matched: tuple[bool, ...]
    """For each objective, whether better means nearer to 0."""
    cautious: bool = False
    """Whether the last output says if conditions work at all, as +1 or −1."""
    boldness: float = 1.0
    """With several outputs: the factor on the objectives' standard deviations."""

    @property
    def outputs(self) -> int:
        return len(self.posterior.signal) // len(self.boxes.lower)

    def __call__(self, features: Tensor) -> Tensor:
        """(B, R, F) → the log of the expected gain, (B, R)."""
        per_point = self.posterior.anchors.shape[:2].numel() + self.boxes.lower.numel()
        least = max(16, self.posterior.anchors.shape[1] // 8)  # each chunk reads the whole projector
        size = max(least, _CHUNK.get(features.device.type, 2**17) // per_point)
        chunks = [self._utility(*self.posterior.moments(self._per_output(part))) for part in features.split(size, 1)]
        return torch.cat(chunks, 1)

    def with_gradient(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, deviation, pull_back = self.posterior.differentiable(self._per_output(features))
        with torch.enable_grad():
            moments = mean.detach().requires_grad_(), deviation.detach().requires_grad_()
            value = self._utility(*moments)
            gradients = torch.autograd.grad(value.sum(), moments)  # given grad_outputs, it first imports SymPy
        return value.detach(), pull_back(*gradients).unflatten(0, (-1, self.outputs)).sum(1)

    def after(self, features: Tensor, draws: Tensor, real: Tensor) -> Self:
        """With one more experiment running: features (B, F), standard normal draws (B, M, S), and `real` (B,)."""
        posterior, outcomes = self.posterior.conditioned(
            self._per_output(features[:, None]), draws.flatten(0, 1), self._per_output(real[:, None])
        )
        outcomes = outcomes.unflatten(0, (-1, self.outputs))
        merits = [-outcomes[:, k].abs() if matched else outcomes[:, k] for k, matched in enumerate(self.matched)]
        counts = real[:, None] & (outcomes[:, len(self.matched) :] >= 0).all(1)
        gains = torch.where(counts[..., None], torch.stack(merits, -1), -math.inf)
        return replace(self, posterior=posterior, boxes=self.boxes.without(gains))

    def polish(self, starts: Tensor, movable: Tensor, hasty: bool = False) -> tuple[Tensor, Tensor]:
        """Climb from `starts`, (B, R, F), along those of the first D features that are `movable`, (B, D), in [0, 1].

        Returns those features, (B, R, D), and the values there, (B, R).
        """
        campaigns, count, _ = starts.shape
        width = movable.shape[-1]
        movable = movable.repeat_interleave(count, 0)
        start = starts[..., :width].flatten(0, 1)
        lengthscales = 1 / self.posterior.scale[:: self.outputs, 0, :width]
        reach = lengthscales.clamp_max(1).repeat_interleave(count, 0) * movable

        def objective(points: Tensor) -> tuple[Tensor, Tensor]:
            features = torch.cat([points.view(campaigns, count, width), starts[..., width:]], -1)
            value, gradient = self.with_gradient(features)
            return -value.flatten(), -gradient[..., :width].flatten(0, 1)

        def first_inverse_hessian(gradient: Tensor) -> Tensor:
            steepness = torch.linalg.vector_norm(gradient * reach, dim=-1, keepdim=True).clamp_min(1)
            return torch.diag_embed(0.2 * reach.square() / steepness)

        bounds = torch.where(movable, 0, start), torch.where(movable, 1, start)
        steps = 8 if hasty else 20
        points, values = minimize(
            objective, start, bounds, first_inverse_hessian, longest_step=0.25, tolerance=5e-4, iterations=steps
        )
        return points.view(campaigns, count, width), -values.view(campaigns, count)

    def _per_output(self, tensor: Tensor) -> Tensor:
        return tensor if self.outputs == 1 else tensor.repeat_interleave(self.outputs, 0)

    def _utility(self, mean: Tensor, deviation: Tensor) -> Tensor:
        """mean (G, R, S) and deviation (G, R, 1) → (B, R)"""
        if self.outputs == 1:
            gain = self._log_gain(0, mean, deviation, self.boxes.lower.permute(0, 3, 1, 2)[..., 0])
        else:
            mean, deviation = mean.unflatten(0, (-1, self.outputs)), deviation.unflatten(0, (-1, self.outputs))
            gain = self._log_volume(mean[..., None], self.boldness * deviation[..., None])
            if self.outputs > (objectives := len(self.matched)):
                clearance = list((mean[:, objectives:] / deviation[:, objectives:]).unbind(1))
                if self.cautious:
                    clearance[-1] = _SHARPNESS * (clearance[-1] - _MARGIN / deviation[:, -1])
                gain = gain + torch.special.log_ndtr(torch.stack(clearance)).sum(0)
        draws = gain.shape[-1]
        return gain[..., 0] if draws == 1 else gain.logsumexp(-1) - math.log(draws)

    def _log_volume(self, mean: Tensor, deviation: Tensor) -> Tensor:
        """The outputs are independent, so a box's expected gain is a product over the objectives."""
        total = torch.where(self.boxes.real, 0, -math.inf)[:, None]
        for k in range(len(self.matched)):
            gain = self._log_gain(k, mean[:, k], deviation[:, k], self.boxes.lower[:, None, ..., k])
            if len(self.matched) > 1:
                beyond = self._log_gain(k, mean[:, k], deviation[:, k], self.boxes.upper[:, None, ..., k], closest=0)
                gain = log_difference(gain, beyond)
            total = total + gain
        return total.logsumexp(-1)

    def _log_gain(self, k: int, mean: Tensor, deviation: Tensor, level: Tensor, closest: float = -1e-3) -> Tensor:
        """log E[max(0, merit − level)]. An exact match can't be beaten, so it counts as `closest`."""
        if self.matched[k]:
            return log_excess_of_nearness(mean / deviation, level.clamp_max(closest) / deviation) + deviation.log()
        return log_excess((mean - level) / deviation) + deviation.log()
