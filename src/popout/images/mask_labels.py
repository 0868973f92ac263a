"""The mask policy: which pixels of an 8-bit gray ground-truth image are foreground, background and void.

Ground truth is stored either as intensities (0 to 255, foreground above `MASK_THRESHOLD`) or as labels (0 for
background, a class or instance ID for each object, and optionally a void value). `interpret_labels` tells them apart.
"""

from typing import NamedTuple

import cv2
import numpy as np

from popout.images.errors import ImageError

MASK_THRESHOLD = 128  # foreground is strictly above this value
VOID_VALUES = (255, 220)  # PASCAL VOC's void index, and its void color converted to gray
MAX_SMALL_CLASS_ID = 20  # PASCAL VOC's last class; PASCAL-S's lowest saliency grade is 21
MAX_NESTED_LABELS = 5  # more values that only rise toward the interior are a gradient
MAX_VOID_BAND_WIDTH = 10  # pixels
MAX_DIM_VALUE = 136  # a foreground value of 128 plus JPEG noise
SALIENCY_GRADES = frozenset(int(255 * votes / 12 + 0.5) for votes in range(13))  # PASCAL-S has 12 observers
NEIGHBORHOOD = np.ones((3, 3), np.uint8)


class Mask(NamedTuple):
    """Decoded ground truth.

    Attributes:
        values: uint8 (H, W) in 0 to 255. Foreground is above `MASK_THRESHOLD`, and void pixels are 0.
        void: bool (H, W), true where the annotator assigned no class; None if there is no such pixel.
    """

    values: np.ndarray
    void: np.ndarray | None = None


def binarize_mask(values: np.ndarray) -> np.ndarray:
    """Return uint8 (H, W) `values` as 255 above `MASK_THRESHOLD` and 0 elsewhere."""
    return cv2.threshold(values, MASK_THRESHOLD, 255, cv2.THRESH_BINARY)[1]


def compute_border_fraction(values: np.ndarray, threshold: int = 0) -> float:
    """Return the fraction of the outermost rows and columns of (H, W) `values` that is above `threshold`."""
    border = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    return np.count_nonzero(border > threshold) / len(border)


def interpret_labels(values: np.ndarray) -> Mask:
    """Convert uint8 (H, W) `values` to a `Mask`: labels become 0 and 255, and intensities are returned unchanged.

    Raises:
        ImageError: `values` holds several class IDs but no 0, so the background class is unknown.
    """
    maximum = int(values.max())
    if maximum in VOID_VALUES and _is_void_value(values, maximum):
        void = values == maximum
        return Mask(((values > 0) & ~void) * np.uint8(255), void)
    if maximum in (0, 255):
        return Mask(values)
    distinct_values = np.flatnonzero(cv2.calcHist([values], [0], None, [256], [0, 256])).tolist()
    if distinct_values[0] > 0 and maximum > 1:
        if len(distinct_values) > 1 and maximum <= MAX_SMALL_CLASS_ID:
            raise ImageError(
                f"it holds the class IDs {', '.join(map(str, distinct_values))} and no 0, so the background class "
                "is unknown; save the background as 0"
            )
        return Mask(values)
    if len(distinct_values) <= 2:
        return Mask(values if maximum > MASK_THRESHOLD else (values > 0) * np.uint8(255))
    if SALIENCY_GRADES.issuperset(distinct_values):
        return Mask(values)
    if _is_label_map(values, distinct_values):
        return Mask((values > 0) * np.uint8(255))
    return Mask(_rescale_dim_foreground(values, maximum))


def _is_void_value(values: np.ndarray, maximum: int) -> bool:
    """Return whether `maximum` marks void pixels around class IDs, rather than the object itself."""
    max_class_id = int((values + np.uint8(256 - maximum)).max()) - (256 - maximum)  # `maximum` wraps around to 0
    if not 0 < max_class_id <= MASK_THRESHOLD:
        return False
    labeled, void = (values > 0) & (values < maximum), values == maximum
    labeled_count, void_count = np.count_nonzero(labeled), np.count_nonzero(void)
    has_small_ids = max_class_id <= MAX_SMALL_CLASS_ID
    if not has_small_ids and labeled_count < void_count / 4:
        return False
    band_kernel = np.ones((MAX_VOID_BAND_WIDTH + 1,) * 2, np.uint8)
    is_thin = cv2.countNonZero(cv2.erode(void.view(np.uint8), band_kernel)) < 0.25 * void_count
    if not has_small_ids and not is_thin:
        return False
    outline = cv2.dilate(labeled.view(np.uint8), NEIGHBORHOOD).view(bool) & ~labeled
    if void[outline].mean() > 0.75 and (is_thin or not values.all()):
        return True
    is_flat = cv2.morphologyEx(values, cv2.MORPH_GRADIENT, NEIGHBORHOOD) == 0
    if is_flat[labeled].mean() < 0.25:  # resampling or compression noise around an object of 255
        return False
    if has_small_ids and compute_border_fraction(labeled) < 0.5:  # otherwise a background that is almost black
        return True
    return bool(is_thin) and compute_border_fraction(void) > 0.9


def _is_label_map(values: np.ndarray, distinct_values: list[int]) -> bool:
    """Return whether regions step directly from 0 to their own value, as labels do and soft edges do not."""
    if distinct_values[-1] > MASK_THRESHOLD and len(distinct_values) > MAX_SMALL_CLASS_ID:
        return False
    edge = (values > 0) & (cv2.erode(values, NEIGHBORHOOD) == 0)
    edge_values = values[edge]
    is_gradient = len(distinct_values) > MAX_NESTED_LABELS and np.mean(edge_values > distinct_values[-1] / 4) < 0.05
    return not is_gradient and bool(np.mean(cv2.dilate(values, NEIGHBORHOOD)[edge] == edge_values) > 0.8)


def _rescale_dim_foreground(values: np.ndarray, maximum: int) -> np.ndarray:
    """Scale one dim foreground value with antialiased or JPEG edges to 255. Other images are returned unchanged."""
    foreground = values[values > maximum // 2]
    plateau = float(np.median(foreground))
    is_uniform = np.mean(np.abs(foreground - plateau) <= max(1, plateau / 16)) > 0.6
    return cv2.convertScaleAbs(values, alpha=255 / plateau) if is_uniform and plateau <= MAX_DIM_VALUE else values
