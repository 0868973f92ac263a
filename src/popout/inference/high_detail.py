"""`detail="high"`: a pass on the subject's crop at a larger input size, which opens the gaps between thin parts."""

import cv2
import numpy as np

from popout.images import resize
from popout.inference.color_model import compute_log_likelihood_ratio
from popout.inference.regions import Regions, compute_distance
from popout.inference.runner import NetworkRunner
from popout.inference.small_subjects import get_window, paste_crops
from popout.rendering.cropping import Box, find_bounding_box
from popout.rendering.morphology import dilate, erode

INPUT_SCALE = 2.2  # relative to the model's own input size
CROP_MARGIN = 0.08  # of the subject's longer side
MAX_GROWTH_FRACTION = 0.03  # of the crop's side: how far the second pass may extend the first pass's mask
MIN_LOST_RADIUS_FRACTION = 0.035  # of the crop's side: a thicker difference at the outline is a lost part
OPENWORK_RADIUS_FRACTION = 0.015  # of the crop's side
FULL_WEIGHT_DENSITY = 0.12  # of uncertain pixels; colors have no weight under half of this
COLOR_WEIGHT = 3.0  # in logits for each unit of log likelihood ratio
THIN_PART_LOGIT = 3.0  # added on the first pass's thin parts, which the second pass tends to drop
MAX_ISLAND_FRACTION = 1e-4  # of the crop's area
MIN_PROBABILITY = 0.01  # limits the network's logits in openwork


def refine_detail(runner: NetworkRunner, pixels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return a finer float32 map of uint8 (H, W, C) `pixels`, of the subject that `probabilities` shows."""
    image_size = pixels.shape[1], pixels.shape[0]
    subject = find_bounding_box(probabilities > 0.5)
    if subject is None:
        return probabilities
    start, end = np.reshape(subject, (2, 2)) * np.divide(image_size, probabilities.shape[::-1])
    margin = CROP_MARGIN * (end - start).max()
    box = Box(*np.floor(start - margin).astype(int).tolist(), *np.ceil(end + margin).astype(int).tolist())
    box = box.clip(image_size)
    size = runner.get_scaled_size(INPUT_SCALE)
    fine = runner.run([pixels[box.slices]], size)[0]
    coarse = resize(probabilities[get_window(box, image_size, probabilities.shape)], (size, size))
    rgb = resize(pixels[box.slices], (size, size))[..., :3]
    fine = apply_color_model(rgb, coarse, merge_passes(coarse, fine))
    merged = remove_islands(merge_passes(coarse, fine), coarse)  # colors, too, can drop a part, such as a black helmet
    return paste_crops(probabilities, [(box, merged)], image_size)


def merge_passes(coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
    """Return the edges and holes of `fine`, within the choice of objects of `coarse`. Both are (S, S).

    The network was not trained at the larger size, so there it can drop a part of the subject or add another object.
    """
    side, coarse_mask, fine_mask = len(fine), coarse > 0.5, fine > 0.5
    merged = fine * (compute_distance(coarse_mask) <= MAX_GROWTH_FRACTION * side)
    background = Regions.from_mask(~fine_mask, connectivity=4)
    is_outside = background.create_mask(background.touches_border)
    radius = MIN_LOST_RADIUS_FRACTION * side
    is_lost = coarse_mask & is_outside
    lost_regions = Regions.from_mask(erode(is_lost, 1), connectivity=4)
    lost_parts = lost_regions.create_mask(lost_regions.count_pixels(compute_distance(~is_lost) > radius) > 0)
    if lost_parts.any():
        restored = np.clip(3 - compute_distance(lost_parts) / radius, 0, 1)
        merged = cv2.max(merged, coarse * restored)
    return merged


def apply_color_model(rgb: np.ndarray, coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
    """Return `fine` with its openwork decided also by the image's own foreground and background colors.

    Openwork is where the passes are uncertain or disagree over an area, and not just along an outline. `rgb` is uint8
    (S, S, 3), and both maps are float32 (S, S).
    """
    side, mask = len(fine), fine > 0.5
    radius = max(1, round(OPENWORK_RADIUS_FRACTION * side))
    hull = erode(dilate(mask | (coarse > 0.5), radius), radius + radius // 2)
    is_uncertain = hull & (((fine > 0.02) & (fine < 0.98)) | (mask != (coarse > 0.5)))
    density = cv2.GaussianBlur(is_uncertain.astype(np.float32), (0, 0), radius)
    weights = np.clip(density / FULL_WEIGHT_DENSITY * 2 - 1, 0, 1) * dilate(hull, 1)
    foreground = erode(mask, 2) & (weights < 0.5)
    background = ~dilate(mask, 2) & dilate(hull, 3 * radius)
    if not (weights.any() and foreground.any() and background.any()):
        return fine
    evidence = cv2.GaussianBlur(compute_log_likelihood_ratio(rgb, foreground, background), (0, 0), 0.7)
    thin_parts = coarse * ~dilate(erode(coarse > 0.5, radius), radius + 2)
    clipped = fine.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    logits = np.log(clipped / (1 - clipped)) + weights * (COLOR_WEIGHT * evidence + THIN_PART_LOGIT * thin_parts)
    return np.where(weights > 0, 1 / (1 + np.exp(-logits)), fine)


def remove_islands(fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    """Return `fine` without its tiny regions, and without those that `coarse` does not overlap."""
    regions = Regions.from_mask(fine > 0.5, connectivity=8)
    is_kept = (regions.count_pixels(coarse > 0.5) > 0) & (regions.areas > MAX_ISLAND_FRACTION * fine.size)
    return fine * dilate(regions.create_mask(is_kept), 3) if is_kept[1:].any() else coarse
