"""The Matérn-5/2 correlation and its slope, on points that are already multiplied by √5 / lengthscale."""

import torch
from torch import Tensor


def lifted(anchors: Tensor) -> Tensor:
    """(G, n, F) → (G, F + 2, n), in the form that makes a squared distance one matrix product."""
    norms = anchors.square().sum(-1, keepdim=True)
    return torch.cat([-2 * anchors, torch.ones_like(norms), norms], -1).mT


def matern(points: Tensor, lifted_anchors: Tensor) -> tuple[Tensor, Tensor]:
    """k = (1 + r + r²/3) exp(−r), and (1 + r) exp(−r), which is −6 dk/d(r²). Both (G, R, n)."""
    norms = points.square().sum(-1, keepdim=True)
    squared = torch.bmm(torch.cat([points, norms, torch.ones_like(norms)], -1), lifted_anchors).clamp_min_(0)
    distance = squared.sqrt()
    decay = distance.neg().exp_()
    slope = distance.add_(1).mul_(decay)
    return torch.addcmul(slope, squared, decay, value=1 / 3, out=squared), slope
