"""Exact, strictly increasing frame times from whatever timestamps a container provides."""

import math
from collections.abc import Iterator
from fractions import Fraction

import av
from av.container import InputContainer

from popout.video.source import DEFAULT_FRAME_RATE, MAX_FRAME_RATE

MILLISECOND = Fraction(1, 1000)


def to_fraction(ratio: av.AVRational) -> Fraction | None:
    """Return None for FFmpeg's 0/1, which means unknown."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else None


def restore_avi_timestamps(frames: Iterator[av.VideoFrame], delay: int) -> Iterator[av.VideoFrame]:
    """AVI stores only decoding timestamps, which are late by `delay`. FFmpeg's guessed `pts` are out of order."""
    for frame in frames:
        frame.pts = None if frame.dts is None else frame.dts - delay
        yield frame


class TimestampNormalizer:
    """Gives each frame a time and a duration in seconds, counted from the start of the container's first stream."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        # A browser's recording states no frame rate, and FFmpeg then reports the inverse of its time base.
        rates = to_fraction(stream.guessed_rate), to_fraction(stream.average_rate)
        self.frame_rate = next((rate for rate in rates if rate and rate <= MAX_FRAME_RATE), DEFAULT_FRAME_RATE)
        self.time_base = to_fraction(stream.time_base) or 1 / self.frame_rate
        start_time = Fraction(max(0, container.start_time or 0), av.time_base)
        self.start_time = math.floor(start_time / self.time_base + Fraction(1, 4)) * self.time_base
        # A time base of milliseconds has rounded the timestamps, from which a rate such as 30000/1001 is recovered.
        self._is_rounded = self.time_base == MILLISECOND and self.frame_rate.denominator in (1, 1001)
        if self._is_rounded:
            self.time_base = Fraction(1, math.lcm(1000, self.frame_rate.numerator))

    def assign_times(self, frames: Iterator[av.VideoFrame]) -> Iterator[tuple[av.VideoFrame, Fraction, Fraction]]:
        """Yield (frame, time, duration). A frame with a missing or decreasing timestamp follows its predecessor."""
        frame = next(frames)
        time = max(Fraction(0), self._get_time(frame) or Fraction(0))
        for next_frame in frames:
            end_time = self._get_time(next_frame)
            if end_time is None or end_time <= time:
                end_time = time + self._get_duration(frame)
            yield frame, time, end_time - time
            frame, time = next_frame, end_time
        yield frame, time, self._get_duration(frame)

    def _get_time(self, frame: av.VideoFrame) -> Fraction | None:
        if frame.pts is None or not frame.time_base:
            return None
        return self._round_time(frame.pts * frame.time_base - self.start_time)

    def _get_duration(self, frame: av.VideoFrame) -> Fraction:
        duration = frame.duration * frame.time_base if frame.duration and frame.time_base else 1 / self.frame_rate
        return max(self.time_base, self._round_time(duration))

    def _round_time(self, seconds: Fraction) -> Fraction:
        nearest_frame_time = round(seconds * self.frame_rate) / self.frame_rate
        if self._is_rounded and abs(nearest_frame_time - seconds) < MILLISECOND:
            return nearest_frame_time
        return round(seconds / self.time_base) * self.time_base
