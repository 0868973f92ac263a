"""Feature distillation: the student regresses its teacher's backbone features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from popout.networks.layers import resize_like
from popout.training.augmentation import compute_sampling_grid
from popout.training.teacher import FEATURE_CHANNELS


class DistillationHeads(nn.ModuleList):
    """Linear heads from the coarsest feature levels, of `widths` channels, to the teacher's features."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__(nn.Conv2d(width, FEATURE_CHANNELS, 1) for width in widths)

    def forward(self, levels: list[Tensor]) -> Tensor:
        outputs = [head(level) for head, level in zip(self, levels[-len(self) :], strict=True)]
        return torch.stack([resize_like(output, outputs[0]) for output in outputs]).sum(0)


def compute_distillation_loss(student_features: Tensor, teacher_features: Tensor, affine_matrices: Tensor) -> Tensor:
    """Return the mean cosine distance to the teacher's features at the same source coordinates.

    Reflected padding, and samples whose `teacher_features` are all zero, contribute nothing.
    """
    grid = compute_sampling_grid(affine_matrices, *student_features.shape[-2:])
    targets = F.grid_sample(teacher_features.float(), grid, padding_mode="border", align_corners=False)
    is_valid = targets.any(1) & (grid.abs() <= 1).all(-1)
    return (is_valid * (1 - F.cosine_similarity(student_features.float(), targets))).mean()
