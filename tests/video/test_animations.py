import io
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popout.video import VideoError, is_video_or_animation, predict_video
from popout.video.animations import write_gif
from popout.video.source import Frame
from tests.helpers.video_helpers import (
    ANIMATION_DELAYS_MS,
    RED,
    is_close,
    make_frame,
    probe_video,
    read_animation,
    write_animation,
)


@pytest.mark.parametrize("input_name", ["in.gif", "in.webp", "in.png", "in.avif"])
@pytest.mark.parametrize("output_name", ["out.gif", "out.webp"])
def test_every_frame_is_segmented_and_replaces_the_previous_one(model, tmp_path, input_name, output_name):
    assert is_video_or_animation(write_animation(tmp_path / input_name, loop=0, quality=100))
    predict_video(model, tmp_path / input_name, tmp_path / output_name)
    frames, delays, loop = read_animation(tmp_path / output_name)
    assert (delays, loop) == (ANIMATION_DELAYS_MS, 0)
    for index, pixels in enumerate(frames):
        assert np.mean((pixels[..., 3] > 128) != (make_frame(8 * index)[..., 0] > 128)) < 0.01
        assert is_close(pixels[20, 20 + 16 * index], (*RED, 255), 4)
        assert not pixels[55, 85].any()


@pytest.mark.parametrize("name", ["out.gif", "out.webp"])
@pytest.mark.parametrize(
    ("keywords", "expected_green"), [({"kind": "mask"}, (255, 0)), ({"background": "white"}, (40, 255))]
)
def test_opaque_animations(model, tmp_path, name, keywords, expected_green):
    predict_video(model, write_animation(tmp_path / "in.gif"), tmp_path / name, **keywords)
    last_frame = read_animation(tmp_path / name)[0][-1].astype(int)
    assert (last_frame[20, 68, 1], last_frame[20, 20, 1]) == pytest.approx(expected_green, abs=4)
    assert last_frame[..., 3].min() == 255


@pytest.mark.parametrize(("options", "gif_loop", "webp_loop"), [({}, None, 1), ({"loop": 2}, 2, 3)])
def test_loop_count_is_kept(model, tmp_path, options, gif_loop, webp_loop):
    path = write_animation(tmp_path / "in.gif", **options)
    for name, loop, quality in (("out.gif", gif_loop, None), ("out.webp", webp_loop, 60)):
        predict_video(model, path, tmp_path / name, quality=quality)
        assert read_animation(tmp_path / name)[1:] == (ANIMATION_DELAYS_MS, loop)


@pytest.mark.parametrize(
    ("delays", "times"), [(ANIMATION_DELAYS_MS, [0, 0.04, 0.24, 0.31, 0.81]), (0, [0, 0.1, 0.2, 0.3, 0.4])]
)
def test_animation_to_video_uses_browser_timing(model, tmp_path, delays, times):
    predict_video(
        model, write_animation(tmp_path / "in.gif", duration=delays), tmp_path / "out.mp4", background="white"
    )
    video = probe_video(tmp_path / "out.mp4")
    assert [*video.times, video.duration] == pytest.approx(times)


def test_gif_truncated_at_any_offset_is_rejected(model, tmp_path):
    content = write_animation(tmp_path / "in.gif").read_bytes()
    for length in (5, len(content) // 2, content.rindex(b"!\xf9"), len(content) - 5):
        (tmp_path / "in.gif").write_bytes(content[:length])
        with pytest.raises(VideoError, match=r"in\.gif"):
            predict_video(model, tmp_path / "in.gif", tmp_path / "out.gif")
    assert not (tmp_path / "out.gif").exists()


@settings(max_examples=25)
@given(frame_rate=st.fractions(1, 240, max_denominator=1001), frame_count=st.integers(1, 30))
def test_gif_duration_matches_at_any_frame_rate(frame_rate, frame_count):
    frames = [Frame(np.zeros((2, 2), np.uint8), index / frame_rate, 1 / frame_rate) for index in range(frame_count)]
    write_gif(frames, file := io.BytesIO(), 0)
    delays = read_animation(file)[1]
    assert min(delays) >= 20
    assert abs(Fraction(sum(delays), 1000) - frame_count / frame_rate) <= 0.025
    assert len(delays) == frame_count or frame_rate > 50
