import io

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from popout.errors import UsageError
from popout.images import EncodeOptions, ImageError, RenderedImage, encode_image, read_image
from popout.images.compositing import attach_alpha
from popout.images.encoding import SUFFIXES
from tests.helpers.image_files import compute_mean_error


def encode_and_open(pixels, image_format):
    return Image.open(io.BytesIO(encode_image(RenderedImage(pixels), EncodeOptions(image_format))))


@settings(max_examples=40)
@given(st.integers(1, 500), st.integers(1, 500), st.sampled_from([(), (3,), (4,)]))
def test_png_is_lossless_at_any_size(width, height, channel_shape):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width + 1, *channel_shape), np.uint8)[:, 1:]
    encode_and_open(pixels, "png").verify()
    assert np.array_equal(encode_and_open(pixels, "png"), pixels)


@pytest.mark.parametrize("image_format", ["webp", "tiff"])
def test_cutout_is_lossless_and_hides_no_color(make_sample, image_format):
    rgba = attach_alpha(*make_sample())
    assert np.array_equal(encode_and_open(rgba, image_format), rgba)
    assert not rgba[rgba[..., 3] == 0].any()


@pytest.mark.parametrize("image_format", ["webp", "tiff", "avif"])
def test_gray_is_lossless(rgb, image_format):
    assert np.array_equal(encode_and_open(rgb[..., 0].copy(), image_format).convert("L"), rgb[..., 0])


def test_avif_keeps_alpha(make_sample):
    rgba = attach_alpha(*make_sample())
    assert compute_mean_error(np.asarray(encode_and_open(rgba, "avif")), rgba) < 1


@pytest.mark.parametrize("image_format", SUFFIXES)
def test_profile_and_resolution_are_written(rgb, image_format):
    profile = imagecodecs.cms_profile("adobergb")
    image = read_image(encode_image(RenderedImage(rgb, profile, (300, 150)), EncodeOptions(image_format)))
    assert image.profile == profile and image.dpi == pytest.approx((300, 150), abs=0.02)


def test_transparent_pixels_are_white_in_jpeg(make_sample):
    assert encode_and_open(attach_alpha(*make_sample()), "jpeg").getpixel((0, 0)) == (255, 255, 255)


def test_webp_size_limit_is_explained():
    with pytest.raises(ImageError, match="16383"):
        encode_and_open(np.zeros((1, 17000), np.uint8), "webp")


def test_format_aliases_are_normalized():
    assert EncodeOptions("JPG") == EncodeOptions("jpeg")
    assert (EncodeOptions("tif").suffix, EncodeOptions("tif").media_type) == (".tif", "image/tiff")


@pytest.mark.parametrize("arguments", [("gif",), (None,), ("png", 90), ("tiff", 90), ("jpeg", 0), ("jpeg", "90")])
def test_invalid_options_are_usage_errors(arguments):
    with pytest.raises(UsageError):
        EncodeOptions(*arguments)
