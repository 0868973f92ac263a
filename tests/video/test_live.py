import io
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from popout import predict_video
from popout.video import Camera, RawVideo, VideoError, VideoWarning
from tests.helpers import wait_until
from tests.helpers.video_helpers import RED, WHITE, find_ball, is_close, make_frame, probe_video


@pytest.mark.parametrize(
    ("pixel_format", "keywords", "expected"),
    [("rgb24", {}, (*RED, 255)), ("bgr24", {"background": "white"}, RED[::-1]), ("bgra", {"kind": "mask"}, (255,))],
)
def test_raw_frames_in_and_out(model, pixel_format, keywords, expected):
    frames = np.array([make_frame(index) for index in range(3)])[..., :: -1 if "bgr" in pixel_format else 1]
    if pixel_format == "bgra":
        frames = np.insert(frames, 3, 255, axis=-1)
    output = io.BytesIO()
    predict_video(
        model, RawVideo(io.BytesIO(frames.tobytes()), (96, 64), pixel_format), output, format="raw", **keywords
    )
    assert tuple(np.frombuffer(output.getvalue(), np.uint8).reshape(3, 64, 96, -1)[2, 20, 24]) == expected


@pytest.mark.parametrize(("keywords", "output_bytes"), [({}, 96 * 64 * 4), ({"aspect": 1}, 64 * 64 * 4)])
def test_each_raw_frame_is_written_before_the_next_is_read(model, keywords, output_bytes):
    output, written_counts = io.BytesIO(), []

    def read(_):
        written_counts.append(output.tell() / output_bytes)
        return make_frame().tobytes() if len(written_counts) <= 4 else b""

    predict_video(model, RawVideo(SimpleNamespace(read=read), (96, 64)), output, format="raw", **keywords)
    assert written_counts == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("byte_count", "message"), [(0, "no frames"), (96 * 64 * 4, "96x64 rgb24")])
def test_incomplete_raw_input_is_an_error(model, tmp_path, byte_count, message):
    with pytest.raises(VideoError, match=message):
        predict_video(model, RawVideo(io.BytesIO(bytes(byte_count)), (96, 64)), tmp_path / "out.webm")
    assert not list(tmp_path.iterdir())


class FakeCapture:
    """Replaces `cv2.VideoCapture`. It delivers frames up to `frame_limit`, and disconnects after `frame_count`."""

    def __init__(self, frame_count):
        self.frame_count, self.frame_limit, self.index, self.is_released = frame_count, 1, 0, False
        self.read_count = 0

    def isOpened(self):
        return self.frame_count > 0

    def get(self, _):
        return 30.0

    def read(self):
        self.read_count += 1
        wait_until(lambda: self.index < self.frame_limit)
        self.index += 1
        return self.index <= self.frame_count, make_frame(self.index - 1)[..., ::-1].copy()

    def release(self):
        self.is_released = True


def test_slow_consumer_gets_the_newest_camera_frame(model, tmp_path, monkeypatch):
    capture = FakeCapture(frame_count=21)
    monkeypatch.setattr("cv2.VideoCapture", lambda index: capture)

    def capture_ten_frames(*_):
        capture.frame_limit += 10
        wait_until(lambda: capture.read_count > min(capture.frame_limit, 21))

    with pytest.warns(VideoWarning, match="stopped sending"):
        predict_video(model, Camera(), tmp_path / "out.mp4", background="white", progress=capture_ten_frames)
    frames = probe_video(tmp_path / "out.mp4").pixels
    assert [find_ball(pixels)[0] for pixels in frames] == pytest.approx([20.5, 40.5, 60.5], abs=1)
    assert is_close(frames[0][55, 85], WHITE) and capture.is_released


def test_stop_event_completes_the_recording(model, tmp_path, monkeypatch):
    capture, stop_event = FakeCapture(frame_count=10**9), threading.Event()
    capture.frame_limit = 10**9
    monkeypatch.setattr("cv2.VideoCapture", lambda index: capture)

    def stop_at_third_frame(frame_count, _):
        if frame_count == 3:
            stop_event.set()

    predict_video(model, Camera(), tmp_path / "out.webm", progress=stop_at_third_frame, stop_event=stop_event)
    assert len(probe_video(tmp_path / "out.webm").pixels) == 3 and capture.is_released


def test_missing_camera_is_an_error(model, tmp_path, monkeypatch):
    monkeypatch.setattr("cv2.VideoCapture", lambda index: FakeCapture(frame_count=0))
    with pytest.raises(VideoError, match="camera 2"):
        predict_video(model, Camera(2), tmp_path / "out.webm")
