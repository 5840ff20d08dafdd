"""Expectations of a normal variable, as logarithms that stay accurate far into the tail."""

import math
from typing import Any

import torch
from torch import Tensor

_TAIL = -30.0
"""Below this, an asymptotic series takes over from the direct formula, which would soon underflow."""


class _LogExcess(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        body, tail = z.clamp_min(_TAIL), z.clamp_max(_TAIL)
        cumulative = torch.erfc(body * -math.sqrt(0.5)).mul_(0.5)
        excess = body.square().mul_(-0.5).clamp_min_(-700).exp_().mul_((2 * math.pi) ** -0.5).addcmul_(body, cumulative)
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward(torch.where(z > _TAIL, cumulative / excess, -tail - 2 / tail))
        squared = tail.square_()
        return excess.div_(squared).log_().sub_(squared, alpha=0.5).add_(0.5 * _TAIL**2 + math.log(_TAIL**2))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * ctx.saved_tensors[0]  # type: ignore[no-any-return]


def log_excess(z: Tensor) -> Tensor:
    """log E[max(0, z + ε)] = log(φ(z) + z Φ(z)), for a standard normal ε."""
    return _LogExcess.apply(z)  # type: ignore[no-any-return, no-untyped-call]


def log_excess_of_nearness(mean: Tensor, level: Tensor) -> Tensor:
    """log E[max(0, −|mean + ε| − level)], for level ≤ 0: a triangle, which is three ramps."""
    near = -mean.abs()
    main = log_excess(near - level)
    rest = (log_excess(near + level) - main).exp() - 2 * (log_excess(near) - main).exp()
    return main + torch.log1p(rest.clamp_min(-1 + 1e-15))


def log_difference(larger: Tensor, smaller: Tensor) -> Tensor:
    """log(exp(larger) − exp(smaller))"""
    return larger + torch.log(-torch.expm1((smaller - larger).clamp(-50, -1e-15)))
