"""Builders of image files that Pillow cannot write."""

import io
import struct
import zlib

import numpy as np
import tifffile
from PIL import Image, ImageCms

BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
PQ, HLG = 16, 18


def compute_mean_error(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual.astype(int) - expected).mean()


def convert_to_srgb(image):
    """Return the sRGB pixels that a color-managed viewer shows for a `DecodedImage`."""
    if image.profile is None:
        return image.rgb
    srgb = ImageCms.createProfile("sRGB")
    return np.asarray(ImageCms.profileToProfile(Image.fromarray(image.rgb), io.BytesIO(image.profile), srgb))


def encode_tiff(*pages, **write_options):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for page in pages:
            writer.write(page, metadata=None, **write_options)
    return file.getvalue()


def insert_png_chunk(content, chunk_type, data):
    """Return the PNG file with a chunk after its IHDR."""
    chunk = struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))
    return content[:33] + chunk + content[33:]


def create_hdr_signal(rgb, transfer):
    """Map SDR pixels to a float BT.2020 signal from 0 to 1, as ITU-R BT.2408 specifies."""
    nits = 203 * (rgb / 255) ** 2.4 @ BT709_TO_BT2020.T
    if transfer == PQ:
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    luminance = (nits / 1000) @ (0.2627, 0.6780, 0.0593)
    scene = nits / 1000 * np.maximum(luminance, 1e-9)[..., None] ** (-0.2 / 1.2)
    logarithm = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithm)


def create_icc_profile(device_class, color_space, connection_space, tags):
    """Return a version 2 ICC profile with the {signature: data} `tags`."""
    d50 = struct.pack(">3i", 63190, 65536, 54061)
    tags = {b"wtpt": b"XYZ \0\0\0\0" + d50, **tags}
    table, data = struct.pack(">I", len(tags)), b""
    for signature, content in tags.items():
        table += struct.pack(">4sII", signature, 132 + 12 * len(tags) + len(data), len(content))
        data += content + bytes(-len(content) % 4)
    header = struct.pack(">I4xI", 128 + len(table) + len(data), 0x02100000)
    header += device_class + color_space + connection_space + bytes(12) + b"acsp" + bytes(28) + d50
    return header.ljust(128, b"\0") + table + data


def create_linear_gray_profile():
    return create_icc_profile(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": b"curv\0\0\0\0" + struct.pack(">IH", 1, 256)})


def create_cmyk_profile():
    """Return a profile in which cyan and yellow ink are invisible, and magenta ink is a gray of lightness 50."""
    identity_matrix, ramp = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).ravel()), bytes(range(256))
    lab_grid = b"".join(bytes([0 if k else 128 if m else 255, 128, 128]) for _, m, _, k in np.ndindex(2, 2, 2, 2))
    table = b"mft1\0\0\0\0" + bytes([4, 3, 2, 0]) + identity_matrix + 4 * ramp + lab_grid + 3 * ramp
    return create_icc_profile(b"prtr", b"CMYK", b"Lab ", {b"A2B0": table})
