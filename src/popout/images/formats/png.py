"""PNG, including 16-bit color, the cICP chunk, and metadata over Pillow's size limit."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np
from PIL import Image, PngImagePlugin

from popout.images.formats.common import ImageHeader, create_8_bit_image, is_hdr, open_still_image

SIGNATURE = b"\x89PNG\r\n\x1a\n"
MAX_PROFILE_BYTES = 16 << 20  # the most that a JPEG can hold
MAX_DEFLATE_RATIO = 1032
BIT_DEPTH_OFFSET = 24
NARROW_RANGE = (16, 235)


def read_png_header(file: IO[bytes]) -> ImageHeader:
    content, info = _extract_metadata(file.read())
    image = open_still_image(io.BytesIO(content), ("PNG",))
    image.info.update(info)
    if "nclx_profile" in info:
        image.info.pop("icc_profile", None)  # cICP takes precedence

    def decode() -> Image.Image:
        is_16_bit = content[BIT_DEPTH_OFFSET] == 16
        is_narrow_range = not info.get("nclx_profile", {}).get("full_range_flag", True)
        if not (is_hdr(info) or is_narrow_range or (is_16_bit and image.mode != "I;16")):
            return image
        import imagecodecs

        pixels = imagecodecs.png_decode(content)  # Pillow drops the low byte of 16-bit color
        image.getexif()  # reads an eXIf chunk that follows the pixel data
        value_range: tuple[int, int] | None = None
        if is_narrow_range:
            value_range = NARROW_RANGE[0] << 8 * is_16_bit, NARROW_RANGE[1] << 8 * is_16_bit
        elif info or image.info.get("icc_profile"):  # color management implies the data type's full range
            value_range = 0, np.iinfo(pixels.dtype).max
        return create_8_bit_image(pixels, image.info, value_range)

    return ImageHeader(image.size, decode)


def _extract_metadata(content: bytes) -> tuple[bytes, dict[str, Any]]:
    """Return the file without the chunks that are too large for Pillow, and the metadata that Pillow would miss.

    Pillow's size limit is a process-wide setting, which a library must not change.
    """
    info: dict[str, Any] = {}
    retained_parts, retained_start = [], 0
    for chunk_type, start, end in _iterate_chunks(content):
        if chunk_type not in (b"cICP", b"iCCP", b"zTXt", b"iTXt"):
            continue
        data = content[start + 8 : end - 4]
        if chunk_type == b"cICP":
            keys = "color_primaries", "transfer_characteristics", "matrix_coefficients", "full_range_flag"
            info["nclx_profile"] = dict(zip(keys, data, strict=True))
        elif len(data) * MAX_DEFLATE_RATIO > PngImagePlugin.MAX_TEXT_CHUNK:
            limit = MAX_PROFILE_BYTES if chunk_type == b"iCCP" else PngImagePlugin.MAX_TEXT_CHUNK
            payload = _decompress_payload(chunk_type, data, limit)
            if len(payload) >= PngImagePlugin.MAX_TEXT_CHUNK:
                retained_parts.append(content[retained_start:start])
                retained_start = end
                if chunk_type == b"iCCP" and len(payload) < limit:
                    info["icc_profile"] = payload
                elif data.startswith(b"XML:com.adobe.xmp\0"):
                    info["xmp"] = payload  # the start of the packet, which has the orientation
    return b"".join([*retained_parts, content[retained_start:]]), info


def _iterate_chunks(content: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield each chunk's type, start offset and end offset."""
    start = len(SIGNATURE)
    while start + 12 <= len(content):
        length, chunk_type = struct.unpack_from(">I4s", content, start)
        if chunk_type == b"IEND":
            return
        yield chunk_type, start, start + length + 12
        start += length + 12


def _decompress_payload(chunk_type: bytes, data: bytes, max_length: int) -> bytes:
    """Return at most `max_length` bytes of a compressed chunk's payload, or none if it is uncompressed or damaged."""
    after_keyword = data.partition(b"\0")[2]
    stream = after_keyword[2:].split(b"\0", 2)[-1] if chunk_type == b"iTXt" else after_keyword[1:]
    with suppress(zlib.error):
        return zlib.decompressobj().decompress(stream, max_length)
    return b""
