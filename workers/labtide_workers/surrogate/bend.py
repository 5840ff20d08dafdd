"""Bends a scale from 0 to 1 into log(1 + b·x) / log(1 + b). A bend of 0 leaves it straight."""

from torch import Tensor


def bent(features: Tensor, bends: Tensor) -> Tensor:
    """Earlier results may lie below 0, where the scale goes on straight."""
    curve = (bends * features.clamp_min(0)).log1p() + bends * features.clamp_max(0)
    return (curve / bends.log1p()).where(bends > 0, features)


def straightened(features: Tensor, bends: Tensor) -> Tensor:
    """The inverse of `bent`, from 0 to 1."""
    return ((features * bends.log1p()).expm1() / bends).where(bends > 0, features)
