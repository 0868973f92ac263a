import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popout.images import DecodedImage, TooLargeError
from popout.rendering import KINDS, Box, RenderOptions, Segmentation, render
from popout.rendering.cropping import Sides, compute_canvas_box, compute_crop_box, find_bounding_box
from tests.helpers.matting_samples import create_exact_segmentation


def render_pixels(segmentation, **keywords):
    return render(segmentation, RenderOptions(**keywords)).pixels


def find_object(segmentation, **keywords):
    return find_bounding_box(render_pixels(segmentation, background="transparent", **keywords)[..., 3] > 127)


@pytest.mark.parametrize("kind", KINDS)
def test_zero_margin_crops_to_the_object(kind):
    assert render_pixels(create_exact_segmentation(), kind=kind, margin=0).shape[:2] == (40, 80)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("framing", [{}, {"aspect": 0.2}, {"margin": 0.2}])
def test_max_size_applies_to_every_kind(kind, framing):
    pixels = render_pixels(create_exact_segmentation(), kind=kind, max_size=30, **framing)
    assert max(pixels.shape[:2]) == 30
    if kind == "mask":
        assert set(np.unique(pixels)) == {0, 255}
    if kind == "cutout":
        assert not pixels[pixels[..., 3] == 0].any()


def test_canvas_is_white_and_centers_the_object():
    segmentation = create_exact_segmentation()
    assert np.all(render_pixels(segmentation, canvas=400)[0] == (255, 255, 255))
    assert find_object(segmentation, canvas=400) == (30, 115, 370, 285)


def test_bottom_anchor_keeps_the_margin_that_fill_leaves():
    segmentation = create_exact_segmentation()
    assert find_object(segmentation, canvas=400, anchor="bottom") == (30, 200, 370, 370)
    assert find_object(create_exact_segmentation(box=(60, 90, 100, 110)), aspect=1, margin=0.1, anchor="bottom") == (
        4,
        24,
        44,
        44,
    )


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        ((40, 80, 120, 120), (30, 230, 370, 400)),
        ((40, 0, 120, 40), (30, 0, 370, 170)),
        ((0, 30, 80, 70), (0, 115, 340, 285)),
        ((80, 80, 160, 120), (60, 230, 400, 400)),
        ((0, 80, 160, 120), (0, 300, 400, 400)),
    ],
)
def test_truncated_object_stays_against_that_side_of_the_canvas(box, expected):
    assert find_object(create_exact_segmentation(box=box), canvas=400) == expected


def test_truncated_side_gets_no_padding_from_aspect():
    assert find_object(create_exact_segmentation(box=(0, 80, 160, 120)), aspect=1) == (0, 120, 160, 160)


def test_object_that_only_touches_the_border_is_centered():
    mask = cv2.circle(np.zeros((600, 800), np.uint8), (400, 399), 200, 255, -1)
    assert mask[-1].any()
    segmentation = Segmentation(DecodedImage(np.zeros((600, 800, 3), np.uint8)), mask, "exact")
    assert find_object(segmentation, canvas=200, fill=0.5) == pytest.approx((50, 50, 150, 150), abs=1)


def test_trimmed_transparent_input_is_centered():
    alpha = np.full((40, 80), 255, np.uint8)
    alpha[:10, :10] = 0
    segmentation = Segmentation(DecodedImage(np.zeros((40, 80, 3), np.uint8), alpha), alpha, "exact")
    assert find_object(segmentation, canvas=400) == (30, 115, 370, 285)


@pytest.mark.parametrize(
    "keywords",
    [
        {"aspect": 50, "max_size": 200},
        {"aspect": 50, "max_size": 200, "kind": "crop"},
        {"aspect": 1 / 50, "max_size": 200, "background": "blur", "shadow": True},
        {"canvas": (65_000, 1), "background": "blur"},
        {"canvas": (1, 65_000), "background": np.zeros((50, 50, 3), np.uint8), "shadow": True},
    ],
)
def test_small_output_allocates_no_large_intermediate(keywords):
    segmentation = create_exact_segmentation((800, 800), (10, 10, 790, 790))
    tracemalloc.start()
    pixels = render_pixels(segmentation, **keywords)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pixels.shape[0] * pixels.shape[1] <= 65_000
    assert peak_bytes < 25e6  # the padded crop alone would take 90 MB


@pytest.mark.parametrize("keywords", [{"aspect": 50}, {"aspect": 50, "kind": "mask"}, {"canvas": 300}])
def test_output_over_max_pixels_is_refused(keywords):
    with pytest.raises(TooLargeError, match=r"over the limit of 0\.05 megapixels"):
        render(create_exact_segmentation(), RenderOptions(**keywords), max_pixels=50_000)


@settings(derandomize=True)
@given(st.data(), st.floats(0, 2), st.none() | st.floats(0.1, 10), st.sampled_from(["center", "bottom"]))
def test_crop_box_contains_the_object_at_the_requested_ratio(data, margin, aspect, anchor):
    size = data.draw(st.tuples(st.integers(1, 900), st.integers(1, 900)))
    (left, right), (top, bottom) = (sorted(data.draw(st.sets(st.integers(0, n), min_size=2, max_size=2))) for n in size)
    truncated = Sides(left == 0, top == 0, right == size[0], bottom == size[1])
    region = compute_crop_box(Box(left, top, right, bottom), size, margin, aspect, anchor=anchor, truncated=truncated)
    assert region.left <= left < right <= region.right
    assert region.top <= top < bottom <= region.bottom
    if aspect:
        assert abs(region.size[0] - aspect * region.size[1]) <= (1 + aspect) / 2 + 1e-6
    if aspect is None or max(right - left, (bottom - top) * aspect) <= min(size[0], size[1] * aspect):
        assert region.clip(size) == region


@settings(derandomize=True)
@given(
    *[st.tuples(st.integers(1, 900), st.integers(1, 900))] * 2,
    st.floats(0.01, 1),
    st.sampled_from(["center", "bottom"]),
    st.builds(Sides, *[st.booleans()] * 4),
)
def test_object_never_leaves_the_canvas(object_size, canvas, fill, anchor, truncated):
    box = compute_canvas_box(object_size, canvas, fill, anchor=anchor, truncated=truncated)
    assert box.clip(canvas) == box
    assert box.bottom == canvas[1] or not truncated.bottom
