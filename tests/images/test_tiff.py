import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from popout.images import ImageError, read_image, resize
from tests.helpers import encode_image
from tests.helpers.image_files import compute_mean_error, encode_tiff

# The data type, and the stored values of black and white.
SAMPLE_TYPES = [
    ("u1", 0, 255),
    ("u2", 0, 1023),
    ("u2", 0, 4095),
    ("u2", 0, 65535),
    (">u2", 0, 65535),
    ("u4", 0, 65535),
    ("u4", 0, 2**32 - 1),
    ("i1", -128, 127),
    ("i2", 0, 32767),
    ("i2", -32768, 32767),
    ("i4", 0, 255),
    ("i4", -(2**31), 2**31 - 1),
    ("f2", 0, 1),
    ("f4", 0, 1),
    ("f4", -1, 1),
    ("f4", 0, 255),
    ("f4", 0, 65535),
    ("f8", 0, 1),
]


def scale_to(pixels, dtype, black, white):
    values = black + pixels / 255 * (white - black)
    return (values if "f" in dtype else np.rint(values)).astype(dtype)


@pytest.mark.parametrize(("dtype", "black", "white"), SAMPLE_TYPES)
def test_every_sample_type_gives_the_same_pixels(rgb, dtype, black, white):
    samples, gray = scale_to(rgb, dtype, black, white), rgb[..., [0, 0, 0]]
    for content, expected in (
        (encode_tiff(samples, photometric="rgb", compression="lzw"), rgb),
        (encode_tiff(samples.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), rgb),
        (encode_tiff(samples[..., 0], tile=(32, 32), compression="zlib"), gray),
        (encode_tiff(samples[..., 0], photometric="miniswhite"), 255 - gray),
    ):
        assert compute_mean_error(read_image(content).rgb, expected) < 0.1


@pytest.mark.parametrize("highlight", [3, 50, 1e6, np.inf, np.nan])
def test_float_highlight_does_not_darken_the_image(rgb, highlight):
    samples = scale_to(rgb, "f4", 0, 1)
    samples[:8, :8] = highlight
    assert np.array_equal(read_image(encode_tiff(samples, photometric="rgb")).rgb[8:], rgb[8:])
    assert np.array_equal(read_image(encode_tiff(samples[..., 0])).rgb[8:, :, 0], rgb[8:, :, 0])


def test_dark_16_bit_image_stays_dark(rgb):
    dark = rgb[..., 0] // 20
    assert np.array_equal(read_image(encode_tiff(dark.astype(np.uint16) * 257)).rgb[..., 0], dark)


@pytest.mark.parametrize("extra_sample", ["unassalpha", "assocalpha", "unspecified"])
@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_extra_sample_is_read_by_its_type(rgb, extra_sample, dtype, white):
    color = rgb * 0.8 if extra_sample == "assocalpha" else rgb
    samples = scale_to(np.dstack([color, np.full(rgb.shape[:2], 204)]), dtype, 0, white)
    image = read_image(encode_tiff(samples, photometric="rgb", extrasamples=[extra_sample]))
    assert compute_mean_error(image.rgb, rgb) < 1
    assert image.alpha is None if extra_sample == "unspecified" else np.all(image.alpha == 204)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("P", "tiff_lzw"), ("1", "group4"), ("YCbCr", "raw"), ("RGB", "jpeg"), ("LA", "packbits"), ("LAB", "raw")],
)
def test_pillow_modes_are_read(rgb, mode, compression):
    image = Image.fromarray(rgb).convert(mode)
    content = encode_image(image, "TIFF", compression=compression, dpi=(300, 150))
    assert compute_mean_error(read_image(content).rgb, np.asarray(image.convert("RGB"))) < 3
    assert read_image(content).dpi == (300, 150)


def test_previews_are_not_pages(rgb):
    thumbnail = resize(rgb, (40, 30))
    for pages in ([rgb, thumbnail], [thumbnail, rgb], [rgb, resize(rgb, (80, 60)), resize(rgb, (32, 32))]):
        assert np.array_equal(read_image(encode_tiff(*pages)).rgb, rgb)
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(255 - thumbnail, subfiletype=tifffile.FILETYPE.REDUCEDIMAGE)
        writer.write(rgb)
    assert np.array_equal(read_image(file.getvalue()).rgb, rgb)


def test_several_pages_are_refused(rgb):
    other = np.ascontiguousarray(rgb[::-1])
    for pages in ([rgb, other], [rgb, rgb], [rgb, resize(rgb, (40, 30)), other], [rgb, resize(other, (80, 60))]):
        with pytest.raises(ImageError, match="several pages"):
            read_image(encode_tiff(*pages))
