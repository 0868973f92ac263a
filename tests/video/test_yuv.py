from fractions import Fraction

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popout import RenderOptions
from popout.video.frame_rendering import FrameRenderer, can_render_yuv
from popout.video.prediction import FramePrediction
from popout.video.source import Frame
from popout.video.windows import FULL_FRAME, Window
from popout.video.yuv import YuvImage
from tests.helpers.video_helpers import make_texture


def make_scene(seed, size):
    """Return a textured ellipse with a soft edge on a textured background, and a blurred low-resolution map."""
    center = tuple(int(side * np.random.default_rng(seed).uniform(0.2, 0.8)) for side in size)
    alpha = cv2.ellipse(np.zeros(size[::-1], np.float32), center, (size[0] // 3, size[1] // 4), 30, 0, 360, 1, -1)
    alpha = cv2.GaussianBlur(alpha, (0, 0), 1.5)
    foreground, background = make_texture(seed, size, 150, 230, 16), make_texture(seed + 1, size, 20, 110, 16)
    rgb = cv2.blendLinear(foreground, background, alpha, 1 - alpha)
    return rgb, cv2.GaussianBlur(cv2.resize(alpha, (64, 64), interpolation=cv2.INTER_AREA), (0, 0), 0.7)


def render_frame(pixels, probabilities, options, window, size):
    prediction = FramePrediction(Frame(pixels, Fraction(0), Fraction(1)), probabilities, True, False, False)
    return FrameRenderer(options, size, False).render_frame(prediction, window).pixels


@pytest.mark.parametrize("background", ["white", (0, 160, 0), "blur", make_texture(5, (90, 60), cell_size=30), None])
@settings(max_examples=5)
@given(
    seed=st.integers(0, 100),
    half_size=st.tuples(st.integers(80, 300), st.integers(80, 200)),
    window=st.sampled_from([FULL_FRAME, Window(0.1, 0.15, 0.8, 0.85), Window(-0.2, -0.3, 1.3, 1.2)]),
)
def test_yuv_rendering_matches_rgb_rendering(background, seed, half_size, window):
    size, options = (2 * half_size[0], 2 * half_size[1]), RenderOptions(background=background)
    rgb, probabilities = make_scene(seed, size)
    assert can_render_yuv(options)
    expected = render_frame(rgb, probabilities, options, window, size)
    actual = render_frame(YuvImage.from_rgb(rgb, size), probabilities, options, window, size)
    if background is None:
        assert np.abs(actual.alpha.astype(int) - expected[..., 3]).mean() < 0.5
    for plane, expected_plane in zip(actual[:3], YuvImage.from_rgb(expected[..., :3].copy(), size), strict=False):
        error = np.abs(plane.astype(int) - expected_plane)
        assert error.mean() < 1 and np.mean(error > 20) < 0.004


@pytest.mark.parametrize(
    "keywords",
    [{"threshold": 0.3}, {"refine": False}, {"kind": "overlay"}, {"feather": 2}, {"background": (0, 0, 0, 90)}],
)
def test_other_options_are_rendered_in_rgb(keywords):
    assert not can_render_yuv(RenderOptions(**keywords))
