"""Live sources, which are cameras and streams of raw frames, and raw frames as output."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import count
from typing import BinaryIO, Literal, get_args

import cv2
import numpy as np

from popout.errors import UsageError, make_unknown_name_error
from popout.images import MAX_PIXELS
from popout.video.source import DEFAULT_FRAME_RATE, MAX_FRAME_RATE, Frame, VideoError, VideoSource

PixelFormat = Literal["rgb24", "bgr24", "rgba", "bgra"]  # FFmpeg's names
MILLISECOND = Fraction(1, 1000)


@dataclass(frozen=True)
class Camera:
    """A camera as the input of `predict_video`. Frames that arrive while one is being processed are dropped.

    Attributes:
        index: The camera's number; 0 is the default camera.
        size: The (width, height) to request. The driver selects the nearest size that it supports.
    """

    index: int = 0
    size: tuple[int, int] | None = None


@dataclass(frozen=True)
class RawVideo:
    """A stream of uncompressed frames without headers, as the input of `predict_video`. No frame is dropped.

    Attributes:
        file: A binary file object, such as `sys.stdin.buffer`.
        size: The (width, height) of every frame.
        pixel_format: The channels of each pixel, one byte each. Raw output has the same channel order.
    """

    file: BinaryIO
    size: tuple[int, int]
    pixel_format: PixelFormat = "rgb24"

    def __post_init__(self) -> None:
        if self.pixel_format not in get_args(PixelFormat):
            raise make_unknown_name_error("pixel format", self.pixel_format, get_args(PixelFormat))
        if min(self.size) < 1 or self.size[0] * self.size[1] > MAX_PIXELS:
            raise UsageError(f"A frame must have from 1 pixel to {MAX_PIXELS // 10**6} megapixels, not {self.size}.")

    @property
    def is_bgr(self) -> bool:
        return self.pixel_format.startswith("bgr")


def open_raw_video(video: RawVideo, frame_rate: Fraction) -> VideoSource:
    frames = (Frame(pixels, index / frame_rate, 1 / frame_rate) for index, pixels in enumerate(_read_raw_frames(video)))
    return VideoSource(
        frames=frames, frame_rate=frame_rate, time_base=1 / frame_rate, name="the input stream", is_live=True
    )


def _read_raw_frames(video: RawVideo) -> Iterator[np.ndarray]:
    (width, height), channel_count = video.size, 4 if video.pixel_format.endswith("a") else 3
    frame_bytes = width * height * channel_count
    for index in count():
        data = bytearray()
        while len(data) < frame_bytes and (chunk := video.file.read(frame_bytes - len(data))):
            data += chunk
        if not data:
            return
        if len(data) < frame_bytes:
            raise VideoError(
                f"The input stream ends within frame {index + 1}, at {len(data):,} of {frame_bytes:,} bytes. "
                f"Check that its frames are {width}x{height} {video.pixel_format}."
            )
        pixels = np.frombuffer(data, np.uint8).reshape(height, width, channel_count)
        yield _swap_red_and_blue(pixels) if video.is_bgr else pixels


def write_raw_frames(frames: Iterable[Frame], file: BinaryIO, is_bgr: bool) -> None:
    """Write and flush each frame's bytes, with 1, 3 or 4 channels as it was rendered."""
    for frame in frames:
        pixels = np.asarray(frame.pixels)
        file.write((_swap_red_and_blue(pixels) if is_bgr and pixels.ndim == 3 else pixels).tobytes())
        file.flush()


def _swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


@contextmanager
def open_camera(camera: Camera, frame_rate: Fraction | None) -> Iterator[VideoSource]:
    """Open a camera, requesting `frame_rate` if it is given. Each frame's time is its capture time."""
    capture = cv2.VideoCapture(camera.index)
    try:
        if not capture.isOpened():
            raise VideoError(f"Cannot open camera {camera.index}. Check that it is connected, free and permitted.")
        if camera.size:
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, camera.size[0])
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, camera.size[1])
        if frame_rate:
            capture.set(cv2.CAP_PROP_FPS, float(frame_rate))
        reported_rate = capture.get(cv2.CAP_PROP_FPS)
        frame_rate = Fraction(round(reported_rate)) if 1 <= reported_rate <= MAX_FRAME_RATE else DEFAULT_FRAME_RATE
        source_name = f"camera {camera.index}"
        warnings: list[str] = []
        with LatestFrameReader(capture) as reader:
            frames = _timestamp_frames(reader, frame_rate, source_name, warnings)
            yield VideoSource(
                frames=frames,
                frame_rate=frame_rate,
                time_base=MILLISECOND,
                name=source_name,
                is_live=True,
                warnings=warnings,
            )
    finally:
        capture.release()


def _timestamp_frames(
    reader: "LatestFrameReader", frame_rate: Fraction, name: str, warnings: list[str]
) -> Iterator[Frame]:
    start_time, milliseconds = None, -1
    while captured := reader.read_frame():
        bgr, capture_time = captured
        start_time = capture_time if start_time is None else start_time
        milliseconds = max(milliseconds + 1, round(1000 * (capture_time - start_time)))
        yield Frame(_swap_red_and_blue(bgr), milliseconds * MILLISECOND, 1 / frame_rate)
    warnings.append(f"The recording ended because {name} stopped sending frames.")


class LatestFrameReader:
    """Captures on a thread and keeps only the newest frame, so that latency does not grow if processing is slow."""

    def __init__(self, capture: cv2.VideoCapture) -> None:
        self._capture, self._is_running = capture, True
        self._latest = deque[tuple[np.ndarray, float]](maxlen=1)
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._capture_frames, daemon=True)

    def __enter__(self) -> "LatestFrameReader":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_running = False
        self._thread.join()

    def read_frame(self) -> tuple[np.ndarray, float] | None:
        """Wait for a new frame and return (BGR pixels, capture time), or None once the camera has stopped."""
        with self._condition:
            self._condition.wait_for(lambda: self._latest or not self._is_running)
            return self._latest.pop() if self._latest else None

    def _capture_frames(self) -> None:
        try:
            while self._is_running and (captured := self._capture.read())[0]:
                with self._condition:
                    self._latest.append((captured[1], time.monotonic()))
                    self._condition.notify()
        finally:
            with self._condition:
                self._is_running = False
                self._condition.notify()
