"""The boundary and matting metrics against direct SciPy implementations of their published definitions."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, stats

from popout import Accumulator


def compute_reference_boundary_iou(prediction, mask):
    width = max(round(0.02 * np.hypot(*mask.shape)), 1)
    distances = (ndimage.distance_transform_cdt(np.pad(x, 1), "chessboard")[1:-1, 1:-1] for x in (prediction, mask))
    first, second = ((distance > 0) & (distance <= width) for distance in distances)
    return (first & second).sum() / (first | second).sum()


def compute_reference_boundary_accuracy(prediction, mask):
    accuracies = []
    for step in range(5):
        radius = 1 + int((sum(mask.shape) / 300 - 1) / 5 * step)
        y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
        disk = np.abs(x) <= np.rint(np.sqrt(radius**2 - y**2))
        band = ndimage.binary_dilation(mask, disk) & ndimage.binary_dilation(~mask, disk)
        accuracies.append((prediction == mask)[band].mean())
    return np.mean(accuracies)


def compute_reference_gradient_error(prediction, matte, sigma=1.4):
    radius = np.ceil(sigma * np.sqrt(-2 * np.log(np.sqrt(2 * np.pi) * sigma * 0.01)))
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    kernel = -x * stats.norm.pdf(x, scale=sigma) * stats.norm.pdf(y, scale=sigma)
    kernel /= np.sqrt(np.sum(kernel**2))
    first, second = (
        np.hypot(*(ndimage.convolve(image, oriented, mode="nearest") for oriented in (kernel, kernel.T)))
        for image in (prediction, matte)
    )
    return np.sum((first - second) ** 2) / 1000


@settings(max_examples=12)
@given(seed=st.integers(0, 999), size=st.sampled_from([(40, 30), (200, 130), (1100, 90)]))
def test_metrics_match_their_definitions(seed, size):
    rng = np.random.default_rng(seed)
    field = rng.normal(size=(5, 8))
    prediction, matte = (
        np.rint(255 * (2 * cv2.resize(values, size, interpolation=cv2.INTER_CUBIC)).clip(0, 1)).astype(np.uint8)
        for values in (field + rng.normal(0, 0.2, field.shape), field)
    )
    row = Accumulator("boundary,matting").update(prediction, matte)
    assert row.boundary_iou == pytest.approx(compute_reference_boundary_iou(prediction > 127, matte > 128))
    assert row.mean_boundary_accuracy == pytest.approx(
        compute_reference_boundary_accuracy(prediction > 127, matte > 128)
    )
    assert row.sad == pytest.approx(np.abs(prediction / 255 - matte / 255).sum() / 1000)
    assert row.mse == pytest.approx(np.mean((prediction / 255 - matte / 255) ** 2))
    expected_gradient_error = compute_reference_gradient_error(prediction / 255, matte / 255)
    assert row.gradient_error == pytest.approx(expected_gradient_error, rel=1e-5)


def test_matting_metrics_do_not_normalize_the_prediction(make_sample):
    mask = make_sample()[1]
    row = Accumulator("mae,mse").update(mask // 5, mask)
    assert (row.mae, row.mse) == pytest.approx((0, 0.8**2 * row.area))


def test_empty_ground_truth_has_defined_values(make_sample):
    mask = make_sample()[1]
    row = Accumulator("boundary").update(mask, 0 * mask)
    assert (row.boundary_iou, row.mean_boundary_accuracy) == pytest.approx((0, np.mean(mask == 0)))
