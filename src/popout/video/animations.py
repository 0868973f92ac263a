"""Animated images through Pillow: GIF, WebP, PNG and AVIF as input; GIF and WebP as output.

Pillow's `save_all` buffers the whole animation, so the writers encode one frame at a time.
"""

import math
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from popout.images import EncodeOptions, RenderedImage, encode_image, read_image
from popout.images.errors import DECODER_ERRORS
from popout.video.formats import ANIMATION_FORMATS
from popout.video.source import Frame, VideoError, VideoSource, convert_to_srgb_array

MILLISECOND = Fraction(1, 1000)
MIN_FRAME_DELAY_MS, DEFAULT_FRAME_DELAY_MS = 11, 100  # browsers display a shorter frame for the default delay
MAX_GIF_SIDE = MAX_GIF_DELAY = 65535
TRANSPARENT_INDEX = 255  # in a GIF frame's palette
RESTORE_TO_BACKGROUND = 2  # the GIF disposal method that clears a frame before the next is drawn
WEBP_ANIMATION_FLAG, WEBP_ALPHA_FLAG, WEBP_NO_BLEND_FLAG = 0x02, 0x10, b"\x02"


@contextmanager
def open_animation(path: Path) -> Iterator[VideoSource]:
    """Open an animated image. Raises `VideoError` if it is truncated or corrupt."""
    with _translate_read_errors(path):
        image = Image.open(path, formats=ANIMATION_FORMATS)
    with image:
        with _translate_read_errors(path):
            loop_count = _get_loop_count(image)
            frame_count = getattr(image, "n_frames", 1)
            _check_gif_trailer(path, image)
            image.load()
        yield VideoSource(
            frames=_read_frames(image, path),
            frame_rate=1 / _get_duration(image),
            time_base=MILLISECOND,
            name=str(path),
            frame_count=frame_count,
            loop_count=loop_count,
            paths=[path],
        )


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (*DECODER_ERRORS, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or f"it is corrupt, truncated or not an animation ({error})"
        raise VideoError(f"Cannot read {path}: {cause}.") from error


def _get_loop_count(image: Image.Image) -> int:
    """GIF stores the number of repeats after the first play; the other formats store the number of plays."""
    loop = image.info.get("loop")
    if image.format == "GIF":
        return 1 if loop is None else loop and loop + 1
    return loop or 0


def _check_gif_trailer(path: Path, image: Image.Image) -> None:
    """Pillow accepts a GIF that is truncated between two frames."""
    if image.format == "GIF":
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 4096))
            if b"\0;" not in file.read():
                raise EOFError("it has no trailer")


def _read_frames(image: Image.Image, path: Path) -> Iterator[Frame]:
    time, (width, height) = Fraction(0), image.size
    for index in count(1 if image.info.get("default_image") else 0):  # a PNG's fallback image is not a frame
        with _translate_read_errors(path):
            if index >= getattr(image, "n_frames", 1):
                return
            image.seek(index)
            pixels = convert_to_srgb_array(read_image(image))
        if image.format == "GIF":  # a frame may extend past the canvas
            pixels = pixels[:height, :width]
        yield Frame(pixels, time, _get_duration(image))
        time += _get_duration(image)


def _get_duration(image: Image.Image) -> Fraction:
    delay_ms = round(image.info.get("duration", 0))
    return MILLISECOND * (delay_ms if delay_ms >= MIN_FRAME_DELAY_MS else DEFAULT_FRAME_DELAY_MS)


def write_gif(frames: Iterable[Frame], file: BinaryIO, loop_count: int) -> None:
    """Write a GIF with a palette per frame. A pixel is opaque if its alpha is at least 128, otherwise transparent."""
    for index, (pixels, delay) in enumerate(_compute_delays(frames, 100)):
        if max(pixels.shape[:2]) > MAX_GIF_SIDE:
            raise VideoError(f"A GIF is limited to {MAX_GIF_SIDE} pixels per side. Set a maximum size.")
        image, options = _quantize_frame(pixels)
        if index == 0:
            loop = None if loop_count == 1 else max(0, loop_count - 1)
            file.writelines(GifImagePlugin.getheader(image.copy(), info={"loop": loop, "duration": 1})[0])
        delay_ms = 10 * min(delay, MAX_GIF_DELAY)
        blocks = GifImagePlugin.getdata(image, duration=delay_ms, include_color_table=True, **options)
        file.writelines(blocks)
        blocks.clear()  # Pillow references this list until the next garbage collection
    file.write(b";")


def _quantize_frame(pixels: np.ndarray) -> tuple[Image.Image, dict[str, Any]]:
    """Return a palette image and the GIF options that it needs."""
    if pixels.ndim == 2:
        return Image.fromarray(pixels).convert("P"), {}
    if pixels.shape[2] == 3:
        return Image.fromarray(pixels).quantize(256, Image.Quantize.FASTOCTREE), {}
    is_transparent = pixels[..., 3] < 128
    rgb = np.where(is_transparent[..., None], 0, pixels[..., :3])
    image = Image.fromarray(rgb).quantize(TRANSPARENT_INDEX, Image.Quantize.FASTOCTREE)
    image.putpalette(bytes(image.getpalette() or ()).ljust(768, b"\0"))
    image.paste(TRANSPARENT_INDEX, mask=Image.fromarray(is_transparent))
    return image, {"transparency": TRANSPARENT_INDEX, "disposal": RESTORE_TO_BACKGROUND}


def write_webp(frames: Iterable[Frame], file: BinaryIO, loop_count: int, quality: int | None) -> None:
    """Write an animated WebP to a seekable file, by wrapping still WebP images in the container's chunks.

    No library streams this format: libwebp's animation encoder buffers every frame, and FFmpeg's muxer blends each
    frame over the previous one, so a moving cut-out leaves a trail.
    """
    start = file.tell()
    file.write(_pack_chunk(b"RIFF", b"WEBP"))
    for index, (pixels, delay) in enumerate(_compute_delays(frames, 1000)):
        still = encode_image(RenderedImage(pixels), EncodeOptions("webp", quality))
        size = _pack_uint24(pixels.shape[1] - 1) + _pack_uint24(pixels.shape[0] - 1)
        if index == 0:
            flags = WEBP_ANIMATION_FLAG | (WEBP_ALPHA_FLAG if pixels.shape[2:] == (4,) else 0)
            file.write(_pack_chunk(b"VP8X", struct.pack("<I", flags) + size))
            file.write(_pack_chunk(b"ANIM", struct.pack("<IH", 0, min(loop_count, 65535))))
        bitstream = still[30:] if still[12:16] == b"VP8X" else still[12:]
        file.write(_pack_chunk(b"ANMF", bytes(6) + size + _pack_uint24(delay) + WEBP_NO_BLEND_FLAG + bitstream))
    length = file.tell() - start
    if length >= 2**32:
        raise VideoError("A WebP file is limited to 4 GB. Write a video, or set a quality or a maximum size.")
    file.seek(start + 4)
    file.write(struct.pack("<I", length - 8))
    file.seek(start + length)


def _pack_chunk(name: bytes, content: bytes) -> bytes:
    return name + struct.pack("<I", len(content)) + content


def _pack_uint24(value: int) -> bytes:
    return min(value, 2**24 - 1).to_bytes(3, "little")


def _compute_delays(frames: Iterable[Frame], ticks_per_second: int) -> Iterator[tuple[np.ndarray, int]]:
    """Yield each frame's pixels and its delay in ticks, rounded so that the error does not accumulate.

    A frame that follows the previous one within `MIN_FRAME_DELAY_MS` is dropped, since it would slow playback.
    """
    min_delay = math.ceil(MIN_FRAME_DELAY_MS * MILLISECOND * ticks_per_second)
    pending, pending_start, end = None, 0, 0
    for frame in frames:
        start, end = round(frame.time * ticks_per_second), round((frame.time + frame.duration) * ticks_per_second)
        if pending is None or start - pending_start >= min_delay:
            if pending is not None:
                yield pending, start - pending_start
            pending, pending_start = np.asarray(frame.pixels), start
    if pending is not None:
        yield pending, max(min_delay, end - pending_start)
