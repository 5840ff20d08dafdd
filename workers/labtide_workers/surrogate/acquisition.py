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
from labtide_workers.surrogate.fit import JITTER
from labtide_workers.surrogate.normal import log_difference, log_excess, log_excess_of_nearness
from labtide_workers.surrogate.posterior import Posterior
from labtide_workers.surrogate.rays import Rays

_CHUNK = {"cpu": 2**17, "cuda": 2**27}
"""Numbers in the largest temporary while scoring: within the cache on a CPU, and enough to fill a GPU."""

# Where conditions don't work, the objective is never measured, so its expected gain there stays huge. The bare
# probability of working can't outweigh that, and most experiments would fail. So it is sharpened and given a margin.
_SHARPNESS, _MARGIN = 6.0, 0.4


@dataclass(frozen=True)
class Acquisition:
    posterior: Posterior
    boxes: Boxes | Rays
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
        """With more experiments running: features (B, N, F), standard normal draws (B, M, N, S), and `real` (B, N)."""
        posterior, outcomes = self.posterior.conditioned(
            self._per_output(features), draws.flatten(0, 1), self._per_output(real)
        )
        return replace(self._beyond(outcomes, real), posterior=posterior)

    def best_set(self, features: Tensor, draws: Tensor, bonuses: Tensor) -> Tensor:
        """Which N of these points, (B, R, F), to run: each is the best after those before it. Returns (B, N).

        `draws` is (B, M, N, S), and `bonuses`, (B, N, R), is added to each turn's log gains. It costs far less than
        N calls of `after`, since only the points' own covariance is conditioned.
        """
        mean, covariance = self.posterior.joint(self._per_output(features))
        acquisition, chosen = self, []
        taken = torch.zeros_like(bonuses[:, 0])
        real = torch.ones_like(taken[:, :1], dtype=torch.bool)
        for draw, bonus in zip(draws.flatten(0, 1).split(1, 1), bonuses.unbind(1), strict=True):
            variance = covariance.diagonal(dim1=1, dim2=2)[..., None].clamp_min(1e-12)
            gains = acquisition._utility(mean, variance.sqrt()) + bonus + taken
            chosen.append(best := gains.nan_to_num_(-math.inf, neginf=-math.inf).argmax(1, keepdim=True))
            taken.scatter_(1, best, -math.inf)
            row = self._per_output(best[..., None])
            effect = (covariance.take_along_dim(row, 1) / (variance.take_along_dim(row, 1) + JITTER).sqrt()).mT
            mean = torch.addcmul(mean, effect, draw)
            covariance.addcmul_(effect, effect.mT, value=-1)
            acquisition = acquisition._beyond(mean.take_along_dim(row, 1), real)
        return torch.cat(chosen, 1)

    def polish(self, starts: Tensor, movable: Tensor, steps: int) -> tuple[Tensor, Tensor]:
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
        points, values = minimize(
            objective, start, bounds, first_inverse_hessian, longest_step=0.25, tolerance=5e-4, iterations=steps
        )
        return points.view(campaigns, count, width), -values.view(campaigns, count)

    def _per_output(self, tensor: Tensor) -> Tensor:
        return tensor if self.outputs == 1 else tensor.repeat_interleave(self.outputs, 0)

    def _beyond(self, outcomes: Tensor, real: Tensor) -> Self:
        """A gain must beat those of the outcomes, (G, N, S), that are `real`, (B, N), and within the limits."""
        outcomes = outcomes.unflatten(0, (-1, self.outputs)).mT
        merits = [-outcomes[:, k].abs() if matched else outcomes[:, k] for k, matched in enumerate(self.matched)]
        counts = real[:, None] & (outcomes[:, len(self.matched) :] >= 0).all(1)
        gains = torch.where(counts[..., None], torch.stack(merits, -1), -math.inf)
        return replace(self, boxes=self.boxes.without(gains))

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
        """The outputs are independent, so a box's expected gain is a product over the objectives.

        Boxes that tile add up. Those of rays overlap, so the best one stands for the gain.
        """
        boxes = self.boxes
        total = torch.where(boxes.real, 0, -math.inf)[:, None] if isinstance(boxes, Boxes) else mean.new_zeros(())
        for k in range(len(self.matched)):
            gain = self._log_gain(k, mean[:, k], deviation[:, k], boxes.lower[:, None, ..., k])
            if isinstance(boxes, Boxes) and k + 1 < len(self.matched):  # no box ends in the last objective
                beyond = self._log_gain(k, mean[:, k], deviation[:, k], boxes.upper[:, None, ..., k], closest=0)
                gain = log_difference(gain, beyond)
            total = total + gain
        return total.amax(-1) if isinstance(boxes, Rays) else total.logsumexp(-1)

    def _log_gain(self, k: int, mean: Tensor, deviation: Tensor, level: Tensor, closest: float = -1e-3) -> Tensor:
        """log E[max(0, merit − level)]. An exact match can't be beaten, so it counts as `closest`."""
        if self.matched[k]:
            return log_excess_of_nearness(mean / deviation, level.clamp_max(closest) / deviation) + deviation.log()
        return log_excess((mean - level) / deviation) + deviation.log()
