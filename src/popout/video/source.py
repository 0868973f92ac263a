"""The types that video readers produce and video writers consume."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from popout.errors import PopoutError, UsageError
from popout.images import DecodedImage, read_image
from popout.images.color_profiles import convert_colors
from popout.images.compositing import attach_alpha
from popout.video.yuv import YuvImage

if TYPE_CHECKING:
    import av

BT709, UNSPECIFIED = 1, 2  # ITU-T H.273 codes, the same for primaries, transfer function and matrix
DEFAULT_FRAME_RATE = Fraction(30)
MAX_FRAME_RATE = 480

Pixels = np.ndarray | YuvImage  # an array is uint8 (H, W) gray, (H, W, 3) RGB or (H, W, 4) RGB with straight alpha


class VideoError(PopoutError):
    """A video or an animation could not be read or written."""


class VideoWarning(UserWarning):
    """The output lacks something that the input has, such as an audio track that the format cannot store."""


class Frame(NamedTuple):
    """An upright frame with square pixels. The size may change from one frame of a source to the next."""

    pixels: Pixels
    time: Fraction  # seconds since the start of the source, strictly increasing
    duration: Fraction

    @property
    def size(self) -> tuple[int, int]:
        """(width, height)"""
        return self.pixels.shape[1], self.pixels.shape[0]


@dataclass(frozen=True)
class AudioInput:
    """A source's audio streams. Their packets are queued as a side effect of reading the source's frames."""

    streams: Sequence["av.AudioStream"]
    start_time: Fraction  # the container timestamp, in seconds, at which `Frame.time` is 0
    packets: deque["av.Packet"] = field(default_factory=deque)


@dataclass(frozen=True, kw_only=True)
class VideoSource:
    """An open input. These fields are the only metadata that reaches the output, so location tags never do."""

    frames: Iterator[Frame]
    frame_rate: Fraction  # average frames per second
    time_base: Fraction  # every time and duration is a multiple of this
    name: str = "the input"  # for messages
    frame_count: int | None = None  # None if the header does not state it
    loop_count: int = 0  # how many times an animation plays; 0 is forever
    primaries: int = BT709
    transfer: int = BT709
    audio: AudioInput | None = None
    is_live: bool = False  # each frame must be written before the next one is read
    paths: Sequence[Path] = ()  # the files that are read
    frame_numbers: Sequence[int] | None = None  # of a numbered image sequence
    warnings: list[str] = field(default_factory=list)  # what the output will lack; writers append to it


def parse_frame_rate(value: float | Fraction | str) -> Fraction:
    """Return frames per second from a number or from text such as "30000/1001". 29.97 means 30000/1001."""
    try:
        rate = Fraction(value).limit_denominator(1001)
    except (ValueError, TypeError, ArithmeticError):
        rate = Fraction(0)
    if not 0 < rate <= MAX_FRAME_RATE:
        raise UsageError(f"The frame rate must be a number above 0 and up to {MAX_FRAME_RATE}, not {value!r}.")
    ntsc_rate = Fraction(round(rate) * 1000, 1001)
    return ntsc_rate if rate.denominator > 1 and abs(rate - ntsc_rate) < 0.005 < rate / 1000 else rate


def convert_to_srgb_array(image: DecodedImage) -> np.ndarray:
    """Return an image as a frame's pixels, which have no color profile."""
    rgb = np.asarray(convert_colors(Image.fromarray(image.rgb), image.profile, None)) if image.profile else image.rgb
    return rgb if image.alpha is None else attach_alpha(rgb, image.alpha)


def convert_to_image(pixels: np.ndarray) -> DecodedImage:
    """Wrap a frame's RGB or RGBA pixels. RGB is not copied."""
    return DecodedImage(pixels) if pixels.shape[2] == 3 else read_image(pixels)
