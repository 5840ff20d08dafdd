"""The outcomes that would be an improvement, tiled by boxes. With one objective that is one box, from the best up."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

FAR = 1e4
"""Stands for infinity among standardised outcomes."""


@dataclass(frozen=True)
class Boxes:
    lower: Tensor
    """(B, S, C, K), with S = 1 until the draws differ. A box without volume is padding."""
    upper: Tensor

    @classmethod
    def above(cls, reference: Tensor) -> Self:
        """Everything better than `reference`, (B, K)."""
        lower = reference[:, None, None]
        return cls(lower, torch.full_like(lower, FAR))

    @property
    def real(self) -> Tensor:
        return (self.upper > self.lower).all(-1)

    def without(self, outcomes: Tensor) -> Self:
        """Less whatever `outcomes`, (B, S, N, K), dominate. Outcomes of −∞ change nothing."""
        boxes = self
        for corner in outcomes.unbind(2):
            boxes = boxes._without(corner[:, :, None])
        return boxes

    def _without(self, corner: Tensor) -> Self:
        objectives = corner.shape[-1]
        if objectives == 1:
            return type(self)(*torch.broadcast_tensors(torch.maximum(self.lower, corner), self.upper))
        # A box that is hit leaves K pieces: piece k beats the corner in objective k, and in none before it.
        hit = (self.lower < corner).all(-1, keepdim=True)
        axes = torch.arange(objectives, device=corner.device)
        lowers, uppers = [], []
        for piece in range(objectives):
            lowers.append(torch.where(hit & (axes == piece), corner, self.lower))
            upper = torch.where(hit & (axes < piece), torch.minimum(self.upper, corner), self.upper)
            uppers.append(torch.where(hit, upper, self.lower) if piece else upper)
        pieces = type(self)(torch.cat(lowers, 2), torch.cat(uppers, 2))
        real = pieces.real
        order = real.argsort(dim=-1, descending=True, stable=True)[..., : max(1, int(real.sum(-1).max())), None]
        return type(self)(pieces.lower.take_along_dim(order, 2), pieces.upper.take_along_dim(order, 2))
