"""A PNG encoder on ISA-L's deflate. With Pillow's or OpenCV's, encoding would take most of a cut-out's time.

benchmarks/png_encoding.py compares the three.
"""

import platform
import struct
import sys

import numpy as np

if sys.platform == "win32" and platform.machine() == "ARM64":  # isal has no wheel for it; see pyproject.toml
    import zlib
else:
    from isal import isal_zlib as zlib

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOR_TYPES = {1: 0, 3: 2, 4: 6}  # by channel count: gray, RGB, RGBA
FILTER_UP = 2  # each row is stored as its difference from the previous row
STRIP_BYTES = 1 << 19
COMPRESSION_LEVEL = 2  # four times as fast as level 3 on a cut-out, for the same size
METERS_PER_INCH = 0.0254


def encode_png(pixels: np.ndarray, profile: bytes | None, dpi: tuple[float, float] | None) -> bytes:
    """Encode uint8 (H, W), (H, W, 3) or (H, W, 4) `pixels`, with an optional ICC profile and resolution."""
    height, width, channel_count = np.atleast_3d(pixels).shape
    header = struct.pack(">IIBBBBB", width, height, 8, COLOR_TYPES[channel_count], 0, 0, 0)
    parts = [SIGNATURE, _encode_chunk(b"IHDR", header)]
    if profile:
        parts.append(_encode_chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(profile, 3)))
    if dpi:
        pixels_per_meter = (round(value / METERS_PER_INCH) for value in dpi)
        parts.append(_encode_chunk(b"pHYs", struct.pack(">IIB", *pixels_per_meter, 1)))

    compressor = zlib.compressobj(COMPRESSION_LEVEL)
    # Below level 3, ISA-L's output occasionally depends on the compressor's memory address, so equal images would give
    # unequal files. It does not if the first byte, which is the first row's filter type, is flushed on its own.
    parts.append(_encode_chunk(b"IDAT", compressor.compress(bytes([FILTER_UP])) + compressor.flush(zlib.Z_SYNC_FLUSH)))
    previous_row = np.zeros(width * channel_count, np.uint8)
    row_count = max(1, STRIP_BYTES // previous_row.size)
    for top in range(0, height, row_count):
        rows = pixels[top : top + row_count].reshape(-1, previous_row.size)
        strip = np.empty((len(rows), 1 + previous_row.size), np.uint8)
        strip[:, 0] = FILTER_UP
        np.subtract(rows[0], previous_row, out=strip[0, 1:])
        np.subtract(rows[1:], rows[:-1], out=strip[1:, 1:])
        previous_row = rows[-1]
        if compressed := compressor.compress(strip.ravel()[0 if top else 1 :].data):
            parts.append(_encode_chunk(b"IDAT", compressed))
    return b"".join([*parts, _encode_chunk(b"IDAT", compressor.flush()), _encode_chunk(b"IEND", b"")])


def _encode_chunk(chunk_type: bytes, content: bytes) -> bytes:
    checksum = zlib.crc32(content, zlib.crc32(chunk_type))
    return b"".join([struct.pack(">I", len(content)), chunk_type, content, struct.pack(">I", checksum)])
