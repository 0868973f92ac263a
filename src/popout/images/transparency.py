"""Telling an existing cut-out from a photo that only has transparent corners or borders."""

import cv2
import numpy as np

MIN_BOX_FILL = 0.88  # a rounded square fills this much of its bounding box at a corner radius of 37 %
MIN_CONVEXITY = 0.99
MIN_FRAME_COVERAGE = 0.6


def is_cutout_alpha(alpha: np.ndarray) -> bool:
    """Return whether uint8 (H, W) `alpha` outlines an object.

    It does not if the opaque region is a solid, possibly rounded rectangle that covers most of the image, spans it in
    one direction, or has a border of constant width.
    """
    opaque = (alpha > alpha.max() // 2).view(np.uint8)
    left, top, width, height = cv2.boundingRect(opaque)
    opaque_area = cv2.countNonZero(opaque)
    if not opaque_area or opaque_area < MIN_BOX_FILL * width * height:
        return True
    contours = cv2.findContours(opaque, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if opaque_area < MIN_CONVEXITY * cv2.contourArea(cv2.convexHull(np.concatenate(contours))):
        return True
    image_height, image_width = alpha.shape
    borders = left, top, image_width - left - width, image_height - top - height
    spans_image = width == image_width or height == image_height
    return not (spans_image or max(borders) - min(borders) <= 1 or width * height >= MIN_FRAME_COVERAGE * alpha.size)
