"""The S-measure (Fan et al., ICCV 2017), from integer sums of pixel values, so that no variance loses precision."""

import math

import cv2
import numpy as np

from popout.metrics.histograms import EPS, Histograms

VALUE_POWERS = np.arange(256)[:, None] ** np.arange(3)  # (256, 3): 1, value and value squared


def compute_s_measure(histograms: Histograms, mean: float) -> float:
    """Return the S-measure of a prediction whose normalized mean is `mean`."""
    if histograms.foreground_count == 0:
        return 1 - mean
    if histograms.foreground_count == histograms.pixel_count:
        return mean
    object_term = sum(
        _score_object(moments, histograms.span, target)
        for target, moments in enumerate((histograms.counts @ VALUE_POWERS).tolist())
    )
    region_term = sum(_score_region(histograms, quadrant) for quadrant in _split_quadrants(histograms))
    return max((object_term + region_term) / (2 * histograms.pixel_count), 0.0)


def _split_quadrants(histograms: Histograms) -> list[tuple[slice, slice]]:
    """Return the four regions that are split after the foreground's rounded centroid."""
    sums = (cv2.reduce(histograms.box_truth, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel() for axis in (0, 1))
    x, y = (
        round(int(line @ np.arange(extent.start, extent.stop)) / (255 * histograms.foreground_count)) + 1
        for line, extent in zip(sums, histograms.box[::-1], strict=True)
    )
    return [(rows, columns) for rows in (slice(y), slice(y, None)) for columns in (slice(x), slice(x, None))]


def _score_object(moments: list[int], span: int, target: int) -> float:
    """Return how close to `target` and how uniform the background or the foreground is, times its pixel count."""
    count, total, squares = moments
    similarity = 1 - abs(target - total / (count * span))
    deviation = math.sqrt((count * squares - total**2) / (count * max(count - 1, 1))) / span
    return count * 2 * similarity / (similarity**2 + 1 + deviation + EPS)


def _score_region(histograms: Histograms, quadrant: tuple[slice, slice]) -> float:
    """Return the structural similarity of prediction and ground truth in `quadrant`, times its pixel count."""
    prediction, span = histograms.prediction[quadrant], histograms.span
    if not (count := prediction.size):
        return 0.0
    total, squares = (round(cv2.norm(prediction, norm)) for norm in (cv2.NORM_L1, cv2.NORM_L2SQR))
    area = cv2.countNonZero(histograms.ground_truth[quadrant])
    overlap = total - round(cv2.norm(histograms.background_error[quadrant], cv2.NORM_L1))
    scatter, truth_scatter = count * squares - total**2, area * (count - area)
    if not scatter and not truth_scatter:
        # Both are constant, which scores 1. PySODMetrics gives 0 where its mean has a rounding error.
        if total in (0, count * span):
            return count
        return count * (histograms.compute_pixelwise_mean(quadrant) == histograms.normalized_values[total // count])
    divisor = count * (count - 1)
    mean, truth_mean = total / (count * span), area / count
    covariance = (count * overlap - total * area) / (divisor * span)
    variance_sum = (scatter / span**2 + truth_scatter) / divisor
    return count * 4 * mean * truth_mean * covariance / ((mean**2 + truth_mean**2) * variance_sum + EPS)
