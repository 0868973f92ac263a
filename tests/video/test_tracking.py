from fractions import Fraction

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popout import RenderOptions, predict_video
from popout.video.prediction import FramePrediction
from popout.video.source import Frame
from popout.video.tracking import assign_windows, get_output_size
from tests.helpers.video_helpers import GREEN, WHITE, find_ball, is_close, make_frame, probe_video, write_video

FRAME_SIZE = 640, 360
PIXELS = np.zeros((360, 640, 3), np.uint8)
PORTRAIT = RenderOptions(kind="crop", aspect="9:16")


def track_discs(discs_by_frame, options=PORTRAIT, is_live=False, scene_cuts=()):
    """Return each frame's window in pixels, given its discs as (x, y, radius)."""
    predictions = []
    for index, discs in enumerate(discs_by_frame):
        probabilities = np.zeros((180, 320), np.float32)
        for x, y, radius in discs:
            cv2.circle(probabilities, (round(x / 2), round(y / 2)), round(radius / 2), 1, -1)
        frame = Frame(PIXELS, Fraction(index, 30), Fraction(1, 30))
        predictions.append(FramePrediction(frame, probabilities, bool(discs), False, index in scene_cuts))
    size = get_output_size(FRAME_SIZE, options, even=True)
    windows = [window for _, window in assign_windows(predictions, options, size, is_live=is_live)]
    return np.multiply(windows, FRAME_SIZE * 2)


def get_centers(windows):
    return (windows[:, 0] + windows[:, 2]) / 2


@pytest.mark.parametrize(
    ("frame_size", "keywords", "expected"),
    [
        ((1920, 1080), {"aspect": "9:16"}, (608, 1080)),
        ((1080, 1920), {"aspect": "1:1", "max_size": 501}, (500, 500)),
        ((1920, 1080), {"crop": True}, (1920, 1080)),
        ((1920, 1080), {"canvas": "1080x1920"}, (1080, 1920)),
        ((95, 63), {"aspect": "1:1"}, (62, 62)),
    ],
)
def test_output_size(frame_size, keywords, expected):
    assert get_output_size(frame_size, RenderOptions(**keywords), even=True) == expected


@pytest.mark.parametrize(("is_live", "max_acceleration"), [(False, 1), (True, 4)])
def test_window_follows_steady_motion_without_lag_or_jitter(is_live, max_acceleration):
    path = np.linspace(120, 520, 60)
    noisy_path = path + np.random.default_rng(0).normal(0, 6, 60)
    centers = get_centers(track_discs([[(x, 180, 40)] for x in noisy_path], is_live=is_live))
    assert np.abs(centers - path)[10:].max() < 10
    assert np.abs(np.diff(centers[10:], 2)).mean() < max_acceleration < np.abs(np.diff(noisy_path, 2)).mean() / 2


@settings(max_examples=15)
@given(seed=st.integers(0, 1000), is_live=st.booleans())
def test_window_stays_in_the_frame_and_contains_the_object(seed, is_live):
    path = (320 + np.random.default_rng(seed).normal(0, 40, 40).cumsum()).clip(40, 600)
    windows = track_discs([[(x, 180, 40)] for x in path], is_live=is_live)
    assert np.allclose(windows[:, 2:] - windows[:, :2], (202, 360))
    assert windows.min() >= 0 and windows[:, 2].max() <= 640 + 1e-6
    assert np.all(windows[:, 0] <= path - 37) and np.all(path + 37 <= windows[:, 2])


def test_window_jumps_at_a_scene_cut():
    centers = get_centers(track_discs([[(150, 180, 30)]] * 10 + [[(500, 180, 30)]] * 10, scene_cuts=[10]))
    assert centers == pytest.approx([150] * 10 + [500] * 10, abs=2)


def test_window_holds_its_position_while_there_is_no_subject():
    assert get_centers(track_discs([[(150, 180, 30)]] * 5 + [[]] * 40)) == pytest.approx(150, abs=2)
    assert get_centers(track_discs([[]] * 5)) == pytest.approx(320, abs=1)


def test_window_stays_on_one_of_two_similar_objects():
    discs_by_frame = [[(120, 180, 44 - 6 * (index % 2)), (520, 180, 41)] for index in range(20)]
    assert get_centers(track_discs(discs_by_frame)) == pytest.approx(120, abs=2)


def test_margin_zooms_with_the_object():
    radii = np.linspace(30, 80, 30)
    windows = track_discs([[(320, 180, radius)] for radius in radii], RenderOptions(margin=0.25, aspect=1))
    assert windows[:, 3] - windows[:, 1] == pytest.approx(3 * radii, rel=0.12)


@pytest.fixture(scope="module")
def landscape_path(tmp_path_factory):
    frames = [make_frame(size=(256, 144), center=(50 + 8 * index, 90), radius=28) for index in range(20)]
    return write_video(tmp_path_factory.mktemp("video") / "in.mp4", frames)


@pytest.mark.parametrize(
    ("name", "keywords", "corner_color"),
    [("out.mp4", {"kind": "crop"}, GREEN), ("out.mp4", {"background": "white"}, WHITE), ("out.mov", {}, (0, 0, 0, 0))],
)
def test_landscape_video_becomes_portrait(model, landscape_path, tmp_path, name, keywords, corner_color):
    predict_video(model, landscape_path, tmp_path / name, aspect="9:16", **keywords)
    frames = probe_video(tmp_path / name).pixels
    assert [pixels.shape[:2] for pixels in frames] == [(144, 80)] * 20
    for pixels in frames:
        assert find_ball(pixels) == pytest.approx((40, 90, 56, 56), abs=3) and is_close(pixels[5, 5], corner_color)


@pytest.mark.parametrize(("anchor", "center_y"), [("center", 80), ("bottom", 96)])
def test_canvas_keeps_the_object_at_its_anchor(model, landscape_path, tmp_path, anchor, center_y):
    predict_video(model, landscape_path, tmp_path / "out.mp4", canvas=(96, 160), fill=0.5, anchor=anchor)
    for pixels in probe_video(tmp_path / "out.mp4").pixels:
        assert pixels.shape[:2] == (160, 96) and is_close(pixels[:20], WHITE)
        assert find_ball(pixels) == pytest.approx((48, center_y, 48, 48), abs=5)
