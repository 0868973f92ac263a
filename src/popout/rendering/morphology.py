"""Binary morphology, and the removal of specks and pinholes from a matte."""

import cv2
import numpy as np

from popout.rendering.cropping import MIN_VISIBLE_ALPHA, Box, find_bounding_box

FAINT_ALPHA = 0.06  # a pixel this close to 0 or 1 does not connect regions
FAINT_RADIUS = 5  # how far such pixels may extend a region
CONFIDENT_PRIOR = 0.9  # above this, a patch of the background's color is a highlight or a pattern, not a gap
MAX_FRAGMENT_EXTENT = 6
MAX_NOISE_EXTENT = 2  # in image pixels: an island this small is noise even within a translucent edge
MIN_PART_AREA, MIN_GAP_AREA = 16, 16  # in pixels at the refiner's resolution


def dilate(array: np.ndarray, radius: int) -> np.ndarray:
    """Return the maximum of a bool or numeric (H, W) array over squares of side 2 * radius + 1."""
    kernel = np.ones((2 * radius + 1,) * 2, np.uint8)
    return cv2.dilate(array.view(np.uint8), kernel).view(bool) if array.dtype == bool else cv2.dilate(array, kernel)


def erode(mask: np.ndarray, radius: int) -> np.ndarray:
    """Return the pixels of a bool mask whose whole square neighborhood is in it. The border does not erode it."""
    return cv2.erode(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)).view(bool)


def find_weak_regions(is_member: np.ndarray, is_evidence: np.ndarray, min_count: int, connectivity: int) -> np.ndarray:
    """Return the connected regions of `is_member` that have fewer than `min_count` pixels of `is_evidence`."""
    label_count, labels = cv2.connectedComponents(is_member.view(np.uint8), connectivity=connectivity)
    is_weak = np.bincount(labels[is_evidence & is_member], minlength=label_count) < min_count
    is_weak[0] = False
    return is_weak.take(np.asarray(labels, np.int32)) if is_weak.any() else np.zeros_like(is_member)


def find_specks(alpha: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the visible pixels of `alpha` that are not connected to a part that `prior` also calls foreground."""
    is_visible = alpha > FAINT_ALPHA
    is_supported = (alpha > 0.5) & (prior > 0.5)
    min_area = min(MIN_PART_AREA, int(np.count_nonzero(is_supported)) // MIN_PART_AREA + 1)  # keeps a tiny object
    specks = find_weak_regions(is_visible, is_supported, min_area, connectivity=8)
    return specks | ~dilate(is_visible & ~specks, FAINT_RADIUS)


def find_pinholes(alpha: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the translucent pixels of `alpha` that are not connected to a gap of which `prior` shows some sign."""
    is_translucent = alpha < 1 - FAINT_ALPHA
    pinholes = find_weak_regions(
        is_translucent, (alpha < 0.5) & (prior < CONFIDENT_PRIOR), MIN_GAP_AREA, connectivity=4
    )
    return pinholes | ~dilate(is_translucent & ~pinholes, FAINT_RADIUS)


def remove_fragments(rgba: np.ndarray, rgb: np.ndarray, pixel_size: float) -> None:
    """Remove, in place, the tiny isolated islands and holes that texture leaves beside an edge at full resolution.

    `rgb` has the image's own colors, and `pixel_size` is the side of one of the refiner's pixels.
    """
    for threshold in (127, MIN_VISIBLE_ALPHA):
        alpha = cv2.extractChannel(rgba, 3)
        mask = (alpha > threshold).view(np.uint8)
        contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        rectangles = [cv2.boundingRect(contour) for contour in contours]
        extents = [max(rectangle[2:]) for rectangle in rectangles]
        max_extent = min(MAX_FRAGMENT_EXTENT * pixel_size, max(extents, default=0) / MAX_FRAGMENT_EXTENT)
        for index in np.flatnonzero(np.less_equal(extents, max_extent)):
            left, top, width, height = rectangles[index]
            box = Box(left, top, left + width, top + height).expand(round(4 * pixel_size)).clip(alpha.shape[::-1])
            is_hole, surrounding = hierarchy[0, index, 3] >= 0, int(np.median(alpha[box.slices]))
            # A fragment of hair is not isolated: it has more translucent hair around it.
            if (255 - surrounding if is_hole else surrounding) <= threshold / 2:
                polygon = contours[index] - (box.left, box.top)
                is_fragment = cv2.fillPoly(np.zeros(box.size[::-1], np.uint8), [polygon], (1,)).view(bool)
                rgba[box.slices][is_fragment, :3] = rgb[box.slices][is_fragment] * (surrounding > 0)
                rgba[box.slices][is_fragment, 3] = surrounding
            elif not is_hole and extents[index] <= MAX_NOISE_EXTENT:
                noise = rgba[top : top + height, left : left + width, 3]
                np.minimum(noise, threshold, out=noise)


def clean_matte(rgba: np.ndarray, rgb: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Remove the specks and pinholes of a small cut-out of `rgb` in place. `prior` is the map at the same size."""
    alpha = cv2.extractChannel(rgba, 3)
    if (box := find_bounding_box(alpha)) is None:
        return rgba
    region = box.expand(2 * FAINT_RADIUS).clip(alpha.shape[::-1]).slices
    opacity, prior = alpha[region] / np.float32(255), prior[region]
    if np.any((opacity > 0.5) & (prior > 0.5)):
        opaque = cv2.cvtColor(rgb[region], cv2.COLOR_RGB2RGBA)
        filled = cv2.copyTo(opaque, find_pinholes(opacity, prior).view(np.uint8), rgba[region])
        rgba[region] = cv2.copyTo(filled, (~find_specks(opacity, prior)).view(np.uint8))
        remove_fragments(rgba[region], rgb[region], MAX_NOISE_EXTENT / MAX_FRAGMENT_EXTENT)
    return rgba
