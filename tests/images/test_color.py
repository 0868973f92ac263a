import io
import struct

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms

from popout.images import read_image
from popout.images.color_profiles import CHROMATICITIES, create_rgb_profile
from popout.images.hdr import convert_hdr_to_sdr
from tests.helpers import encode_image
from tests.helpers.image_files import (
    HLG,
    PQ,
    compute_mean_error,
    convert_to_srgb,
    create_cmyk_profile,
    create_hdr_signal,
    create_linear_gray_profile,
    insert_png_chunk,
)

DISPLAY_P3, BT2020, SRGB_TRANSFER = 12, 9, 13
SRGB_TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
SRGB_TO_ADOBE_RGB = np.array([[0.7151, 0.2849, 0], [0, 1, 0], [0, 0.0412, 0.9588]])


def decode_srgb(rgb):
    return np.where(rgb < 11, rgb / 255 / 12.92, ((rgb / 255 + 0.055) / 1.055) ** 2.4)


def encode_srgb(light):
    return np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def encode_with_cicp(signal, image_format, primaries, transfer):
    """Encode a float signal from 0 to 1 with at least 10 bits."""
    pixels = np.rint(65535 * signal).astype(np.uint16)
    if image_format == "png":
        return insert_png_chunk(imagecodecs.png_encode(pixels), b"cICP", bytes([primaries, transfer, 0, 1]))
    if image_format == "avif":
        return imagecodecs.avif_encode(
            pixels >> 6, 95, bitspersample=10, speed=10, primaries=primaries, transfer=transfer
        )
    file, codes = io.BytesIO(), {"color_primaries": primaries, "transfer_characteristics": transfer}
    heif_file = pillow_heif.from_bytes("RGB;16", pixels.shape[1::-1], pixels.tobytes())
    heif_file.save(file, quality=90, chroma=444, matrix_coefficients=9, full_range_flag=1, **codes)
    return file.getvalue()


@pytest.mark.parametrize("image_format", ["png", "avif", "heic"])
@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_hdr_is_converted_to_sdr(rgb, image_format, transfer):
    image = read_image(encode_with_cicp(create_hdr_signal(rgb, transfer), image_format, BT2020, transfer))
    assert image.profile is None
    assert compute_mean_error(image.rgb, rgb) < 2


def test_hdr_highlights_are_compressed_not_clipped():
    nits = np.array([100, 203, 300, 1000, 10_000])
    signal = create_hdr_signal(np.repeat(255 * (nits / 203) ** (1 / 2.4), 3).reshape(1, -1, 3), PQ)
    values = convert_hdr_to_sdr(np.rint(65535 * signal).astype(np.uint16), PQ)[0, :, 1].tolist()
    assert values[0] == 190 and 245 <= values[1] < values[2] < values[3] == values[4] == 255


@pytest.mark.parametrize("image_format", ["png", "avif", "heic"])
def test_display_p3_codes_become_a_profile(rgb, image_format):
    signal = encode_srgb(decode_srgb(rgb) @ SRGB_TO_P3.T)
    image = read_image(encode_with_cicp(signal, image_format, DISPLAY_P3, SRGB_TRANSFER))
    assert compute_mean_error(convert_to_srgb(image), rgb) < 1.5 < compute_mean_error(image.rgb, rgb) / 2


@pytest.mark.parametrize("image_format", ["png", "avif", "heic"])
def test_srgb_codes_need_no_profile(rgb, image_format):
    assert read_image(encode_with_cicp(rgb / 255, image_format, 1, SRGB_TRANSFER)).profile is None


def test_narrow_range_png_is_expanded(rgb):
    content = encode_image(np.rint(16 + rgb / 255 * 219).astype(np.uint8))
    assert compute_mean_error(read_image(insert_png_chunk(content, b"cICP", bytes([1, 13, 0, 0]))).rgb, rgb) < 0.5


@pytest.mark.parametrize(("interoperability_index", "is_adobe_rgb"), [("R03", True), ("R98", False)])
def test_adobe_rgb_is_read_from_exif(rgb, interoperability_index, is_adobe_rgb):
    stored = np.rint(255 * (decode_srgb(rgb) @ SRGB_TO_ADOBE_RGB.T) ** (256 / 563)).astype(np.uint8)
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: interoperability_index}}
    image = read_image(encode_image(stored, "JPEG", exif=exif, quality=100, subsampling=0))
    assert compute_mean_error(convert_to_srgb(image), rgb if is_adobe_rgb else stored) < 1.5


def test_png_gamma_becomes_a_profile_unless_it_is_srgb(rgb):
    content = encode_image(np.rint(255 * decode_srgb(rgb)).astype(np.uint8))
    linear_image = read_image(insert_png_chunk(content, b"gAMA", struct.pack(">I", 100_000)))
    assert compute_mean_error(convert_to_srgb(linear_image), rgb) < 1.5
    assert read_image(insert_png_chunk(content, b"gAMA", struct.pack(">I", 45455))).profile is None


def test_generated_profile_has_no_timestamp():
    profile = ImageCms.ImageCmsProfile(io.BytesIO(create_rgb_profile(CHROMATICITIES[DISPLAY_P3])))
    assert profile.profile.creation_date.year == 2000


def test_rgb_profile_stays_with_its_pixels(rgb):
    profile = imagecodecs.cms_profile("adobergb")
    image = read_image(encode_image(rgb, icc_profile=profile))
    assert image.profile == profile and np.array_equal(image.rgb, rgb)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF"])
def test_gray_is_converted_through_its_profile(image_format):
    gray_image = Image.new("L", (8, 8), 55)  # 21.6 % linear light is 128 in sRGB
    image = read_image(encode_image(gray_image, image_format, icc_profile=create_linear_gray_profile()))
    assert image.profile is None and np.abs(image.rgb - 128.0).max() <= 1


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
def test_cmyk_is_converted_through_its_profile(image_format):
    cmyk_image = Image.new("CMYK", (16, 8), (255, 0, 0, 0))  # cyan without the profile
    cmyk_image.paste((0, 255, 0, 0), (8, 0, 16, 8))  # magenta without the profile
    image = read_image(encode_image(cmyk_image, image_format, icc_profile=create_cmyk_profile()))
    assert image.profile is None
    assert image.rgb[0, 0].min() >= 253 and np.abs(image.rgb[0, 15] - 119.0).max() <= 2
