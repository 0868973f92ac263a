"""A video as the background of another."""

from collections.abc import Generator
from fractions import Fraction
from pathlib import Path

from popout.video.inputs import open_source
from popout.video.source import Frame, Pixels, VideoError


class BackgroundVideo:
    """Plays a video or an animation at its own speed, in a loop, without its audio."""

    def __init__(self, path: Path, prefer_yuv: bool) -> None:
        self._frames = _loop_frames(path, prefer_yuv)
        self._frame = next(self._frames)

    def get_pixels(self, time: Fraction) -> Pixels:
        """Return the frame that is displayed at `time` seconds. Successive times must not decrease."""
        while self._frame.time + self._frame.duration <= time:
            self._frame = next(self._frames)
        return self._frame.pixels

    def close(self) -> None:
        self._frames.close()


def _loop_frames(path: Path, prefer_yuv: bool) -> Generator[Frame, None, None]:
    end_time = Fraction(0)
    while True:
        start_time = end_time
        with open_source(path, prefer_yuv=prefer_yuv) as source:
            for frame in source.frames:
                yield frame._replace(time=end_time)
                end_time += frame.duration
        if end_time == start_time:
            raise VideoError(f"Cannot read {path}: it has no frames.")
