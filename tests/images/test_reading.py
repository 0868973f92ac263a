import io
import struct
import subprocess
import sys
import zlib
from contextlib import suppress
from functools import cache

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageDraw

from popout.errors import UsageError
from popout.images import (
    AnimationError,
    ImageError,
    TooLargeError,
    convert_to_uint8,
    preprocess_batch,
    read_depth,
    read_image,
    resize,
)
from tests.helpers import encode_image
from tests.helpers.image_files import compute_mean_error, insert_png_chunk

Transpose = Image.Transpose
STORED_TRANSPOSE_BY_ORIENTATION = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_90,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_270,
}


@cache
def encode_noise(image_format):
    return encode_image(np.random.default_rng(0).integers(0, 256, (24, 24, 3), np.uint8), image_format)


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def encode_heic(image, **options):
    file = io.BytesIO()
    pillow_heif.from_bytes(image.mode, image.size, image.tobytes()).save(file, quality=90, chroma=444, **options)
    return file.getvalue()


def encode_png_header(side):
    content = encode_image(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIC"])
def test_every_orientation_is_applied(rgb, image_format):
    for orientation, method in STORED_TRANSPOSE_BY_ORIENTATION.items():
        stored_image, exif = Image.fromarray(rgb).transpose(method), create_exif(orientation)
        if image_format == "HEIC":
            content = encode_heic(stored_image, exif=exif.tobytes())
        else:
            options = {} if image_format == "TIFF" else {"quality": 98, "speed": 10}
            content = encode_image(stored_image, image_format, exif=exif, **options)
        assert compute_mean_error(read_image(content).rgb, rgb) < 3, orientation


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGBA", "PNG"), ("RGB", "BMP"), ("RGB", "PPM"), ("RGB", "JPEG2000")],
)
def test_every_mode_gives_the_same_colors(rgb, mode, image_format):
    image = read_image(encode_image(Image.fromarray(rgb).convert(mode), image_format))
    assert compute_mean_error(image.rgb, rgb) < 3
    assert image.alpha is None


def test_multi_picture_jpeg_gives_its_main_picture(rgb):
    image = Image.fromarray(rgb)
    content = encode_image(image, "MPO", quality=98, save_all=True, append_images=[image.reduce(4)])
    assert compute_mean_error(read_image(content).rgb, rgb) < 3


@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_16_bit_png_is_scaled_by_its_used_bits(rgb, white):
    samples = np.rint(rgb / 255 * white).astype(np.uint16)
    assert np.array_equal(read_image(imagecodecs.png_encode(samples)).rgb, rgb)
    assert np.array_equal(read_image(encode_image(samples[..., 0])).rgb, rgb[..., [0, 0, 0]])


def test_png_with_large_metadata_is_read(rgb):
    profile = imagecodecs.cms_profile("adobergb") + bytes(2 << 20)
    xmp = b'<x tiff:Orientation="3"/>' + b" " * (2 << 20)
    content = insert_png_chunk(encode_image(rgb), b"iCCP", b"large\0\0" + zlib.compress(profile))
    content = insert_png_chunk(content, b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(xmp))
    content = insert_png_chunk(content, b"zTXt", b"Comment\0\0" + zlib.compress(xmp))
    image = read_image(content)
    assert image.profile == profile and np.array_equal(image.rgb, rgb[::-1, ::-1])


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}])
def test_jpeg_needs_no_end_marker_but_all_its_data(rgb, options):
    content = encode_image(rgb, "JPEG", quality=90, **options)
    for variant in (content[:-2], content[:-1], content + b"trailer"):
        assert np.array_equal(read_image(variant).rgb, read_image(content).rgb)
    lengths = [len(content) // 2, len(content) - 40]
    if "restart_marker_blocks" in options:
        lengths.append(content.rindex(b"\xff\xd3"))
    for length in lengths:
        with pytest.raises(ImageError, match="truncated"):
            read_image(content[:length])


def test_avif_crop_box_is_applied_before_rotation(rgb):
    """An ICC `colr` property of the same length is overwritten with a `clap`, so that no offset changes."""
    content = encode_image(rgb, "AVIF", quality=98, speed=10, icc_profile=bytes(28), exif=create_exif(6))
    clap = b"clap" + struct.pack(">IIIIiIiI", 100, 1, 60, 1, -10, 1, 20, 1)
    content = bytearray(content.replace(b"colrprof" + bytes(28), clap))
    container_start = content.index(b"ipco") + 4
    offset, property_index = container_start, 1
    while content[offset + 4 : offset + 8] != b"clap":
        offset, property_index = offset + int.from_bytes(content[offset : offset + 4]), property_index + 1
    content[content.index(bytes([property_index]), content.index(b"ipma") + 15)] |= 0x80  # marks it essential
    assert compute_mean_error(read_image(content).rgb, np.rot90(rgb[50:110, 20:120], -1)) < 3


def test_color_under_transparent_pixels_is_discarded(rgb):
    alpha = np.full(rgb.shape[:2], 200, np.uint8)
    alpha[:, :80] = 0
    image = read_image(encode_image(np.dstack([rgb, alpha])))
    assert np.array_equal(image.alpha, alpha)
    assert np.ptp(image.rgb[:, :80]) == 0
    assert np.array_equal(image.rgb[:, 80:], rgb[:, 80:])


@pytest.mark.parametrize(
    ("draw_alpha", "is_cutout"),
    [
        (lambda draw: draw.ellipse((40, 20, 120, 100), 255), True),
        (lambda draw: draw.ellipse((0, 0, 159, 119), 255), True),
        (lambda draw: draw.ellipse((40, 20, 120, 100), 90), True),
        (lambda draw: draw.text((5, 30), "Logo", 255, font_size=60), True),
        (lambda draw: draw.rectangle((0, 0, 159, 119), outline=255, width=45), True),
        (lambda draw: draw.rounded_rectangle((60, 10, 100, 110), 8, 255), True),
        (lambda draw: draw.rectangle((0, 0, 159, 119), 255), False),
        (lambda draw: draw.rectangle((0, 0, 159, 119), 128), False),
        (lambda draw: draw.rounded_rectangle((0, 0, 159, 119), 30, 255), False),
        (lambda draw: draw.rounded_rectangle((8, 5, 150, 110), 12, 255), False),
        (lambda draw: draw.rectangle((30, 30, 129, 89), 255), False),
        (lambda draw: draw.rectangle((0, 35, 159, 85), 255), False),
    ],
)
def test_cutout_is_told_from_a_framed_photo(rgb, draw_alpha, is_cutout):
    alpha = Image.new("L", (160, 120))
    draw_alpha(ImageDraw.Draw(alpha))
    assert read_image(np.dstack([rgb, alpha])).is_cutout == is_cutout


def test_reduced_decoding_keeps_the_upright_size(rgb):
    stored_image = Image.fromarray(rgb).transpose(Transpose.ROTATE_90)
    content = encode_image(stored_image, "JPEG", exif=create_exif(6), quality=98, dpi=(100, 300))
    image = read_image(content, min_size=50)
    assert (image.size, image.dpi) == ((160, 120), (300, 100))
    assert compute_mean_error(image.rgb, resize(rgb, (80, 60))) < 2


def test_every_source_type_gives_the_same_pixels(rgb, tmp_path):
    path = tmp_path / "really a png (été).jpg"
    path.write_bytes(encode_image(rgb))
    arrays = (rgb, rgb / 255, rgb.astype(np.uint16) * 257, rgb.astype(int), np.asfortranarray(rgb))
    for source in (path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), Image.open(path), *arrays):
        assert np.array_equal(read_image(source).rgb, rgb)


def test_bgr_applies_only_to_arrays(rgb):
    alpha = np.full(rgb.shape[:2], 200, np.uint8)
    for source in (rgb[..., ::-1], np.dstack([rgb[..., ::-1], alpha]), encode_image(rgb)):
        assert np.array_equal(read_image(source, channel_order="bgr").rgb, rgb)
    with pytest.raises(UsageError, match="channel order"):
        read_image(rgb, channel_order="gbr")


def test_tensors_are_read(rgb):
    torch = pytest.importorskip("torch")
    channels_first = torch.from_numpy(rgb).permute(2, 0, 1)
    for tensor in (torch.from_numpy(rgb), channels_first, (channels_first[None] / 255).requires_grad_()):
        assert np.array_equal(read_image(tensor).rgb, rgb)
    assert compute_mean_error(read_image((channels_first / 255).bfloat16()).rgb, rgb) < 0.5


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        ("no-such-photo.jpg", "no-such-photo.jpg: No such file"),
        (None, "NoneType"),
        (io.StringIO("text"), "text mode"),
        (np.zeros((3, 20, 30)), "transpose"),
        (np.zeros((2, 20, 30, 3)), "batch"),
        (np.zeros((0, 5, 3)), "shape"),
        (np.full((5, 5, 3), 200.0), "0 to 1"),
        (np.full((5, 5, 3), np.nan), "nan"),
        (np.full((5, 5), "a"), "numbers"),
    ],
)
def test_errors_name_the_cause(source, cause):
    with pytest.raises(ImageError, match=cause):
        read_image(source)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "BMP", "GIF"])
@pytest.mark.filterwarnings("ignore")
@settings(max_examples=60)
@given(fraction=st.floats(0, 0.9), byte=st.integers(0, 255))
def test_damaged_file_raises_only_image_errors(image_format, fraction, byte):
    content = encode_noise(image_format)
    offset = int(len(content) * fraction**2)  # mostly in the header
    with pytest.raises(ImageError):
        read_image(content[:offset])
    with suppress(ImageError):
        assert read_image(content[:offset] + bytes([byte]) + content[offset + 1 :], max_pixels=10**5).rgb.shape[2] == 3


@pytest.mark.parametrize("image_format", ["GIF", "WEBP", "PNG", "AVIF"])
def test_animation_is_refused(rgb, image_format):
    content = encode_image(rgb, image_format, save_all=True, append_images=[Image.fromarray(255 - rgb)], speed=10)
    with pytest.raises(AnimationError, match="animation"):
        read_image(content)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [25_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(TooLargeError, match="500 megapixels"):
        read_image(encode_png_header(side))


def test_pillow_limit_of_the_host_program_is_respected(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(TooLargeError, match="MAX_IMAGE_PIXELS"):
        read_image(encode_png_header(100))


def test_reading_changes_no_process_wide_state(rgb, tmp_path):
    (tmp_path / "a.png").write_bytes(encode_image(rgb))
    (tmp_path / "a.heic").write_bytes(encode_heic(Image.fromarray(rgb)))
    script = """
from PIL import Image, ImageFile, PngImagePlugin
def get_state():
    return Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, PngImagePlugin.MAX_TEXT_CHUNK, "HEIF" in Image.OPEN
initial_state = get_state()
from popout.images import read_image
read_image("a.png"), read_image("a.heic")
assert get_state() == initial_state
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_depth_keeps_8_bit_values_and_stretches_others(rgb):
    depth = rgb[..., 0]
    assert np.array_equal(read_depth(encode_image(depth)), depth)
    assert np.array_equal(read_depth(encode_image(rgb[..., [0, 0, 0]])), depth)
    expected = np.rint((depth - depth.min()) / np.ptp(depth) * 255)
    for source in (encode_image(500 + 10 * depth.astype(np.uint16)), (0.5 + depth / 100)[None]):
        assert np.abs(read_depth(source) - expected).max() <= 1
    with pytest.raises(ImageError, match="grayscale"):
        read_depth(encode_image(rgb))


@given(st.integers(-1000, 1000), st.integers(255, 10**6))
def test_convert_to_uint8_inverts_any_scaling(black, span):
    values = np.arange(256)
    assert np.array_equal(convert_to_uint8(black + values / 255 * span, (black, black + span)), values)


def test_resize_averages_one_axis_while_it_upscales_the_other():
    stripes = np.tile(np.uint8([0, 0, 255]), (2, 100))
    assert np.all(resize(stripes, (10, 8)) == 85)


@pytest.mark.parametrize("channel_count", [3, 4])
def test_preprocessed_batch_is_normalized_and_channels_first(rgb, channel_count):
    pixels = np.dstack([rgb, 255 - rgb])[..., :channel_count].copy()
    mean, std = (0.4, 0.5, 0.6, 0.3)[:channel_count], (0.2, 0.3, 0.4, 0.5)[:channel_count]
    expected = (resize(pixels, (32, 32)) / 255 - mean) / std
    assert np.allclose(preprocess_batch([pixels], 32, mean, std)[0], expected.transpose(2, 0, 1), atol=1e-5)
