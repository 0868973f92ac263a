import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popout.inference.undecided_regions import fill_undecided_holes, remove_distractors
from tests.helpers.matting_samples import create_map

SUBJECT = create_map((80, 40, 190, 190))


@pytest.mark.parametrize("connection", [create_map(), create_map((50, 60, 80, 63))], ids=["separate", "touching"])
def test_undecided_object_beside_the_subject_is_removed(connection):
    ring = create_map((10, 40, 50, 80)) - 0.8 * create_map((14, 44, 46, 76))
    cleaned = remove_distractors(SUBJECT + connection + ring)
    assert not cleaned[:, :50].any()
    assert np.array_equal(cleaned[:, 80:], SUBJECT[:, 80:])


@pytest.mark.parametrize(
    "probabilities",
    [
        SUBJECT + create_map((10, 10, 18, 18)),
        SUBJECT + 0.8 * create_map((5, 40, 70, 190)),
        SUBJECT - create_map((95, 55, 175, 175)) + 0.7 * create_map((130, 60, 140, 170)),
        SUBJECT + 0.3 * create_map((40, 60, 80, 68)) - 0.3 * create_map((74, 63, 80, 68)),
        0.7 * (SUBJECT + create_map((10, 10, 30, 30))),
        create_map(),
    ],
    ids=["confident part", "large object", "openwork", "thin part", "nothing confident", "empty"],
)
def test_other_regions_stay(probabilities):
    assert np.array_equal(remove_distractors(probabilities), probabilities)


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 190), st.integers(0, 190), st.integers(1, 90), st.floats(0, 1)), max_size=6))
def test_subject_survives_and_no_probability_rises(squares):
    layers = [value * create_map((x, y, x + side, y + side)) for x, y, side, value in squares]
    probabilities = np.max([create_map(), *layers], axis=0)
    cleaned = remove_distractors(probabilities)
    assert cleaned.dtype == np.float32
    assert (cleaned <= probabilities).all()
    assert (cleaned > 0.5).any() == (probabilities > 0.5).any()


@pytest.mark.parametrize(
    ("color", "probability", "is_filled"), [(200, 0.2, True), (30, 0.2, False), (200, 0, False)], ids=str
)
def test_hole_is_filled_only_if_it_is_undecided_and_has_the_subjects_color(color, probability, is_filled):
    rgb, probabilities = np.dstack([np.uint8(30 + 170 * SUBJECT)] * 3), SUBJECT.copy()
    rgb[100:120, 110:130], probabilities[100:120, 110:130] = color, probability
    filled = fill_undecided_holes(rgb, probabilities)
    assert filled.dtype == np.float32
    assert np.array_equal(filled, SUBJECT if is_filled else probabilities)
