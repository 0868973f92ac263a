"""Weighted F (Margolin et al., CVPR 2014), computed only around the object and where the background has errors."""

import math

import cv2
import numpy as np

from popout.metrics.distances import MAX_DISTANCE, SEGMENT_LENGTH, compute_segment_distances, propagate_nearest_values
from popout.metrics.histograms import Histograms

BLUR_RADIUS = 3
BLUR_SIGMA = 5
BLUR_KERNEL = cv2.getGaussianKernel(2 * BLUR_RADIUS + 1, BLUR_SIGMA)
DECAY = math.log(0.5) / 5  # an error at distance d from the object has the weight 2 - exp(DECAY * d)
ATTENUATIONS = np.exp(DECAY * np.sqrt(np.arange(1 << 15, dtype=np.float32)))  # by squared distance
# The time of `compute_segment_distances`, per segment and per call, where 1 is that of a full transform per segment.
SPARSE_SEGMENT_COST = 2.5
SPARSE_CALL_COST = 1200


def compute_weighted_f(histograms: Histograms) -> float:
    """Return the weighted F-measure with beta = 1, or 0 for empty ground truth.

    Distances above `MAX_DISTANCE` count as infinite, which changes the result by less than 6e-7.
    """
    if not histograms.foreground_count:
        return 0.0
    near, far = (_expand_box(histograms.box, margin) for margin in (BLUR_RADIUS, MAX_DISTANCE))
    false_negatives = _sum_foreground_error(histograms, near) / histograms.span
    false_positives = 2 * float(histograms.counts[0] @ np.arange(256))
    false_positives -= _sum_attenuated_error(histograms, far)
    true_positives = max(histograms.foreground_count - false_negatives, 0)
    return 2 * true_positives / (2 * true_positives + false_negatives + false_positives / histograms.span)


def _expand_box(box: tuple[slice, slice], margin: int) -> tuple[slice, slice]:
    rows, columns = (slice(max(extent.start - margin, 0), extent.stop + margin) for extent in box)
    return rows, columns


def _sum_foreground_error(histograms: Histograms, window: tuple[slice, slice]) -> float:
    """Return the sum of the foreground's errors, where each pixel counts at most as its blurred neighborhood."""
    ground_truth = histograms.ground_truth[window].copy()
    error = histograms.span - histograms.prediction[window]
    error &= ground_truth
    propagated = propagate_nearest_values(error, ground_truth)
    blurred = cv2.sepFilter2D(propagated, cv2.CV_32F, BLUR_KERNEL, BLUR_KERNEL, borderType=cv2.BORDER_CONSTANT)
    return cv2.sumElems(np.minimum(blurred, error.astype(np.float32), out=blurred))[0]


def _sum_attenuated_error(histograms: Histograms, window: tuple[slice, slice]) -> float:
    """Return the sum of the background's errors in `window`, each times exp(DECAY * distance to the foreground)."""
    error, ground_truth = histograms.background_error[window], histograms.ground_truth[window]
    padded = cv2.copyMakeBorder(error, 0, 0, 0, -error.shape[1] % SEGMENT_LENGTH, cv2.BORDER_CONSTANT)
    segments = padded.reshape(-1, SEGMENT_LENGTH)
    words = segments.view(np.uint64)
    indices = np.flatnonzero((words[:, 0] | words[:, 1]) != 0)
    if not len(indices):
        return 0.0
    if SPARSE_SEGMENT_COST * len(indices) + SPARSE_CALL_COST > len(segments):
        attenuation = _compute_distance_transform(ground_truth)
        attenuation *= DECAY
        cv2.exp(attenuation, dst=attenuation)
        attenuation *= error
        return cv2.sumElems(attenuation)[0]
    rows, columns = np.divmod(indices * SEGMENT_LENGTH, padded.shape[1])
    foreground_columns = slice(histograms.box[1].start - window[1].start, histograms.box[1].stop - window[1].start)
    attenuation = ATTENUATIONS.take(compute_segment_distances(ground_truth, rows, columns, foreground_columns))
    return cv2.sumElems(attenuation * segments.take(indices, axis=0).T)[0]


def _compute_distance_transform(ground_truth: np.ndarray) -> np.ndarray:
    """Return each pixel's exact distance to the foreground, float32 (H, W)."""
    was_enabled = cv2.ipp.useIPP()
    cv2.ipp.setUseIPP(False)  # OpenCV's own transform is faster than IPP's; the setting is thread-local
    try:
        return cv2.distanceTransform(~ground_truth, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    finally:
        cv2.ipp.setUseIPP(was_enabled)
