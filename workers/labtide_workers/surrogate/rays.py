"""A sample of the outcomes that would improve a front, for when tiling them all takes too many boxes.

Each ray leaves a point behind the front in a direction of its own, and keeps the open box in which it passes the front.
What an outcome dominates of that box is a part of its gain in hypervolume. The cost doesn't grow with the front.
"""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor


@dataclass(frozen=True)
class Rays:
    origin: Tensor
    """(B, 1, 1, K)"""
    directions: Tensor
    """(B, S, C, K), positive"""
    lower: Tensor
    """(B, S, C, K)"""

    @classmethod
    def above(cls, reference: Tensor, origin: Tensor, directions: Tensor) -> Self:
        """`reference` and `origin` are (B, K)."""
        return cls(origin[:, None, None], directions, reference[:, None, None].expand_as(directions))

    def without(self, outcomes: Tensor) -> Self:
        """Past whatever `outcomes`, (B, S, N, K), dominate. Outcomes of −∞ change nothing."""
        # A ray escapes from an outcome by the objective in which it first beats it.
        escape = ((outcomes - self.origin)[:, :, None] / self.directions[..., None, :]).min(-1).indices
        levels = outcomes[:, :, None].take_along_dim(escape[..., None], -1)[..., 0]
        return replace(self, lower=self.lower.scatter_reduce(-1, escape, levels, "amax"))
