"""Negative samples: images with no salient object."""

import cv2
import numpy as np
from numpy.random import Generator

from popout.images import resize

MAX_ELLIPSE_COUNT = 1500


def create_negative_sample(image: np.ndarray, mask: np.ndarray, size: int, rng: Generator) -> np.ndarray:
    """Return a uint8 (size, size, 3) negative sample: a background crop of `image`, clutter, a gradient or noise."""
    if rng.random() < 0.2:
        return create_clutter_texture(image, size, rng)
    windows = [_sample_window(mask.shape, rng.uniform(0.15, 0.4, 2), rng) for _ in range(8)]
    crops = [image[window] for window in windows if not mask[window].any()]
    if crops and rng.random() < 0.65:
        # The crop with the least low-frequency variance is the least likely to hold an unlabelled object.
        crop = min(crops, key=lambda crop: resize(crop, (8, 8)).std(axis=(0, 1)).sum())
        padding = [(0, int(side * rng.uniform(0, 2))) for side in crop.shape[:2]]  # reflection preserves the texture
        return resize(np.pad(crop, [*padding, (0, 0)], mode="symmetric"), (size, size))
    color = rng.uniform(-40, 295, rng.choice([1, 3]))
    corners = color + rng.normal(0, rng.choice([0, 30]), (2, 2, 1)) + np.zeros(3)
    noise = rng.normal(0, rng.choice([0, 5, 60]), (size, size, rng.choice([1, 3])))
    return (cv2.resize(corners, (size, size)) + noise).clip(0, 255).astype(np.uint8)


def create_clutter_texture(image: np.ndarray, size: int, rng: Generator) -> np.ndarray:
    """Return a (size, size, 3) negative sample of random ellipses, colored around one pixel of `image`."""
    radius, axis_ratio = size * rng.uniform(0.012, 0.06), rng.uniform(0.15, 1)
    count = min(round(size**2 / (radius**2 * axis_ratio)), MAX_ELLIPSE_COUNT)
    color = image[rng.integers(image.shape[0]), rng.integers(image.shape[1])]
    color = (color.mean() + 128) / 2 + (color - color.mean()) * rng.integers(2)
    fills = color + rng.normal(0, rng.uniform(10, 50), (count, 1)) + rng.normal(0, rng.choice([0, 8]), (count, 3))
    lengths = 2 * radius * rng.lognormal(0, 0.35, (count, 1)) * [1, axis_ratio]
    centers, angles, shadow_gain = rng.uniform(0, size, (count, 2)), rng.uniform(0, 180, count), rng.uniform(0.2, 1)
    texture = np.full((size, size, 3), color * shadow_gain, np.float32)
    for center, axes, angle, fill in zip(centers.tolist(), lengths.tolist(), angles, fills, strict=True):
        cv2.ellipse(texture, (center, axes, angle), fill.tolist(), cv2.FILLED)
        cv2.ellipse(texture, (center, axes, angle), (fill * shadow_gain).tolist(), 2)
    noise = rng.normal(0, rng.uniform(0, 30), (size, size, 1))
    return cv2.GaussianBlur(texture + noise, (0, 0), rng.uniform(0.5, 1.2)).clip(0, 255).astype(np.uint8)


def _sample_window(shape: tuple[int, ...], fractions: np.ndarray, rng: Generator) -> tuple[slice, ...]:
    sides = [max(1, round(side * fraction)) for side, fraction in zip(shape, fractions, strict=True)]
    starts = [rng.integers(length - side + 1) for length, side in zip(shape, sides, strict=True)]
    return tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))
