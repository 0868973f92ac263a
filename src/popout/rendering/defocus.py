"""Finding the defocused edges that a map already follows, where matting could only add the image's texture to alpha."""

import math

import cv2
import numpy as np

from popout.images import resize
from popout.rendering.morphology import dilate

GRID_SIZE, GRID_BLUR_SIGMA = 8, 1.2  # the statistics are means over about a third of the image
EDGE_RADIUS = 16  # in map pixels: an edge has confident foreground and background within this distance
MAX_EDGE_RADIUS = 64  # in pixels of the alpha, which bounds the time for a tiny map
MIN_MAP_PIXEL_SIZE = 1.5  # in pixels of the alpha: a finer map has no narrower edge after resampling

# Each criterion goes from false to true between the two values of its pair.
SOFT_WIDTH_RANGE = 0.33, 0.41  # in map pixels; a sharp edge that is upsampled has 0.31
WIDTH_RATIO_RANGE = 0.4, 0.5  # of the alpha's edge to the map's
DETAIL_RANGE = 1.4, 1.7  # the ratio of the alpha's outline length to the map's, which hair raises


def apply_ramp(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    """Return 0 below the first of `bounds`, 1 above the second, and a linear interpolation between them."""
    return ((values - bounds[0]) / (bounds[1] - bounds[0])).clip(0, 1)


def compute_gradient_magnitude(values: np.ndarray) -> np.ndarray:
    horizontal, vertical = (cv2.Sobel(values, -1, dx, 1 - dx, scale=1 / 8) for dx in (1, 0))
    return cv2.magnitude(horizontal, vertical)


def average_locally(values: np.ndarray) -> np.ndarray:
    """Return the positive (GRID_SIZE, GRID_SIZE) local means of float32 `values`."""
    return cv2.GaussianBlur(resize(values, (GRID_SIZE, GRID_SIZE)), (0, 0), GRID_BLUR_SIGMA) + 1e-6


def find_defocused_edges(
    alpha: np.ndarray, prior: np.ndarray, map_pixel_size: float, shift_range: tuple[float, float]
) -> np.ndarray | None:
    """Return the float32 weight with which `prior` replaces `alpha`, or None if that is 0 everywhere.

    It is 1 where the map's edge is wide, and matting has not moved it, sharpened it or found hair along it.

    Args:
        alpha: The float32 (h, w) result of matting.
        prior: The float32 map, at the same size.
        map_pixel_size: The side of a pixel of the original map, in pixels of `alpha`.
        shift_range: The distances, in edge widths, between which a shift of the edge turns from noise to a correction.
    """
    map_pixel_size = max(map_pixel_size, MIN_MAP_PIXEL_SIZE)
    radius = min(round(EDGE_RADIUS * map_pixel_size), MAX_EDGE_RADIUS)
    is_near_edge = dilate(prior > 0.9, radius) & dilate(prior < 0.1, radius)
    edge_area = average_locally(prior * (1 - prior) * is_near_edge)
    edge_length = average_locally(compute_gradient_magnitude(prior) * is_near_edge)
    weight = apply_ramp(edge_area / edge_length / map_pixel_size, SOFT_WIDTH_RANGE) * (edge_length > 1e-5)
    if not weight.any():
        return None
    # The shift is averaged over the image, since matting fails wherever the two sides of an edge have the same color.
    shift = average_locally(cv2.absdiff(alpha, prior) * is_near_edge).sum(keepdims=True) / edge_area.sum()
    weight *= 1 - apply_ramp(shift, shift_range)
    weight *= apply_ramp(average_locally(alpha * (1 - alpha) * is_near_edge) / edge_area, WIDTH_RATIO_RANGE)
    weight *= 1 - apply_ramp(
        average_locally(compute_gradient_magnitude(alpha) * is_near_edge) / edge_length, DETAIL_RANGE
    )
    if not weight.any():
        return None
    return resize(weight, prior.shape[::-1]) * cv2.blur(is_near_edge.astype(np.float32), (radius // 4,) * 2)


def sharpen_prior(prior: np.ndarray, map_pixel_size: float) -> np.ndarray:
    """Undo the blur of resampling the map to `prior`, and `prior` to the image. Each has a variance of 1 / 6 pixel."""
    sigma = math.sqrt((map_pixel_size**2 + 1) / 6)
    return (2 * prior - cv2.GaussianBlur(prior, (0, 0), sigma)).clip(0, 1)
