"""Resolving the regions that the network keeps only in part: distractors beside the subject, and holes inside it."""

import cv2
import numpy as np

from popout.images import resize
from popout.inference.color_model import compute_log_likelihood_ratio
from popout.inference.regions import Regions
from popout.rendering.morphology import dilate, erode

MIN_PROBABILITY, CONFIDENT_PROBABILITY = 0.01, 0.95  # the network is undecided between these
EROSION_RADIUS_FRACTION = 0.01  # of the map's side: the map is divided into parts at narrower connections
MAX_CONFIDENT_FRACTION = 0.4  # of a distractor's interior
MAX_AREA_FRACTION = 0.25  # a distractor's area above 0.5, as a fraction of the subject's
MIN_CONNECTED_AREA_FRACTION = 0.01  # of the map, for a distractor that touches the subject
MIN_FOREGROUND_COLOR_FRACTION = 0.8  # of the pixels of a hole that is filled


def remove_distractors(probabilities: np.ndarray) -> np.ndarray:
    """Return the square map without its small, undecided parts that lie outside the convex hull of the confident ones.

    An undecided part inside the hull, such as the spindles of a chair, is openwork and stays.
    """
    support, mask = probabilities > MIN_PROBABILITY, probabilities > 0.5
    interiors = Regions.from_mask(erode(support, round(EROSION_RADIUS_FRACTION * len(mask))), connectivity=8)
    confident_areas = interiors.count_pixels(probabilities > CONFIDENT_PROBABILITY)
    is_undecided = confident_areas < MAX_CONFIDENT_FRACTION * interiors.areas
    if is_undecided[1:].all() or not is_undecided[1:].any():
        return probabilities
    labels = interiors.find_nearest_labels(interiors.labels > 0)
    subject = mask & ~is_undecided.take(labels)
    is_outside = 2 * interiors.count_pixels(fill_convex_hull(subject)) < interiors.areas
    candidates = Regions.from_mask(support & (is_undecided & is_outside).take(labels), connectivity=8)
    is_distractor = candidates.count_pixels(mask) < MAX_AREA_FRACTION * np.count_nonzero(subject)

    # A thin part that is connected to the subject, such as an antenna, is faint in the map and is left to matting.
    regions = Regions.from_mask(support, connectivity=8)
    is_connected = candidates.count_pixels(regions.create_mask(regions.count_pixels(subject) > 0)) > 0
    is_distractor &= ~is_connected | (candidates.areas > MIN_CONNECTED_AREA_FRACTION * mask.size)
    return probabilities * ~candidates.create_mask(is_distractor)


def fill_convex_hull(mask: np.ndarray) -> np.ndarray:
    """Return the convex hull of a non-empty bool `mask`, as a mask."""
    polygon = cv2.convexHull(cv2.findNonZero(mask.view(np.uint8)))
    return cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), polygon, (1,)).view(bool)


def fill_undecided_holes(rgb: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the map of uint8 (H, W, 3) `rgb` without the undecided holes that have the subject's colors.

    A real gap, such as one between slats, has the background's colors or is confidently empty.
    """
    is_confident, support = probabilities > CONFIDENT_PROBABILITY, probabilities > MIN_PROBABILITY
    holes, is_removed = Regions.from_mask(~is_confident, connectivity=4), probabilities < 0.5
    removed_areas = holes.count_pixels(is_removed)
    is_filled = ~holes.touches_border & (removed_areas > 0) & (2 * holes.count_pixels(support) > holes.areas)
    if not is_filled.any():
        return probabilities
    foreground, background = erode(is_confident, 2), holes.create_mask(holes.touches_border) & ~dilate(support, 2)
    if not (foreground.any() and background.any()):
        return probabilities
    log_ratio = compute_log_likelihood_ratio(resize(rgb, probabilities.shape[::-1]), foreground, background)
    is_filled &= holes.count_pixels(is_removed & (log_ratio > 0)) > MIN_FOREGROUND_COLOR_FRACTION * removed_areas
    return np.maximum(probabilities, holes.create_mask(is_filled))
