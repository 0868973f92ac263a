"""Every default metric against PySODMetrics, and the cases in which popout deliberately differs from it."""

from unittest import mock

import cv2
import numpy as np
import py_sod_metrics as sod
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from popout.metrics import LABELS, Accumulator, evaluate, histograms, weighted_f

pytestmark = pytest.mark.filterwarnings(
    "ignore:This class will be removed", "ignore::RuntimeWarning:numpy", "ignore::RuntimeWarning:py_sod_metrics"
)


def compute_reference(predictions, masks):
    at_half = {"with_dynamic": False, "with_adaptive": False, "with_binary": True, "sample_based": True}
    overlap = sod.FmeasureV2({"iou": sod.IOUHandler(**at_half), "dice": sod.DICEHandler(**at_half)})
    metrics = [sod.MAE(), sod.Fmeasure(), sod.WeightedFmeasure(), sod.Emeasure(), sod.Smeasure(), overlap]
    for prediction, mask in zip(predictions, masks, strict=True):
        for metric in metrics:
            metric.step(prediction, mask)
    results = {key: value for metric in metrics for key, value in metric.get_results().items()}
    precision, recall, f, e = results["pr"]["p"], results["pr"]["r"], results["fm"]["curve"], results["em"]["curve"]
    from_pr = np.nan_to_num(1.3 * precision * recall / np.where(recall > 0, 0.3 * precision + recall, 1))
    expected = {
        "mae": results["mae"],
        "adaptive_f": results["fm"]["adp"],
        "weighted_f": results["wfm"],
        "adaptive_e": results["em"]["adp"],
        "s_measure": results["sm"],
        "iou": results["iou"]["binary"],
        "dice": results["dice"]["binary"],
    }
    for name, curve in (("f", f), ("f_from_pr", from_pr), ("e", e)):
        expected |= {f"mean_{name}": curve.mean(), f"max_{name}": curve.max()}
    return expected, np.array([precision, recall, f, e])[:, ::-1]


def assert_equal_to_reference(predictions, masks):
    scores = evaluate(predictions, masks)
    expected, curves = compute_reference(predictions, masks)
    assert expected.keys() == LABELS.keys()
    if np.isnan(expected["s_measure"]):
        del expected["s_measure"]
        assert 0 <= scores.s_measure <= 1
    assert {key: getattr(scores, key) for key in expected} == pytest.approx(expected, abs=1e-6, rel=1e-12)
    np.testing.assert_allclose(scores.curves, curves, atol=1e-9, rtol=1e-12)


@st.composite
def draw_small_pair(draw):
    shape = draw(st.tuples(st.integers(1, 20), st.integers(1, 20)))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    prediction = draw(arrays(np.uint8, shape) | st.just(rng.integers(256, size=shape, dtype=np.uint8)))
    mask = draw(arrays(bool, shape) | st.floats(0, 1).map(lambda fraction: rng.random(shape) < fraction))
    return prediction, mask * np.uint8(255)


@settings(max_examples=300)
@given(draw_small_pair())
def test_small_maps(pair):
    assert_equal_to_reference([pair[0]], [pair[1]])


@given(st.integers(0, 9999))
def test_segment_distances_score_as_the_full_transform(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 300, 2)
    mask = np.zeros(shape, np.uint8)
    mask.flat[rng.integers(mask.size, size=3)] = 255
    mask = cv2.dilate(mask, np.ones(rng.integers(1, 40, 2), np.uint8))
    prediction = mask | rng.integers(256, size=shape, dtype=np.uint8) * (rng.random(shape) < 0.05)
    values = []
    for call_cost in (-np.inf, np.inf):
        with mock.patch.object(weighted_f, "SPARSE_CALL_COST", call_cost):
            values.append(Accumulator("weighted_f").update(prediction, mask).weighted_f)
    assert values[0] == pytest.approx(values[1], abs=6e-7)


def make_degenerate_map(kind, shape):
    image = np.full(shape, {"full": 255, "gray": 77, "half": 128}.get(kind, 0), np.uint8)
    if kind in ("corner", "center", "last"):
        image[{"corner": (0, 0), "center": (shape[0] // 2, shape[1] // 2), "last": (-1, -1)}[kind]] = 255
    return image


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (31, 42)])
@pytest.mark.parametrize("mask_kind", ["empty", "full", "half", "corner", "center", "last"])
def test_empty_full_constant_and_one_pixel_maps(shape, mask_kind):
    for prediction in ("empty", "full", "gray", "half", "corner", "center", "last"):
        assert_equal_to_reference([make_degenerate_map(prediction, shape)], [make_degenerate_map(mask_kind, shape)])


def test_value_equal_to_the_adaptive_threshold():
    rng = np.random.default_rng(0)
    for value in range(40, 250, 7):
        values = [255, value, value, *[0] * 6, 3 * value - 255] if value > 85 else [255, 255 - value, *[0] * 10]
        prediction = rng.permutation(np.clip(values, 0, 255).astype(np.uint8)).reshape(2, -1)
        assert_equal_to_reference([prediction], [(prediction > 0) * np.uint8(255)])


@pytest.mark.parametrize("noise_amplitude", [0, 1, 60])
def test_image_sized_maps(make_sample, noise_amplitude):
    """Without noise, distances are computed for a few segments; with noise, for the expected_row image."""
    rng = np.random.default_rng(noise_amplitude)
    masks = [np.pad(make_sample(seed, (90, 70))[1], ((seed * 60, 30), (10, seed * 120))) for seed in range(3)]
    masks = [cv2.GaussianBlur(mask, (3, 3), 0) for mask in masks]
    soft = [cv2.GaussianBlur(np.roll(mask, 4, axis=1), (0, 0), 3) // 2 + 9 for mask in masks]
    predictions = [values + rng.integers(noise_amplitude + 1, size=values.shape, dtype=np.uint8) for values in soft]
    assert_equal_to_reference(predictions, masks)


@pytest.mark.parametrize("gap", [10, 60, 94, 99, 200])
def test_false_positive_at_a_distance(gap):
    mask = np.zeros((120, 600), np.uint8)
    cv2.circle(mask, (50, 60), 30, 255, -1)
    prediction = mask.copy()
    prediction[40:90, 80 + gap : 110 + gap] = 255
    assert_equal_to_reference([prediction], [mask])


def test_maps_wider_than_4096_pixels():
    mask = np.zeros((12, 6000), np.uint8)
    mask[3:6, 5:9] = mask[4:9, 5901:5950] = mask[2, 5890] = 255
    assert_equal_to_reference([cv2.GaussianBlur(mask, (0, 0), 3)], [mask])


def test_blockwise_histograms_give_the_same_row(make_sample, monkeypatch):
    image, mask = make_sample()
    expected_row = Accumulator().update(image[..., 0], mask)
    monkeypatch.setattr(histograms, "MAX_EXACT_COUNT", 500)
    assert Accumulator().update(image[..., 0], mask) == expected_row


def test_s_measure_is_defined_for_a_centroid_in_the_last_row():
    mask = np.zeros((8, 8), np.uint8)
    mask[-1, 2:6] = 255
    assert np.isnan(compute_reference([mask], [mask])[0]["s_measure"])
    assert evaluate([mask], [mask]).s_measure == pytest.approx(1)
