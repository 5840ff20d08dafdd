"""A campaign's mean-shifted GP as a BoTorch model, so that BoTorch's acquisition functions and tools run on it."""

from typing import Any

import torch
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import RQKernel
from linear_operator import to_linear_operator
from torch import Tensor

from labtide_workers.surrogate.posterior import Posterior


class ShiftedGP(Model):  # type: ignore[misc]
    """One GP of a `Posterior`, on GPyTorch's kernel, so that autograd works through it. Its outputs have no noise."""

    num_outputs = 1
    batch_shape = torch.Size()

    def __init__(self, posterior: Posterior, index: int = 0) -> None:
        super().__init__()
        self.scale, self.signal = posterior.scale[index], posterior.signal[index]
        self.constant, self.projector = posterior.constant[index], posterior.projector[index]
        self.anchors = posterior.anchors[index]
        self.kernel = RQKernel().to(self.anchors).requires_grad_(False)
        self.kernel.alpha, self.kernel.lengthscale = torch.tensor([1.0, 0.5**0.5], dtype=self.anchors.dtype)

    def posterior(self, X: Tensor, posterior_transform: Any = None, **_: Any) -> GPyTorchPosterior:
        points = X * self.scale
        projected = self.kernel(points, self.anchors).to_dense() @ self.projector
        whitened = projected[..., 1:]
        covariance = self.signal * self.kernel(points).to_dense() - whitened @ whitened.mT
        posterior = GPyTorchPosterior(
            MultivariateNormal(self.constant + projected[..., 0], to_linear_operator(covariance))
        )
        return posterior if posterior_transform is None else posterior_transform(posterior)
