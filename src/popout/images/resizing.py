"""Resizing and network preprocessing, shared by training and prediction."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np


def resize(array: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize an (H, W) or (H, W, C) array to `size`, (width, height).

    An axis that is downscaled uses area averaging, and one that is upscaled uses bilinear interpolation. An array that
    already has that size is returned without a copy.
    """
    height, width = array.shape[:2]
    downscaled_size = min(width, size[0]), min(height, size[1])
    if downscaled_size != (width, height):
        array = cv2.resize(array, downscaled_size, interpolation=cv2.INTER_AREA)
    if downscaled_size != tuple(size):
        array = cv2.resize(array, size, interpolation=cv2.INTER_LINEAR)
    return array


def fit_within(size: tuple[int, int], max_side: int | None) -> tuple[int, int]:
    """Return `size`, downscaled in proportion so that no side is over `max_side`. It is never upscaled."""
    scale = min(1, max_side / max(size)) if max_side else 1
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def preprocess_batch(
    images: Sequence[np.ndarray], size: int, mean: Sequence[float], std: Sequence[float]
) -> np.ndarray:
    """Resize uint8 (H, W, C) images of any sizes, scale them to 0 to 1, and normalize each channel.

    Returns:
        float32 (N, C, size, size), where C is the length of `mean` and `std`: 3, or 4 with a depth channel.
    """
    tables = _build_normalization_tables(tuple(mean), tuple(std))
    batch = np.empty((len(images), len(tables), size, size), np.float32)
    for planes, image in zip(batch, images, strict=True):
        for plane, channel, table in zip(planes, cv2.split(resize(image, (size, size))), tables, strict=True):
            cv2.LUT(channel, table, dst=plane)
    return batch


@lru_cache(maxsize=8)
def _build_normalization_tables(mean: tuple[float, ...], std: tuple[float, ...]) -> np.ndarray:
    return ((np.arange(256) / 255 - np.reshape(mean, (-1, 1))) / np.reshape(std, (-1, 1))).astype(np.float32)
