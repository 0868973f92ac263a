"""The second pass on small subjects."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import data

import popout
from popout.images import resize
from popout.inference.small_subjects import find_candidates, refine_small_subjects
from tests.helpers import compute_iou

INPUT_SIZE = 64


class RedDetector:
    """A stand-in for the network, which counts its passes."""

    def __init__(self, image):
        self.image, self.pass_count = image, 0

    def __call__(self, box=None):
        self.pass_count += 1
        pixels = resize(self.image[box.slices] if box else self.image, (INPUT_SIZE, INPUT_SIZE))
        return (pixels[..., 0] > 130).astype(np.float32)


def create_image(centers, radius, size=(1200, 900)):
    mask = np.zeros(size[::-1], np.uint8)
    for center in centers:
        cv2.circle(mask, center, radius, 1, -1)
    return np.uint8([(40, 120, 200), (220, 40, 40)])[mask], mask > 0


def compute_map_iou(probabilities, expected):
    mask = resize(probabilities, expected.shape[::-1]) > 0.5
    return compute_iou(mask, expected)


@settings(max_examples=15)
@given(st.integers(0, 1199), st.integers(0, 899))
def test_small_subject_is_refined_anywhere_in_the_image(x, y):
    image, expected = create_image([(x, y)], 30)
    detector = RedDetector(image)
    assert compute_map_iou(refine_small_subjects(image, detector(), detector, INPUT_SIZE)[0], expected) > 0.9


def test_distant_subjects_each_get_a_pass():
    image, expected = create_image([(100, 100), (1000, 700)], 25)
    detector = RedDetector(image)
    assert compute_map_iou(refine_small_subjects(image, detector(), detector, INPUT_SIZE)[0], expected) > 0.9
    assert detector.pass_count == 3


def test_subject_that_the_first_pass_missed_is_found_by_its_color():
    image, expected = create_image([(900, 200)], 20)
    empty_map = np.zeros((INPUT_SIZE, INPUT_SIZE), np.float32)
    assert compute_map_iou(refine_small_subjects(image, empty_map, RedDetector(image), INPUT_SIZE)[0], expected) > 0.9


def test_faint_tint_is_a_candidate_on_a_texture_that_varies_only_in_lightness():
    image = cv2.cvtColor(np.tile(cv2.resize(data.gravel(), (1024, 1024)), (2, 3)), cv2.COLOR_GRAY2RGB)
    image[1500:1600, 700:760] = image[1500:1600, 700:760] * (1, 0.92, 0.85)
    (center,) = find_candidates(image, np.zeros((INPUT_SIZE, INPUT_SIZE), np.float32))
    assert center * (3072, 2048) == pytest.approx((730, 1550), abs=40)


@pytest.mark.parametrize("arguments", [([(600, 450)], 200), ([(60, 45)], 4, (120, 90)), ([], 0)])
def test_large_subject_small_image_or_empty_image_costs_no_further_pass(arguments):
    detector = RedDetector(image := create_image(*arguments)[0])
    assert refine_small_subjects(image, detector(), detector, INPUT_SIZE) is None
    assert detector.pass_count == 1


@pytest.mark.parametrize("value", [0, 1])
def test_second_pass_that_contradicts_the_first_is_ignored(value):
    image, _ = create_image([(600, 450)], 30)
    crop = np.full((INPUT_SIZE, INPUT_SIZE), value, np.float32)
    assert refine_small_subjects(image, RedDetector(image)(), lambda box: crop, INPUT_SIZE) is None


def test_default_model_finds_150_pixels_in_12_megapixels():
    image = cv2.resize(np.uint8([[(90, 140, 220)], [(200, 215, 240)]]), (4000, 3000))
    expected = cv2.circle(np.zeros((3000, 4000), np.uint8), (2875, 1075), 74, 1, -1) > 0
    window = np.s_[1000:1150, 2800:2950]
    image[window][expected[window]] = resize(data.coffee()[50:350, 150:450], (150, 150))[expected[window]]
    assert compute_map_iou(popout.load().predict(image).probabilities, expected) > 0.85
