"""Confidence, with and without a calibration."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import floats

from popout.inference.confidence import compute_expected_iou, estimate_confidence, read_calibrations


def create_disc_map(sharpness):
    distances = np.hypot(*np.ogrid[-150:150, -150:150])
    return (1 / (1 + np.exp(np.clip((distances - 80) * sharpness, -20, 20)))).astype(np.float32)


def test_expected_iou_has_the_documented_value():
    assert compute_expected_iou(np.float32([[0.9, 0.7, 0.4, 0]])) == pytest.approx(1.6 / 2.4)
    assert compute_expected_iou(np.float32([[0.5, 0.1]])) == 0


@pytest.mark.parametrize("name", ["accurate", "fast"])
def test_builtin_calibration_ranks_uncertain_maps_lower(name):
    calibration, certain = read_calibrations()[name], create_disc_map(3)
    confidence = estimate_confidence(certain, calibration)
    assert confidence > 0.9
    for uncertain in (cv2.circle(certain.copy(), (40, 40), 38, 0.4, -1), create_disc_map(0.1)):
        assert estimate_confidence(uncertain, calibration) < confidence - 0.03


@given(arrays(np.float32, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=floats(0, 1, width=32)))
def test_confidence_is_a_fraction_for_any_map(probabilities):
    for calibration in (None, read_calibrations()["fast"]):
        assert 0 <= estimate_confidence(probabilities, calibration) <= 1
