from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from popout import PopoutError, UsageError, predict_video
from popout.video.source import parse_frame_rate
from tests.helpers import read_directory
from tests.helpers.video_helpers import RED, find_ball, is_close, make_frame, probe_video, write_video


@pytest.fixture
def frame_directory(tmp_path):
    (tmp_path / "frames").mkdir()
    for number in range(8, 13):
        Image.fromarray(make_frame(number)).save(tmp_path / f"frames/shot{number}.png")
    return tmp_path / "frames"


@pytest.mark.parametrize("name", ["frames", "frames/shot%d.png"])
def test_sequence_is_read_in_numeric_order(model, frame_directory, tmp_path, name):
    (frame_directory / "notes.txt").write_text("not a frame")
    predict_video(model, tmp_path / name, tmp_path / "out.mp4", frame_rate=24, background="white")
    video = probe_video(tmp_path / "out.mp4")
    assert video.rate == 24
    assert [find_ball(pixels)[0] for pixels in video.pixels] == pytest.approx([36.5, 38.5, 40.5, 42.5, 44.5], abs=1)


def test_video_becomes_rgba_frames(model, tmp_path):
    predict_video(model, write_video(tmp_path / "in.mp4"), tmp_path / "out/%03d.png")
    assert list(read_directory(tmp_path / "out")) == [f"{number:03}.png" for number in range(1, 13)]
    pixels = np.array(Image.open(tmp_path / "out/012.png"))
    assert is_close(pixels[20, 42], (*RED, 255)) and not pixels[55, 85].any()


def test_frame_numbers_of_the_input_are_kept(model, frame_directory, tmp_path):
    predict_video(model, frame_directory / "shot%d.png", tmp_path / "out/%04d.jpg", quality=90)
    assert list(read_directory(tmp_path / "out")) == [f"{number:04}.jpg" for number in range(8, 13)]


def test_existing_frames_are_replaced_only_on_request_and_then_completely(model, frame_directory, tmp_path):
    (frame_directory / "other.png").write_bytes(b"unrelated")
    path, before = write_video(tmp_path / "in.mp4", [make_frame()] * 9), read_directory(frame_directory)
    with pytest.raises(UsageError, match="already exists"):
        predict_video(model, path, frame_directory / "shot%d.png")
    assert read_directory(frame_directory) == before
    predict_video(model, path, frame_directory / "shot%d.png", overwrite=True)
    assert list(read_directory(frame_directory)) == ["other.png", *(f"shot{number}.png" for number in range(1, 10))]


def test_input_frames_are_never_overwritten(model, frame_directory):
    with pytest.raises(UsageError, match="overwrite the input"):
        predict_video(model, frame_directory, frame_directory / "shot%d.png", overwrite=True)


def test_corrupt_frame_is_named_and_leaves_no_output(model, frame_directory, tmp_path):
    (frame_directory / "shot12.png").write_bytes(b"corrupt")
    with pytest.raises(PopoutError, match="shot12"):
        predict_video(model, frame_directory, tmp_path / "out/%d.png")
    assert not read_directory(tmp_path / "out")


def test_pattern_without_matches_is_an_error(model, frame_directory, tmp_path):
    with pytest.raises(PopoutError, match="no such images"):
        predict_video(model, frame_directory / "shot%04d.png", tmp_path / "out.webm")


@pytest.mark.parametrize(
    ("value", "expected"),
    [(29.97, "30000/1001"), ("23.976", "24000/1001"), ("30000/1001", "30000/1001"), (12.5, "25/2"), ("25", "25")],
)
def test_parse_frame_rate(value, expected):
    assert parse_frame_rate(value) == Fraction(expected)
