"""One optimiser for both devices: BFGS inside a box, on many independent problems at once."""

from collections.abc import Callable

import torch
from torch import Tensor


def minimize(
    objective: Callable[[Tensor], tuple[Tensor, Tensor]],
    start: Tensor,
    bounds: tuple[Tensor, Tensor],
    first_inverse_hessian: Callable[[Tensor], Tensor],
    *,
    longest_step: float,
    tolerance: float,
    iterations: int,
) -> tuple[Tensor, Tensor]:
    """The best points found, (problems, D), and their values, (problems,).

    `objective` gives values and gradients. `first_inverse_hessian` is called once, straight after the first
    evaluation, with its gradient. An iteration costs one evaluation: a step that doesn't improve is taken back, but
    still teaches curvature. A problem freezes once it expects to gain less than `tolerance`.
    """
    lower, upper = bounds
    point = start.clamp(lower, upper)
    value, gradient = objective(point)
    inverse = first_inverse_hessian(gradient)
    value = value[:, None]
    stride = torch.ones_like(value)
    active = value.isfinite()
    for _ in range(iterations):
        free = torch.where(gradient > 0, point > lower, point < upper)
        slope = gradient * free
        descent = _times(inverse, slope).mul_(free).mul_(stride)
        active = active & (_dot(slope, descent) > 2 * tolerance)
        if not active.any():
            break
        shortening = (longest_step / descent.abs().amax(-1, keepdim=True)).clamp_max_(1)
        trial = torch.where(active, (point - descent * shortening).clamp_(lower, upper), point)
        trial_value, trial_gradient = objective(trial)

        step, change = trial - point, (trial_gradient - gradient).nan_to_num_(0, 0, 0).mul_(free)
        curvature = _dot(step, change)
        convex = curvature > 1e-14
        rho = torch.where(convex, curvature.reciprocal(), 0)
        bent = _times(inverse, change)
        half = (step * (0.5 + 0.5 * rho * _dot(change, bent)) - bent).mul_(rho)
        inverse = torch.baddbmm(inverse, torch.stack([half, step], -1), torch.stack([step, half], -2))

        better = trial_value[:, None] < value
        point = torch.where(better, trial, point)
        value = torch.where(better, trial_value[:, None], value)
        gradient = torch.where(better, trial_gradient, gradient)
        stride = torch.where(better, torch.where(convex, 1, 2.5 * stride), 0.4 * stride)
    return point, value[:, 0]


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1, keepdim=True)


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors[:, None]).sum(-1)
