"""Muon (Jordan et al., 2024): momentum whose update is orthogonalized, for convolution kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
NEWTON_SCHULZ_STEPS = 5
MOMENTUM = 0.92
WEIGHT_DECAY = 0.03


class BatchedMuon:
    """Pads all kernels into one batch of matrices, so a step takes few kernel launches.

    `torch.optim.Muon` accepts only two-dimensional parameters and iterates over them one at a time.
    """

    def __init__(self, kernels: Sequence[Tensor]) -> None:
        self.kernels = list(kernels)
        shapes = [(len(kernel), kernel[0].numel()) for kernel in kernels]
        self.gradients = kernels[0].new_zeros(len(kernels), *map(max, zip(*shapes, strict=True)))
        self.momentum, self.updates = torch.zeros_like(self.gradients), torch.zeros_like(self.gradients)
        self.gradient_views, self.update_views = (
            [
                matrix[:rows, :columns].unflatten(1, kernel.shape[1:])
                for matrix, (rows, columns), kernel in zip(matrices, shapes, kernels, strict=True)
            ]
            for matrices in (self.gradients, self.updates)
        )

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        for view, kernel in zip(self.gradient_views, self.kernels, strict=True):
            assert kernel.grad is not None
            view.copy_(kernel.grad)
        self.momentum.lerp_(self.gradients, 1 - MOMENTUM)
        update = self.gradients.lerp(self.momentum, MOMENTUM)
        update /= update.norm(dim=(1, 2), keepdim=True) + 1e-12
        linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
        for _ in range(NEWTON_SCHULZ_STEPS):
            gram = update @ update.mT
            update = linear * update + (cubic * gram + quintic * gram @ gram) @ update
        self.updates.copy_(update)
        for view, kernel in zip(self.update_views, self.kernels, strict=True):
            kernel.mul_(1 - learning_rate * WEIGHT_DECAY).sub_(view, alpha=learning_rate)
