import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from popout.images import DecodedImage, resize
from popout.rendering import Segmentation
from popout.rendering.flat_background import find_border_color, is_sharp_on_color
from tests.helpers.matting_samples import create_composite, draw_ball, simulate_map

WHITE = np.full(3, 255, np.uint8)


@pytest.fixture(scope="module")
def logo():
    """An antialiased RGBA layer: a ring, a word, and outlined white and cream rectangles."""
    layer = Image.new("RGBA", (2400, 1600))
    draw = ImageDraw.Draw(layer)
    draw.ellipse((900, 150, 1500, 750), outline=(220, 50, 40), width=150)
    draw.text((1200, 1150), "Borogove", (20, 40, 90), ImageFont.load_default(400), "mm")
    draw.rectangle((201, 201, 602, 702), "white", "black", 10)
    draw.rectangle((1801, 201, 2202, 702), (255, 240, 200), "black", 10)
    return layer.reduce(4)


def flatten_layer(layer, color, quality=None):
    image = Image.alpha_composite(Image.new("RGBA", layer.size, color), layer).convert("RGB")
    if quality:
        image.save(file := io.BytesIO(), "JPEG", quality=quality)
        image = Image.open(file)
    return np.array(image)


def compute_cutout(rgb, alpha):
    return Segmentation(DecodedImage(rgb), resize(alpha / np.float32(255), (308, 308))).rgba


# On cyan, the white fill has more contrast than the thin outline before it, which then looks slightly translucent.
@pytest.mark.parametrize(("color", "max_solid_error"), [("white", 0), ((30, 200, 200), 30)])
def test_lossless_logo_is_recovered(logo, color, max_solid_error):
    expected = np.asarray(logo).astype(int)
    rgba = compute_cutout(flatten_layer(logo, color), np.asarray(logo)[..., 3])
    error, is_soft = np.abs(rgba[..., 3] - expected[..., 3]), (expected[..., 3] > 0) & (expected[..., 3] < 255)
    assert error[is_soft].mean() < 2
    assert error[~is_soft].max() <= max_solid_error
    is_visible = is_soft & (expected[..., 3] > 64)
    assert np.abs(rgba[..., :3] - expected[..., :3])[is_visible].mean() < 3


def test_jpeg_ringing_adds_no_specks(logo):
    expected = np.asarray(logo)[..., 3]
    alpha = compute_cutout(flatten_layer(logo, "white", quality=80), expected)[..., 3]
    assert cv2.connectedComponents(alpha)[0] == cv2.connectedComponents(expected)[0]
    assert cv2.absdiff(alpha, expected).mean() < 0.6


def test_shape_that_the_map_excludes_is_removed(logo):
    selected = np.array(logo)[..., 3]
    selected[:200] = 0
    alpha = compute_cutout(flatten_layer(logo, "white"), selected)[..., 3]
    assert not alpha[:200].any()
    assert cv2.absdiff(alpha, selected).mean() < 0.1


def test_border_color_is_found_only_on_a_flat_border(logo):
    rgb = flatten_layer(logo, (10, 20, 30))
    rgb[-50:, 100:400] = 200
    assert tuple(find_border_color(rgb)) == (10, 20, 30)
    assert find_border_color(create_composite(draw_ball((200, 150)))[0]) is None


@pytest.mark.parametrize(("shape", "expected"), [({}, True), ({"sigma": 6}, False), ({"hair_count": 300}, False)])
def test_defocus_and_hair_are_left_to_the_refiner(shape, expected):
    alpha = draw_ball((900, 700), **shape)
    rgb = cv2.cvtColor(cv2.convertScaleAbs(255 - 200 * alpha), cv2.COLOR_GRAY2RGB)
    assert is_sharp_on_color(rgb, simulate_map(alpha), WHITE) is expected
