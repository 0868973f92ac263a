"""Flat background colors as evidence. The network's map is given, so that no test depends on trained weights."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from skimage import data

import popout
from popout.inference.graphics import apply_background_color
from tests.helpers import compute_iou, encode_image

WHITE = np.uint8([255, 255, 255])
EMPTY_MAP = np.zeros((64, 64), np.float32)


def draw_logo(draw):
    draw.ellipse((220, 40, 380, 200), fill=(220, 50, 40))
    draw.text((300, 280), "Borogove", (20, 40, 90), ImageFont.load_default(90), "mm", stroke_width=2)
    draw.text((300, 370), "tools and garden supplies", (60, 60, 60), ImageFont.load_default(32), "mm")


def draw_pen_line(draw):
    time = np.linspace(0, 20, 300)
    draw.line(np.c_[80 + 22 * time + 45 * np.cos(time), 220 + 70 * np.sin(time)].ravel().tolist(), "navy", 3)


def draw_frame(draw):
    draw.rectangle((60, 50, 540, 400), outline=(90, 55, 30), width=30)


def draw_sheet(draw):
    for row, column in np.ndindex(3, 5):
        draw.regular_polygon((100 + 100 * column, 100 + 120 * row, 35), 5, fill="green")


def draw_cartoon(draw):
    outline = {"outline": "black", "width": 4}
    draw.rectangle((250, 280, 350, 420), "white", **outline)
    draw.ellipse((190, 110, 410, 320), "orange", **outline)
    draw.polygon((240, 140, 360, 140, 300, 20), "white", **outline)
    draw.ellipse((260, 180, 290, 220), "white", **outline)


def create_graphic(draw_layer, background="white"):
    layer = Image.new("RGBA", (600, 450))
    draw_layer(ImageDraw.Draw(layer))
    image = Image.alpha_composite(Image.new("RGBA", layer.size, background), layer).convert("RGB")
    return np.array(image), np.array(layer)[..., 3] > 127


def create_photographed_disc():
    """Return a textured disc on white, and its map."""
    probabilities = cv2.circle(np.zeros((512, 512), np.float32), (256, 230), 130, 1, -1)
    return np.where(probabilities[..., None] > 0, data.gravel()[..., None] // 2, WHITE), probabilities


@pytest.mark.parametrize("image_format", ["PNG", "JPEG"])
@pytest.mark.parametrize("draw_layer", [draw_logo, draw_pen_line, draw_frame, draw_sheet, draw_cartoon])
def test_graphic_that_the_network_missed_is_recovered(draw_layer, image_format):
    image, expected = create_graphic(draw_layer)
    image = np.array(Image.open(io.BytesIO(encode_image(image, image_format, quality=85))))
    assert compute_iou(apply_background_color(image, WHITE, EMPTY_MAP) > 0.5, expected) > 0.93


@pytest.mark.parametrize("draw_layer", [draw_logo, draw_pen_line])
def test_background_between_strokes_is_removed_from_a_coarse_map(draw_layer):
    image, expected = create_graphic(draw_layer)
    blob = cv2.dilate(expected.astype(np.float32), np.ones((41, 41)))
    assert compute_iou(apply_background_color(image, WHITE, blob) > 0.5, expected) > 0.93


@pytest.mark.parametrize("background", ["white", "khaki"])
@pytest.mark.parametrize("draw_layer", [draw_logo, draw_pen_line, draw_sheet, draw_cartoon])
def test_builtin_model_cuts_out_graphics(draw_layer, background):
    image, expected = create_graphic(draw_layer, background)
    assert compute_iou(popout.load("fast").predict(image).alpha > 0.5, expected) > 0.85


def test_frame_opening_is_removed_even_if_the_network_covers_it():
    image, expected = create_graphic(draw_frame)
    filled = cv2.rectangle(np.zeros((450, 600), np.float32), (60, 50), (540, 400), 1, -1)
    assert compute_iou(apply_background_color(image, WHITE, filled) > 0.5, expected) > 0.98


def test_loops_of_a_thick_colored_line_are_open_even_if_the_network_covers_them():
    image = np.full((450, 600, 3), 255, np.uint8)
    cv2.circle(cv2.line(image, (50, 300), (550, 100), (60, 160, 40), 8), (300, 160), 35, (60, 160, 40), 8)
    expected = image[..., 0] < 255
    blob = cv2.dilate(expected.astype(np.float32), np.ones((71, 71)))
    assert compute_iou(apply_background_color(image, WHITE, blob) > 0.5, expected) > 0.98


def test_small_noisy_glyph_beside_a_flat_symbol_is_kept():
    probabilities = cv2.circle(np.zeros((450, 600), np.float32), (300, 160), 130, 1, -1)
    image = np.where(probabilities[..., None] > 0, np.uint8([130, 170, 110]), WHITE)
    image[340:390, 280:320] = np.random.default_rng(0).integers(60, 90, (50, 40, 1))
    assert compute_iou(apply_background_color(image, WHITE, probabilities) > 0.5, image[..., 0] < 255) > 0.999


def test_missed_object_with_a_partly_pale_outline_is_recovered():
    image = np.full((450, 600, 3), 255, np.uint8)
    image[100:160, 100:200], image[100:115, 100:200] = data.gravel()[:60, :100, None] // 2, 225
    assert compute_iou(apply_background_color(image, WHITE, EMPTY_MAP) > 0.5, image[..., 0] < 255) > 0.98


def test_other_models_keep_their_own_map(tiny_model):
    assert not popout.load(tiny_model).predict(create_graphic(draw_sheet)[0]).has_subject


def test_soft_shadow_is_not_foreground():
    image, probabilities = create_photographed_disc()
    shadow = cv2.GaussianBlur(np.roll(probabilities, 40, 0), (0, 0), 14) * (1 - probabilities)
    assert (
        apply_background_color((image * (1 - 0.5 * shadow[..., None])).astype(np.uint8), WHITE, probabilities) is None
    )


def test_watermark_beside_a_photographed_subject_is_not_foreground():
    image, probabilities = create_photographed_disc()
    cv2.putText(image, "(c) studio", (380, 490), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (0, 0, 0))
    assert apply_background_color(image, WHITE, probabilities) is None


@pytest.mark.parametrize("backdrop", [data.astronaut(), np.full((512, 512, 3), (40, 80, 200), np.uint8)])
def test_photo_inside_a_margin_keeps_its_subject(backdrop):
    image = np.pad(backdrop, ((40, 40), (40, 40), (0, 0)), constant_values=255)
    probabilities = cv2.circle(np.zeros((64, 64), np.float32), (30, 20), 10, 1, -1)
    assert apply_background_color(image, WHITE, probabilities) is None


def test_dark_scene_is_not_a_graphic():
    image = np.repeat(data.gravel()[..., None] // 12, 3, axis=2)
    image[200:260, 100:400] = 200
    assert apply_background_color(image, np.zeros(3, np.uint8), EMPTY_MAP) is None


def test_dust_is_not_a_subject():
    image = np.full((300, 400, 3), 255, np.uint8)
    image[100:102, 50:52] = image[200, 300] = 0
    assert apply_background_color(image, WHITE, EMPTY_MAP) is None
