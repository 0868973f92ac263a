"""Closed-form matting: the whole method for video and small images, and a first estimate for the refiner.

Near the edge a pixel is a mixture, I = alpha F + (1 - alpha) B. The map is a prior for alpha, and the confident pixels
nearby give the mean and covariance of F and B. The least-squares estimate of alpha is then affine in I, with
coefficients that vary slowly, so they are fitted on a small grid. docs/edges.md has the formula.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import cv2
import numpy as np

from popout.images import resize
from popout.images.resizing import fit_within
from popout.rendering.defocus import find_defocused_edges, sharpen_prior
from popout.rendering.matting import MattingCoefficients, apply_coefficients
from popout.rendering.morphology import clean_matte

# The more a map is upsampled, the less its edge is trusted. Each pair is interpolated between these longer sides:
IMAGE_SIDES = 500, 1500
MAX_GRID_SIDE = 400, 256  # samples along the image's longer side
PRIOR_VARIANCE_SCALE = 1.0, 4.0
PRIOR_BLUR_SIGMA = 1.0, 1.5  # the expected distance between the map's edge and the true edge, in samples

CELL_SIZE = 4  # samples along the side of a cell, the unit of the color statistics
COLOR_BLUR_SIGMA = 1.0  # in cells
COARSE_SCALE_WEIGHT = 0.02  # the weight of the colors at three times the distance
WEIGHT_EXPONENT_LOG2 = 3  # a sample's weight as foreground is probability ** (2 ** WEIGHT_EXPONENT_LOG2)
NOISE_STD = 6.0  # in 8-bit values
MIN_PRIOR_VARIANCE = 0.02  # where p (1 - p) is below this, the map is used unchanged
ALPHA_CLAMP_RANGE = 0.04, 0.18  # estimates this close to 0 or 1 are clamped: at high and at low color contrast
SHIFT_RANGE = 0.8, 1.1  # see `find_defocused_edges`


def estimate_closed_form_matte(rgb: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the cleaned uint8 (H, W, 4) cut-out of a small uint8 (H, W, 3) image, from a float32 map that spans it."""
    size = rgb.shape[1], rgb.shape[0]
    fields, prior = fit_coefficients(rgb, probabilities), resize(probabilities, size)
    rgba = apply_coefficients(rgb, fields)
    alpha, map_pixel_size = rgba[..., 3] / np.float32(255), math.sqrt(prior.size / probabilities.size)
    if (prior_weight := find_defocused_edges(alpha, prior, map_pixel_size, SHIFT_RANGE)) is not None:
        alpha += prior_weight * (sharpen_prior(prior, map_pixel_size) - alpha)
        coefficients = np.pad(alpha[..., None], [(0, 0), (0, 0), (3, 0)])  # a bias, and no gain on the colors
        fields = replace(fields, coefficients=coefficients, is_transparent=alpha == 0, is_opaque=alpha == 1)
        rgba = apply_coefficients(rgb, fields)
    return clean_matte(rgba, rgb, prior)


def get_sample_grid_size(image_size: tuple[int, int]) -> tuple[int, int]:
    """Return the (width, height) at which `fit_coefficients` samples an image of `image_size`."""
    side = max(image_size)
    sample_count = min(int(np.interp(side, IMAGE_SIDES, MAX_GRID_SIDE)), side)
    columns, rows = fit_within(image_size, max(1, sample_count // CELL_SIZE))
    return columns * CELL_SIZE, rows * CELL_SIZE


def fit_coefficients(
    rgb: np.ndarray, probabilities: np.ndarray, image_size: tuple[int, int] | None = None, grid_scale: int = 1
) -> MattingCoefficients:
    """Fit alpha to a uint8 (H, W, 3) image and a float32 map of any size that spans it.

    If `image_size` is given, `rgb` may already be point-sampled at `get_sample_grid_size(image_size)`. `grid_scale`
    multiplies the sides of that grid, for a map with more detail.
    """
    image_size = image_size or (rgb.shape[1], rgb.shape[0])
    variance_scale, blur_sigma = (
        float(np.interp(max(image_size), IMAGE_SIDES, pair)) for pair in (PRIOR_VARIANCE_SCALE, PRIOR_BLUR_SIGMA)
    )
    columns, rows = get_sample_grid_size(image_size)
    grid_size = columns * grid_scale, rows * grid_scale
    cell_counts = grid_size[0] // CELL_SIZE, grid_size[1] // CELL_SIZE
    # Point samples, since averaging would hide the variance that the full-size image has.
    samples = cv2.resize(rgb, grid_size, interpolation=cv2.INTER_NEAREST_EXACT)
    channels = [channel.astype(np.float32) for channel in cv2.split(samples)]
    prior = resize(probabilities, grid_size)
    blurred_prior = cv2.GaussianBlur(prior, (0, 0), blur_sigma)
    confidence = (blurred_prior + prior) / 2
    foreground, foreground_covariance = compute_color_statistics(channels, confidence, cell_counts)
    background, background_covariance = compute_color_statistics(channels, 1 - confidence, cell_counts)

    contrast = foreground - background
    covariance = (foreground_covariance + background_covariance) / 2
    covariance[[0, 3, 5]] += NOISE_STD**2
    direction = solve_symmetric(covariance, contrast)
    # Color alone gives alpha = (direction . I - offset) / precision, with variance 1 / precision.
    precision = resize((direction * contrast).sum(axis=0), grid_size)
    offset = resize((direction * background).sum(axis=0), grid_size)

    variance = variance_scale * np.maximum(blurred_prior * (1 - blurred_prior) - MIN_PRIOR_VARIANCE, 0)
    clamp = (0.7 / np.sqrt(np.maximum(precision, 1))).clip(*ALPHA_CLAMP_RANGE)
    prior_weight = 1 / ((1 + variance * precision) * (1 - 2 * clamp))
    gain = variance * prior_weight
    bias = (prior - variance * offset) * prior_weight - clamp / (1 - 2 * clamp)
    coefficients = resize(cv2.merge([*(255 * direction), direction[0]]), grid_size)
    for channel in range(3):
        coefficients[..., channel] *= gain
    coefficients[..., 3], is_constant = bias, gain == 0
    return MattingCoefficients(
        coefficients,
        cv2.merge(list(foreground)),
        cv2.merge(list(background)),
        is_transparent=is_constant & (bias <= 0),
        is_opaque=is_constant & (bias >= 1),
    )


def compute_color_statistics(
    channels: Sequence[np.ndarray], probabilities: np.ndarray, cell_counts: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's mean (3, h, w) and covariance (6, h, w; upper triangle) of the probable samples near it."""
    weight = np.maximum(probabilities, 0.03)
    for _ in range(WEIGHT_EXPONENT_LOG2):
        weight *= weight
    pairs = [(i, j) for i in range(3) for j in range(i, 3)]
    weighted = [weight * channel for channel in channels]
    moments = chain([weight], weighted, (weighted[i] * channels[j] for i, j in pairs))  # lazily, to stay in the cache
    total, *sums = cv2.split(blur_multiscale(cv2.merge([average_cells(moment, cell_counts) for moment in moments])))
    mean, squares = np.split(np.stack(sums) / total, [3])
    return mean, squares - np.stack([mean[i] * mean[j] for i, j in pairs])


def average_cells(values: np.ndarray, cell_counts: tuple[int, int]) -> np.ndarray:
    """Return the mean of each cell, as two halvings: OpenCV vectorizes area averaging only for a factor of 2."""
    return resize(resize(values, (2 * cell_counts[0], 2 * cell_counts[1])), cell_counts)


def blur_multiscale(sums: np.ndarray) -> np.ndarray:
    """Blur with a heavy-tailed kernel, so that a cell with no confident neighbors uses more distant ones."""
    height, width = sums.shape[:2]
    fine = cv2.GaussianBlur(sums, (0, 0), COLOR_BLUR_SIGMA)
    if max(height, width) <= 4:
        return fine
    coarse = blur_multiscale(cv2.resize(fine, (-(-width // 3), -(-height // 3)), interpolation=cv2.INTER_LINEAR))
    return cv2.scaleAdd(resize(coarse, (width, height)), COARSE_SCALE_WEIGHT, fine)


def solve_symmetric(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Solve a field of symmetric 3 x 3 systems by Cramer's rule, which is much faster than LAPACK at this size."""
    a, b, c, d, e, f = matrix
    adjugate = d * f - e * e, c * e - b * f, b * e - c * d, a * f - c * c, b * c - a * e, a * d - b * b
    rows = [[adjugate[index] for index in row] for row in ((0, 1, 2), (1, 3, 4), (2, 4, 5))]
    determinant = np.maximum(a * adjugate[0] + b * adjugate[1] + c * adjugate[2], NOISE_STD**6)
    return np.stack([x * vector[0] + y * vector[1] + z * vector[2] for x, y, z in rows]) / determinant
