"""The rational quadratic correlation and its slope, on points that are already divided by the lengthscales.

It is a mixture of squared exponentials over a range of lengthscales, so a GP with few results need not settle on one.
It also needs no root and no exponential.
"""

import torch
from torch import Tensor


def lifted(anchors: Tensor) -> Tensor:
    """(G, n, F) → (G, F + 2, n), in the form that makes 1 + r² one matrix product."""
    norms = anchors.square().sum(-1, keepdim=True)
    return torch.cat([-2 * anchors, torch.ones_like(norms), norms + 1], -1).mT


def correlation(points: Tensor, lifted_anchors: Tensor) -> Tensor:
    """k = 1 / (1 + r²), as (G, R, n). Its slope dk/d(r²) is −k²."""
    norms = points.square().sum(-1, keepdim=True)
    return torch.bmm(torch.cat([points, norms, torch.ones_like(norms)], -1), lifted_anchors).reciprocal_()
