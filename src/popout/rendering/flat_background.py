"""Exact matting of sharp objects on a background of one color, such as logos, drawings and packshots.

With the background B known, the contrast |I - B| is alpha times the foreground's contrast. That of the foreground is
read from the neighboring pixels, and its color is then B + (I - B) / alpha.
"""

import math
from functools import reduce

import cv2
import numpy as np

from popout.images import resize
from popout.images.compositing import attach_alpha
from popout.images.resizing import fit_within
from popout.rendering.cropping import find_bounding_box
from popout.rendering.morphology import dilate

BORDER_TOLERANCE = 5  # contrasts are the largest difference of any channel, in 8-bit values
BORDER_SAMPLE_COUNT = 64  # along the longer side
MIN_BORDER_FRACTION = 0.7  # the object may cover the rest of the border
ANALYSIS_SIDE = 1024
MAP_TOLERANCE = 4  # how far the map's edge may be from the object's, in pixels at ANALYSIS_SIDE
MIN_EDGE_CONTRAST = 24
MAX_NOISE = 24
RINGING_RADIUS, MAX_RINGING = 5, 0.22  # JPEG artifacts beside an edge: their reach, and their fraction of its contrast
MAX_DISAGREEMENT = 0.04  # the fraction of the outline where the color may contradict the map, or may not be sharp
EDGE_WIDTH = 2  # pixels over which an antialiased edge rises


def compute_contrast(rgb: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Return uint8 (H, W): the largest difference between a channel of `rgb` and the same channel of `color`."""
    table = np.abs(np.arange(256)[:, None] - color).astype(np.uint8)
    return reduce(np.maximum, (cv2.LUT(channel, table[:, index]) for index, channel in enumerate(cv2.split(rgb))))


def find_border_color(rgb: np.ndarray) -> np.ndarray | None:
    """Return the uint8 (3,) color of the border of a uint8 (H, W, 3) image, or None if it is not mostly one color."""
    step = max(1, max(rgb.shape) // BORDER_SAMPLE_COUNT)
    border = np.concatenate([rgb[0, ::step], rgb[-1, ::step], rgb[::step, 0], rgb[::step, -1]])
    color = np.sort(border, axis=0, kind="stable")[len(border) // 2]
    is_close = compute_contrast(border[None], color) <= BORDER_TOLERANCE
    return color if is_close.mean() >= MIN_BORDER_FRACTION else None


def find_colored(contrast: np.ndarray, noise: int) -> np.ndarray:
    """Return the pixels whose contrast is not explained by `noise`, or by the ringing of a lossy image."""
    if not noise:
        return contrast > 0
    ringing = cv2.convertScaleAbs(dilate(contrast, RINGING_RADIUS), alpha=min(MAX_RINGING, noise / 32))
    return contrast > np.maximum(ringing, noise + 2)


def is_sharp_on_color(rgb: np.ndarray, probabilities: np.ndarray, color: np.ndarray) -> bool:
    """Return whether the map's outline follows a sharp change to `color`. Hair, shadows and pale edges do not."""
    size = fit_within((rgb.shape[1], rgb.shape[0]), ANALYSIS_SIDE)
    contrast, is_salient = compute_contrast(resize(rgb, size), color), resize(probabilities, size) > 0.5
    is_colored, support = find_colored(contrast, MIN_EDGE_CONTRAST // 3), dilate(is_salient, MAP_TOLERANCE)
    outline = is_colored & support & dilate(find_outside(is_colored, is_salient), 1)
    map_outline = is_salient & dilate(~is_salient, 1)
    peak = dilate(contrast, EDGE_WIDTH)
    is_soft = (peak < MIN_EDGE_CONTRAST) | (peak < 0.6 * dilate(contrast, 2 * EDGE_WIDTH + 1))
    is_cut = is_colored & support & dilate(~support, 1)
    is_unsupported = map_outline & ~dilate(outline, MAP_TOLERANCE)
    error_count = sum(map(np.count_nonzero, (outline & is_soft, is_cut, is_unsupported)))
    return bool(error_count < MAX_DISAGREEMENT * np.count_nonzero(outline))


def estimate_noise(contrast: np.ndarray) -> int:
    """Return the contrast that compression adds to the background beside the object: 0 for a lossless image."""
    strip_period = 64 * math.ceil(contrast.size / ANALYSIS_SIDE**2)
    strips = contrast[np.arange(len(contrast)) % strip_period < 64]
    is_colored = strips > 2 * MAX_NOISE
    ring = dilate(is_colored, 8) & ~dilate(is_colored, EDGE_WIDTH)
    values = strips[ring & (cv2.medianBlur(strips, 5) <= BORDER_TOLERANCE)]
    return min(int(np.percentile(values, 99.5)), MAX_NOISE) if values.size else 0


def find_outside(is_colored: np.ndarray, is_salient: np.ndarray) -> np.ndarray:
    """Return the background-colored pixels, except the connected regions of them that the map mostly covers."""
    outside = ~is_colored
    label_count, labels = cv2.connectedComponents(outside.view(np.uint8), connectivity=4)
    covered_areas = np.bincount(labels[outside & is_salient], minlength=label_count)
    step = max(1, max(labels.shape) // ANALYSIS_SIDE)  # the uncovered area is most of the image, so it is sampled
    uncovered_areas = step**2 * np.bincount(labels[::step, ::step][~is_salient[::step, ::step]], minlength=label_count)
    is_outside = covered_areas <= uncovered_areas
    is_outside[0] = False
    return outside if is_outside[1:].all() else is_outside.take(np.asarray(labels, np.int32))


def estimate_flat_matte(rgb: np.ndarray, probabilities: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Return the uint8 (H, W, 4) cut-out of the object that `probabilities` covers, on a background of `color`."""
    size = rgb.shape[1], rgb.shape[0]
    support = dilate(resize(probabilities, fit_within(size, ANALYSIS_SIDE)) > 0.5, MAP_TOLERANCE)
    support = resize(support.view(np.uint8), size)
    is_salient = resize(cv2.convertScaleAbs(probabilities, alpha=255), size) > 127
    rgba = np.zeros((*rgb.shape[:2], 4), np.uint8)
    if box := find_bounding_box(support):
        region = box.slices
        rgba[region] = unmix_color(rgb[region], color, support[region], is_salient[region])
    return rgba


def unmix_color(rgb: np.ndarray, color: np.ndarray, support: np.ndarray, is_salient: np.ndarray) -> np.ndarray:
    """Return RGBA pixels that reproduce `rgb` over `color` where the uint8 `support` is nonzero."""
    contrast = cv2.copyTo(compute_contrast(rgb, color), support)
    noise = estimate_noise(contrast)
    peak = dilate(contrast, EDGE_WIDTH)
    is_colored = find_colored(contrast, noise) & (peak > 2 * noise + BORDER_TOLERANCE)
    outside = find_outside(is_colored, is_salient)

    # The edge ends where the contrast stops rising, so a pale fill behind a thin, dark outline stays opaque.
    inside = ~outside
    edge = inside & dilate(outside, 1)
    edge |= inside & dilate(edge, 1) & (contrast >= dilate(contrast * edge, 1))
    rows, columns = np.divmod(np.flatnonzero(edge), edge.shape[1])
    opacity = (contrast[rows, columns] / np.maximum(peak[rows, columns] - np.float32(noise), 1)).clip(1 / 255, 1)
    rgba = attach_alpha(rgb, inside.view(np.uint8) * np.uint8(255))
    foreground = color + (rgb[rows, columns] - color.astype(np.float32)) / opacity[:, None]
    rgba[rows, columns] = (np.column_stack([foreground, 255 * opacity]) + 0.5).clip(0, 255)
    return rgba
