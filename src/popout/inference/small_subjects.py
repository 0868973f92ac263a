"""A second pass on the crop of each subject that covers only a few pixels of the network's input."""

from collections.abc import Callable

import cv2
import numpy as np

from popout.images import resize
from popout.images.resizing import fit_within
from popout.inference.confidence import compute_certainty
from popout.inference.regions import Regions
from popout.rendering.cropping import Box
from popout.rendering.morphology import dilate

PredictCrop = Callable[[Box], np.ndarray]  # a box in image pixels to the float32 probabilities that span it

MIN_ZOOM = 2.5  # a second pass is worth its time only if it magnifies the subject this much
CONTEXT_FACTOR = 2.4  # a crop's side, relative to the subject's longer side
MAX_CROP_COUNT = 3
MAX_MAP_SIDE = 2048
SEARCH_FRACTION = 0.09  # the side of a crop around a candidate, relative to the image's longer side
MIN_OUTLIER_RATIO = 1.2  # a candidate's color contrast, relative to the highest one elsewhere in the image
MIN_OUTLIER_CONTRAST = 2.5  # in standard deviations
MIN_LAB_VARIANCES = 4, 1, 1  # in 8-bit units, so that a flat image's noise is no outlier
MIN_CANDIDATE_PROBABILITY = 0.002


def refine_small_subjects(
    rgb: np.ndarray, probabilities: np.ndarray, predict_crop: PredictCrop, input_size: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return (a finer map of the whole image, the map of its main crop), or None if no subject is small.

    Args:
        rgb: uint8 (H, W, 3).
        probabilities: the first pass's float32 map.
        predict_crop: runs the network on part of `rgb`.
        input_size: the side of the network's input. No crop is smaller, since that would add no pixels.
    """
    image_size = rgb.shape[1], rgb.shape[0]
    if max(image_size) < MIN_ZOOM * input_size:
        return None
    mask = probabilities > 0.5
    if mask.any():
        crops = [(box, predict_crop(box)) for box in find_subject_crops(mask, image_size, input_size)]
        crops = [(box, crop) for box, crop in crops if is_consistent(crop, box, probabilities, image_size)]
    else:
        crops = search_for_subject(rgb, probabilities, predict_crop, input_size)
    return (paste_crops(probabilities, crops, image_size), crops[0][1]) if crops else None


def create_square_crop(center: np.ndarray, side: float, image_size: tuple[int, int]) -> Box:
    """Return a square around `center`, moved and clipped so that it lies inside the image."""
    size = np.minimum(round(side), image_size)
    start = np.clip(np.round(center - size / 2), 0, image_size - size).astype(int)
    return Box(*start.tolist(), *(start + size).tolist())


def find_subject_crops(mask: np.ndarray, image_size: tuple[int, int], input_size: int) -> list[Box]:
    """Return a crop around each group of nearby regions, largest first, or none unless all groups are small."""
    max_side = max(image_size) / MIN_ZOOM
    if np.count_nonzero(mask) / mask.size * image_size[0] * image_size[1] > (max_side / CONTEXT_FACTOR) ** 2:
        return []
    groups = Regions.from_mask(dilate(mask, len(mask) // 32), connectivity=8)
    scale = np.divide(image_size, mask.shape[::-1])
    crops = []
    for index in 1 + np.argsort(-groups.areas[1:])[:MAX_CROP_COUNT]:
        left, top, width, height = cv2.boundingRect((mask & (groups.labels == index)).view(np.uint8))
        side = max(CONTEXT_FACTOR * (scale * (width + 2, height + 2)).max(), input_size)
        if side > max_side:
            return []
        crops.append(create_square_crop(scale * (left + width / 2, top + height / 2), side, image_size))
    return crops


def get_window(box: Box, image_size: tuple[int, int], shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Return the rows and columns that `box` covers in a map of `shape` that spans the image."""
    left, top, right, bottom = (round(value * shape[1 - i % 2] / image_size[i % 2]) for i, value in enumerate(box))
    left, top = min(left, shape[1] - 1), min(top, shape[0] - 1)
    return slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))


def compute_border_fraction(crop: np.ndarray, box: Box, image_size: tuple[int, int]) -> float:
    """Return the largest salient fraction of any side of the crop that is not the image's own border."""
    sides = crop[:, 0], crop[0], crop[:, -1], crop[-1]
    is_inner = box.left > 0, box.top > 0, box.right < image_size[0], box.bottom < image_size[1]
    return max((float(np.mean(side > 0.5)) for side, inner in zip(sides, is_inner, strict=True) if inner), default=0.0)


def is_consistent(crop: np.ndarray, box: Box, probabilities: np.ndarray, image_size: tuple[int, int]) -> bool:
    """Return whether the second pass found the first pass's subject, and not a part of it or its surroundings."""
    first = probabilities[get_window(box, image_size, probabilities.shape)] > 0.5
    second = resize(crop, (first.shape[1], first.shape[0])) > 0.5
    return bool((first & second).sum() > 0.4 * first.sum()) and compute_border_fraction(crop, box, image_size) < 0.15


def compute_color_contrast(rgb: np.ndarray) -> np.ndarray:
    """Return a small float32 map of each pixel's Mahalanobis distance from the median color around it.

    The covariance is the image's own, so a faint tint is an outlier on a texture that varies only in lightness.
    """
    step = max(1, max(rgb.shape) // 768)
    samples = np.ascontiguousarray(rgb[::step, ::step])
    lab = cv2.cvtColor(resize(samples, fit_within((samples.shape[1], samples.shape[0]), 256)), cv2.COLOR_RGB2Lab)
    differences = lab.astype(np.float32) - cv2.medianBlur(lab, 25)
    rows = differences.reshape(-1, 3)
    whitening = np.linalg.inv(np.linalg.cholesky(rows.T @ rows / len(rows) + np.diag(MIN_LAB_VARIANCES)))
    return cv2.GaussianBlur(np.linalg.norm(cv2.transform(differences, whitening), axis=2), (0, 0), 1.5)


def find_candidates(rgb: np.ndarray, probabilities: np.ndarray) -> list[np.ndarray]:
    """Return the (x, y) in [0, 1] of an isolated color outlier and of the network's peak response, where they exist."""
    contrast = compute_color_contrast(rgb)
    _, peak, _, position = cv2.minMaxLoc(contrast)
    candidates = []
    if peak > max(MIN_OUTLIER_CONTRAST, MIN_OUTLIER_RATIO * cv2.circle(contrast, position, 16, 0, -1).max()):
        candidates.append(np.add(position, 0.5) / contrast.shape[::-1])
    _, peak, _, position = cv2.minMaxLoc(probabilities)
    center = np.add(position, 0.5) / probabilities.shape[::-1]
    if peak > MIN_CANDIDATE_PROBABILITY and all(np.abs(center - other).max() > 0.02 for other in candidates):
        candidates.append(center)
    return candidates


def search_for_subject(
    rgb: np.ndarray, probabilities: np.ndarray, predict_crop: PredictCrop, input_size: int
) -> list[tuple[Box, np.ndarray]]:
    """Return the crop and map of a subject that the first pass missed, or nothing."""
    image_size = rgb.shape[1], rgb.shape[0]
    for center in find_candidates(rgb, probabilities):
        box = create_square_crop(center * image_size, max(SEARCH_FRACTION * max(image_size), input_size), image_size)
        crop = predict_crop(box)
        is_salient = crop > 0.5
        is_certain = compute_certainty(crop) > 0.8
        if is_salient.mean() > 0.003 and is_certain and compute_border_fraction(crop, box, image_size) < 0.05:
            return [(box, crop)]
    return []


def paste_crops(
    probabilities: np.ndarray, crops: list[tuple[Box, np.ndarray]], image_size: tuple[int, int]
) -> np.ndarray:
    """Return the map, enlarged, with each crop's window replaced by that crop's map."""
    merged = resize(probabilities, fit_within(image_size, MAX_MAP_SIDE)).copy()
    windows = [merged[get_window(box, image_size, merged.shape)] for box, _ in crops]
    for window in windows:
        window[:] = 0
    for window, (_, crop) in zip(windows, crops, strict=True):
        np.maximum(window, resize(crop, (window.shape[1], window.shape[0])), out=window)
    return merged
