"""The partial distance transforms against SciPy's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from popout.metrics.distances import MAX_DISTANCE, SEGMENT_LENGTH, compute_segment_distances, propagate_nearest_values


def make_points(rng, shape, point_count):
    mask = np.zeros(shape, np.uint8)
    mask.flat[rng.integers(mask.size, size=point_count)] = 255
    return mask


@given(seed=st.integers(0, 9999), height=st.integers(1, 40), width=st.integers(1, 40), point_count=st.integers(1, 60))
def test_nearest_values_break_ties_as_scipy_does(seed, height, width, point_count):
    rng = np.random.default_rng(seed)
    mask, values = make_points(rng, (height, width), point_count), rng.integers(256, size=(height, width), dtype="u1")
    _, indices = ndimage.distance_transform_edt(mask == 0, return_indices=True)
    is_near = ndimage.maximum_filter(mask, 7) > 0
    np.testing.assert_array_equal(propagate_nearest_values(values, mask)[is_near], values[tuple(indices)][is_near])


@given(seed=st.integers(0, 9999), height=st.integers(1, 260), count=st.integers(1, 20), point_count=st.integers(1, 30))
def test_segment_distances_are_exact_up_to_the_limit(seed, height, count, point_count):
    rng = np.random.default_rng(seed)
    mask = make_points(rng, (height, count * SEGMENT_LENGTH), point_count)
    rows, segments = np.nonzero(rng.random((height, count)) < rng.uniform(0.1, 1.2))
    if len(rows):
        expected = np.rint(ndimage.distance_transform_edt(mask == 0) ** 2).reshape(height, count, -1)[rows, segments]
        actual = compute_segment_distances(mask, rows, segments * SEGMENT_LENGTH).T
        np.testing.assert_array_equal(np.minimum(actual, MAX_DISTANCE**2), np.minimum(expected, MAX_DISTANCE**2))
