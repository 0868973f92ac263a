"""The further pass for high detail."""

import numpy as np
import pytest
from skimage import data

import popout
from popout.inference.high_detail import apply_color_model, merge_passes
from tests.helpers.matting_samples import create_map


def test_high_detail_opens_gaps_that_the_standard_size_cannot_resolve(tiny_model):
    image = np.full((600, 800, 3), (40, 140, 140), np.uint8)
    expected = np.zeros((600, 800), bool)
    expected[200:320, 300:420] = np.arange(120) % 12 < 8
    image[expected] = (220, 40, 40)
    model = popout.load(tiny_model)
    standard, high = (model.predict(image, detail=detail).mask() > 0 for detail in ("standard", "high"))
    assert np.count_nonzero(high != expected) < 0.4 * np.count_nonzero(standard != expected)


@pytest.mark.parametrize(("name", "min_agreement"), [("accurate", 0.96), ("fast", 0.9)])
def test_builtin_model_keeps_its_subject_at_the_larger_size(name, min_agreement):
    model, image = popout.load(name), data.astronaut()
    standard, high = (model.predict(image, detail=detail) for detail in ("standard", "high"))
    assert len(high.probabilities) > len(standard.probabilities)
    assert np.mean(standard.mask() == high.mask()) > min_agreement


def test_merge_keeps_new_holes_restores_lost_parts_and_ignores_new_objects():
    fine = create_map((40, 40, 140, 100), (170, 170, 195, 195)) - create_map((60, 55, 100, 85))
    coarse = create_map((40, 40, 140, 150))
    merged = merge_passes(coarse, fine)
    assert (merged[70, 80], merged[130, 90], merged[180, 180]) == (0, 1, 0)


def test_colors_decide_where_the_network_is_uncertain():
    coarse = create_map((30, 30, 170, 170))
    expected = coarse > 0
    expected[60:140, 60:140] = np.arange(80) % 10 < 5
    rgb = np.uint8([(40, 150, 40), (240, 240, 230)])[expected.view(np.uint8)]
    rgb[35:45, 35:45] = (40, 150, 40)  # a green label on a part that the network is certain of
    fine = coarse - 0.3 * create_map((60, 60, 140, 140))
    mask = apply_color_model(rgb, coarse, fine) > 0.5
    assert np.mean(mask == expected) > 0.998
    assert mask[35:45, 35:45].all()


def test_thin_part_that_only_the_first_pass_found_is_kept_without_color_evidence():
    frame = create_map((20, 20, 180, 180)) - create_map((50, 50, 150, 150))
    bars = create_map(*[(left, 50, left + 3, 150) for left in range(60, 145, 8)])
    rgb = np.full((200, 200, 3), 128, np.uint8)
    mask = apply_color_model(rgb, frame + bars, frame + 0.3 * bars) > 0.5
    assert np.array_equal(mask[60:140, 65:135], bars[60:140, 65:135] > 0)
