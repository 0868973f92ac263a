"""Batch augmentation. Parameters are drawn on the host, and applied to the pixels on the training device."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from popout.training.recipe import AugmentationConfig

ROTATION_PROBABILITY = 0.5
MIN_CLOSE_UP_EXTENT = 0.35  # an object with a smaller bounding box has too few pixels to fill the frame
CLOSE_UP_INSET_RANGE = -0.15, 0.08  # per side, as a fraction of the bounding box
MAX_CLOSE_UP_BOTTOM_INSET = 0.5  # a portrait is cut by the bottom of the frame
CHANNEL_GAIN_FRACTION = 0.25  # the white balance jitter, relative to `color_jitter`


def sample_affine_matrices(margins: np.ndarray, config: AugmentationConfig, rng: Generator) -> np.ndarray:
    """Return (N, 2, 3) matrices that map output coordinates to source coordinates, both in [-1, 1].

    `margins` is (N, 2, 2): along x and y, the fractions of the image before and after the object's bounding box.
    """
    count = len(margins)
    # Zooming out reflects the image by at most its margins, so the object never appears twice.
    padding = margins * rng.uniform(0.4, 1, (count, 2, 2)) * (rng.random((count, 1, 1)) < config.zoom_out)
    crop_fractions = 1 - rng.uniform(0, config.crop, (count, 2))

    box_extents = 1 - margins.sum(2, keepdims=True)
    insets = rng.uniform(*CLOSE_UP_INSET_RANGE, (count, 2, 2))
    insets[:, 1, 1] = rng.uniform(0, MAX_CLOSE_UP_BOTTOM_INSET, count)
    is_close_up = (rng.random(count) < config.close_up) & (box_extents.min((1, 2)) > MIN_CLOSE_UP_EXTENT)
    padding[is_close_up] = -np.maximum(margins + box_extents * insets, 0)[is_close_up]
    crop_fractions[is_close_up] = 1

    extents = 1 + padding.sum(2)
    centers = extents * ((1 - crop_fractions) * rng.random((count, 2)) + crop_fractions / 2) - padding[..., 0]
    angles = np.radians(config.rotation) * rng.uniform(-1, 1, count) * (rng.random(count) < ROTATION_PROBABILITY)
    flips = np.where(config.flip & (rng.random(count) < 0.5), -1, 1)
    cos, sin = np.cos(angles), np.sin(angles)
    rotations = np.array([[cos * flips, -sin], [sin * flips, cos]]).transpose(2, 0, 1)
    return np.dstack([(extents * crop_fractions)[..., None] * rotations, 2 * centers - 1]).astype(np.float32)


def sample_color_parameters(count: int, strength: float, rng: Generator) -> np.ndarray:
    """Return (count, 5) parameters for `apply_color_jitter`: three channel gains, an offset and a saturation."""
    brightness, contrast, saturation = 1 + rng.uniform(-strength, strength, (3, count, 1))
    gains = brightness * contrast * (1 + CHANNEL_GAIN_FRACTION * rng.uniform(-strength, strength, (count, 3)))
    return np.hstack([gains, brightness * (1 - contrast) / 2, saturation]).astype(np.float32)


def compute_sampling_grid(affine_matrices: Tensor, height: int, width: int) -> Tensor:
    """Return `affine_grid`'s result by broadcasting, which stays exact where matrix products use TF32."""
    y, x = ((2 * torch.arange(side, device=affine_matrices.device) + 1) / side - 1 for side in (height, width))
    x_weights, y_weights, offsets = affine_matrices[:, None, None].unbind(-1)
    return (x[:, None] * x_weights + offsets) + y[:, None, None] * y_weights


def warp_samples(samples: Tensor, affine_matrices: Tensor, size: int) -> Tensor:
    """Resample uint8 (N, S, S, C) samples to float32 (N, C, size, size) in [0, 1], supersampled against aliasing."""
    factor = math.ceil(0.75 * samples.shape[1] / size)
    grid = compute_sampling_grid(affine_matrices, size * factor, size * factor)
    warped = F.grid_sample(samples.movedim(-1, 1) / 255, grid, padding_mode="reflection", align_corners=False)
    return F.avg_pool2d(warped, factor) if factor > 1 else warped


def apply_color_jitter(images: Tensor, parameters: Tensor) -> Tensor:
    """Change the brightness, contrast, saturation and white balance of (N, 3, H, W) images in [0, 1]."""
    gains, offsets, saturations = parameters[..., None, None].split([3, 1, 1], dim=1)
    return torch.addcmul(offsets, torch.lerp(images.mean(1, keepdim=True), images, saturations), gains).clamp_(0, 1)
