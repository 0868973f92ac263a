"""The metric values of one image, and the F- and E-measure at all thresholds at once."""

from collections.abc import Collection

import cv2
import numpy as np

from popout.images.mask_labels import Mask, binarize_mask
from popout.metrics.boundary import compute_boundary_iou, compute_mean_boundary_accuracy
from popout.metrics.histograms import EPS, Histograms, compute_histograms
from popout.metrics.matting import compute_gradient_error, compute_mse, compute_sad
from popout.metrics.s_measure import compute_s_measure
from popout.metrics.scores import CURVE_METRICS, ImageScores
from popout.metrics.weighted_f import compute_weighted_f

BETA_SQUARED = 0.3
CURVE, ADAPTIVE, HALF = slice(256), 256, 257  # indices into the thresholds
CURVE_THRESHOLDS = np.arange(256.0)

THRESHOLD_SWEEP_METRICS = frozenset({*CURVE_METRICS, "mean_f", "mean_e"})
THRESHOLD_METRICS = THRESHOLD_SWEEP_METRICS | {"adaptive_f", "adaptive_e", "iou", "dice"}
BOUNDARY_METRICS = {"boundary_iou": compute_boundary_iou, "mean_boundary_accuracy": compute_mean_boundary_accuracy}
MATTING_METRICS = {"sad": compute_sad, "mse": compute_mse, "gradient_error": compute_gradient_error}


def compute_image_metrics(
    prediction: np.ndarray, mask: Mask, name: str, metrics: Collection[str]
) -> tuple[ImageScores, np.ndarray | None]:
    """Score a uint8 (H, W) `prediction` against a `mask` of the same shape.

    Returns:
        The row with the requested `metrics`, and the (4, 256) curves in the order of `Curves`, or None if no metric
        needed them.
    """
    matte = prediction
    if mask.void is not None:  # whatever is predicted on a void pixel counts as correct
        matte = np.where(mask.void, np.uint8(0), prediction)
        prediction = np.where(mask.void, prediction.min(where=~mask.void, initial=255), prediction)
    ground_truth = binarize_mask(mask.values)
    values = {metric: compute(matte, mask.values) for metric, compute in MATTING_METRICS.items() if metric in metrics}
    if len(values) == len(metrics):
        return ImageScores(name, cv2.countNonZero(ground_truth) / ground_truth.size, **values), None

    histograms = compute_histograms(prediction, ground_truth)
    area, size = histograms.foreground_count, histograms.pixel_count
    background_sum, foreground_sum = (histograms.counts @ histograms.normalized_values).tolist()
    mean = (background_sum + foreground_sum) / size
    values["mae"] = (background_sum + (area - foreground_sum)) / size
    curves = None
    if not THRESHOLD_METRICS.isdisjoint(metrics):
        threshold_values, curves = _compute_threshold_metrics(histograms, mean)
        values |= threshold_values
    if "s_measure" in metrics:
        values["s_measure"] = compute_s_measure(histograms, mean)
    if "weighted_f" in metrics:
        values["weighted_f"] = compute_weighted_f(histograms)
    for metric, compute in BOUNDARY_METRICS.items():
        if metric in metrics:
            values[metric] = compute((prediction >= _find_half_cutoff(histograms)) * np.uint8(255), ground_truth)
    return ImageScores(name, area / size, **{key: value for key, value in values.items() if key in metrics}), curves


def compute_f_measure(precision: np.ndarray, recall: np.ndarray) -> np.ndarray:
    """Return the F-measure with `BETA_SQUARED`, or 0 where both arguments are 0."""
    return (1 + BETA_SQUARED) * precision * recall / np.maximum(BETA_SQUARED * precision + recall, EPS)


def _compute_threshold_metrics(histograms: Histograms, mean: float) -> tuple[dict[str, float], np.ndarray]:
    area, size = histograms.foreground_count, histograms.pixel_count
    counts_at_or_above = np.zeros((2, 257))
    counts_at_or_above[:, 255::-1] = histograms.counts[:, ::-1].cumsum(axis=1)
    false_positives, true_positives = counts_at_or_above.take(_find_cutoffs(histograms, mean), axis=1)
    precision = true_positives / np.maximum(true_positives + false_positives, 1)
    recall = true_positives / max(area, 1)
    f, e = compute_f_measure(precision, recall), _compute_e_measure(true_positives, false_positives, area, size)
    curves = np.array([precision, recall, f, e])[:, CURVE]
    (mean_f, mean_e), (max_f, max_e) = (curves[2:].sum(axis=1) / 256).tolist(), curves[2:].max(axis=1).tolist()
    iou = float(true_positives[HALF] / max(area + false_positives[HALF], 1))
    values = {"adaptive_f": float(f[ADAPTIVE]), "mean_f": mean_f, "max_f": max_f}
    values |= {"adaptive_e": float(e[ADAPTIVE]), "mean_e": mean_e, "max_e": max_e}
    return values | {"iou": iou, "dice": 2 * iou / (1 + iou)}, curves


def _find_cutoffs(histograms: Histograms, mean: float) -> np.ndarray:
    """Return the lowest pixel value that is foreground at each threshold: those of `CURVE`, `ADAPTIVE` and `HALF`."""
    values = histograms.normalized_values
    if mean and np.abs(values - 2 * mean).min() < 1e-12:
        mean = histograms.compute_pixelwise_mean()
    others = values.searchsorted(min(2 * mean, 1)), _find_half_cutoff(histograms)
    return np.concatenate([(values * 255).searchsorted(CURVE_THRESHOLDS), others])


def _find_half_cutoff(histograms: Histograms) -> int:
    return int(histograms.normalized_values.searchsorted(0.5, side="right"))


def _compute_e_measure(true_positives: np.ndarray, false_positives: np.ndarray, area: int, size: int) -> np.ndarray:
    """Return the enhanced alignment (Fan et al., IJCAI 2018) at each threshold.

    Two binary maps have four kinds of pixel, so each cell of the confusion matrix is scored once and weighted.
    """
    positives = true_positives + false_positives
    if area in (0, size):
        return (positives if area else size - positives) / (size - 1 + EPS)
    confusion = np.array([[size - area - false_positives, false_positives], [area - true_positives, true_positives]])
    centered_prediction = np.array([[0.0], [1.0]]) - positives / size
    centered_truth = np.array([[[0.0]], [[1.0]]]) - area / size
    alignment = 2 * centered_prediction * centered_truth / (centered_prediction**2 + (centered_truth**2 + EPS))
    return (confusion * (alignment + 1) ** 2).sum(axis=(0, 1)) / (4 * (size - 1))
