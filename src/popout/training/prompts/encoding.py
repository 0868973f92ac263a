"""Dense encodings of points and boxes. Coordinates are fractions of the image's width and height."""

import torch
from torch import Tensor


def compute_cell_offsets(points: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Return the x offsets (N, P, 1, side) and y offsets (N, P, side, 1) from (N, P, 2) points to cell centers."""
    centers = (torch.arange(side, device=points.device) + 0.5) / side
    offsets = centers - points[..., None]
    return offsets[:, :, 0, None, :], offsets[:, :, 1, :, None]


def render_gaussians(points: Tensor, side: int, sigma: float) -> Tensor:
    """Return (N, P, side, side) Gaussians with a peak of 1 at each of the (N, P, 2) points in [0, 1]."""
    x, y = (torch.exp(offset * offset / (-2 * sigma**2)) for offset in compute_cell_offsets(points, side))
    return x * y


def render_box(box: Tensor, side: int) -> Tensor:
    """Return (N, 1, side, side): the fraction of each cell inside the (N, 4) box. An all-zero box gives zeros."""
    starts = torch.arange(side, device=box.device)
    covered = (box[..., None] * side - starts).clamp(0, 1)
    return ((covered[:, 2] - covered[:, 0])[:, None, :] * (covered[:, 3] - covered[:, 1])[:, :, None])[:, None]


def reduce_by_label(maps: Tensor, labels: Tensor) -> Tensor:
    """Reduce non-negative (N, P, C, H, W) maps to (N, 2C, H, W): the maxima over keep points and remove points."""
    labels = labels[:, :, None, None, None]
    return torch.cat([(maps * labels.relu()).amax(1), (maps * (-labels).relu()).amax(1)], 1)
