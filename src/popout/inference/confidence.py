"""Estimating a mask's IoU with the true mask from the statistics of its saliency map."""

from functools import cache
from pathlib import Path

import cv2
import msgspec
import numpy as np

from popout.inference.regions import Regions
from popout.rendering.morphology import dilate, erode

CALIBRATION_PATH = Path(__file__).with_name("confidence.json")  # written by benchmarks/calibrate_confidence.py
STATISTICS_SIDE = 144  # maps are subsampled to about this size


@cache
def read_calibrations() -> dict[str, tuple[float, ...]]:
    """Return the weights of `compute_map_statistics` for each calibrated model's name."""
    return msgspec.json.decode(CALIBRATION_PATH.read_bytes(), type=dict[str, tuple[float, ...]])


def compute_expected_iou(probabilities: np.ndarray) -> float:
    """Return the IoU that the mask would have if the float32 `probabilities` were calibrated, or 0 if it is empty."""
    is_inside = probabilities > 0.5
    area, intersection = int(np.count_nonzero(is_inside)), float(probabilities.sum(where=is_inside))
    return min(1.0, intersection / (area + float(probabilities.sum()) - intersection)) if area else 0.0


def compute_certainty(probabilities: np.ndarray) -> float:
    """Return the fraction of a map's pixels above 0.05 that are above 0.95, or 0 for an empty map."""
    return int(np.count_nonzero(probabilities > 0.95)) / max(1, int(np.count_nonzero(probabilities > 0.05)))


def compute_map_statistics(probabilities: np.ndarray) -> np.ndarray:
    """Return the regressors of the calibration for a float32 map that has a pixel above 0.5."""
    step = max(1, len(probabilities) // STATISTICS_SIDE)
    samples = np.ascontiguousarray(probabilities[::step, ::step])
    mask = samples > 0.5
    area = np.count_nonzero(mask) + 1
    distant = samples[~dilate(mask, 3)]
    interior = samples[erode(mask, 2)]
    region_areas = Regions.from_mask(mask, connectivity=8).areas[1:]
    moments = cv2.moments(mask.view(np.uint8), binaryImage=True)
    eccentricity = np.hypot(moments["m10"] / area / mask.shape[1] - 0.5, moments["m01"] / area / mask.shape[0] - 0.5)
    ratios = [
        1 - compute_expected_iou(samples),
        np.count_nonzero(distant > 1e-2) / area,  # a rival object that almost became salient
        np.count_nonzero(distant > 1e-4) / area,
        np.count_nonzero(distant > 1e-6) / area,
        np.count_nonzero(interior < 1 - 1e-4) / area,  # a part that almost became background
        1 - (region_areas.max(initial=0) + 1) / area,
        1 - interior.size / area,  # thin structures
        area / mask.size,
    ]
    border_fraction = np.mean([side.mean() for side in (mask[0], mask[-1], mask[:, 0], mask[:, -1])])
    return np.array([1, *np.log(np.add(ratios, 0.01)), eccentricity, border_fraction])


def estimate_confidence(probabilities: np.ndarray, calibration: tuple[float, ...] | None) -> float:
    """Return the estimated IoU of a float32 map's mask: a logistic regression if there is a `calibration`."""
    if calibration is None or probabilities.max() <= 0.5:
        return compute_expected_iou(probabilities)
    return float(1 / (1 + np.exp(-compute_map_statistics(probabilities) @ calibration)))
