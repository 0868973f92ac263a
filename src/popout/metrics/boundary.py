"""Metrics of the object's boundary. Both arguments are uint8 (H, W) masks of 0 and 255."""

import math

import cv2
import numpy as np

BOUNDARY_WIDTH_FRACTION = 0.02  # of the image diagonal
RADIUS_COUNT = 5
MAX_RADIUS_DIVISOR = 300  # the radii approach (width + height) / 300


def compute_boundary_iou(prediction: np.ndarray, ground_truth: np.ndarray) -> float:
    """Return the IoU of the two masks' inner boundary bands (Cheng et al., CVPR 2021), or 0 if both are empty."""
    band_width = max(round(BOUNDARY_WIDTH_FRACTION * math.hypot(*ground_truth.shape)), 1)
    kernel = np.ones((2 * band_width + 1,) * 2, np.uint8)
    predicted_band, true_band = (
        mask - cv2.erode(mask, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
        for mask in (prediction, ground_truth)
    )
    return cv2.countNonZero(predicted_band & true_band) / max(cv2.countNonZero(predicted_band | true_band), 1)


def compute_mean_boundary_accuracy(prediction: np.ndarray, ground_truth: np.ndarray) -> float:
    """Return the pixel accuracy near the true boundary, averaged over five radii (Cheng et al., CVPR 2020).

    Empty or full ground truth has no boundary, so its accuracy is taken over the whole image.
    """
    is_correct = prediction == ground_truth
    if ground_truth.min() == ground_truth.max():
        return float(is_correct.mean())
    radius_step = (sum(ground_truth.shape) / MAX_RADIUS_DIVISOR - 1) / RADIUS_COUNT
    radii = [1 + int(radius_step * index) for index in range(RADIUS_COUNT)]
    accuracies = {}
    for radius in set(radii):
        kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
        accuracies[radius] = float(is_correct[cv2.morphologyEx(ground_truth, cv2.MORPH_GRADIENT, kernel) > 0].mean())
    return sum(accuracies[radius] for radius in radii) / RADIUS_COUNT
