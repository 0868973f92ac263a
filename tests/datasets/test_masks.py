"""The mask policy: one object, in the many ways that masks are stored."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import popout
from popout.datasets import load_mask
from popout.images import ImageError, read_map, read_mask

VOC_CAR, VOC_PERSON, VOC_VOID = (128, 128, 128), (192, 128, 128), (224, 224, 192)


def create_palette_image(indices, colors):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette([channel for index in range(256) for channel in colors.get(index, (0, 0, 0))])
    return image


def label_halves(mask, left, right):
    return np.where(mask > 0, np.where(np.arange(mask.shape[1]) > mask.nonzero()[1].mean(), right, left), 0)


def attach_transparent_corner(pixels, side):
    alpha = np.full(pixels.shape[:2], 255, np.uint8)
    alpha[:side, :side] = 0
    return np.dstack([pixels, alpha])


def save_image(path, image, **options):
    if not isinstance(image, Image.Image):
        image = Image.fromarray(image.astype(np.uint8) if image.dtype == np.int64 else image)
    image.save(path, **options)
    return path


ENCODINGS = {
    "plain.png": lambda image, mask: mask,
    "ones.png": lambda image, mask: mask // 255,
    "class-20.png": lambda image, mask: mask // 255 * 20,
    "labelme-gray.png": lambda image, mask: mask // 255 * 38,
    "half.png": lambda image, mask: mask // 255 * 128,
    "half.jpg": lambda image, mask: mask // 255 * 128,
    "class-ids.png": lambda image, mask: label_halves(mask, 1, 2),
    "gray-classes.png": lambda image, mask: label_halves(mask, 38, 147),
    "bits.png": lambda image, mask: mask > 0,
    "rgb.png": lambda image, mask: np.dstack([mask] * 3),
    "rgb-ones.png": lambda image, mask: np.dstack([mask // 255] * 3),
    "id-in-red.png": lambda image, mask: np.dstack([mask // 255, 0 * mask, 0 * mask]),
    "opaque.png": lambda image, mask: np.dstack([mask] * 3 + [np.full_like(mask, 255)]),
    "nearly-opaque.png": lambda image, mask: np.dstack([mask] * 3 + [np.full_like(mask, 254)]),
    "transparent-pixel.png": lambda image, mask: attach_transparent_corner(np.dstack([mask] * 3), 1),
    "transparent-corner.png": lambda image, mask: attach_transparent_corner(np.dstack([mask, 0 * mask, mask]), 15),
    "overlay.png": lambda image, mask: np.dstack([mask, 0 * mask, 0 * mask, mask // 255 * 128]),
    "cutout.png": lambda image, mask: np.dstack([image, mask]),
    "gray-cutout.png": lambda image, mask: np.dstack([0 * mask, mask]),
    "red.png": lambda image, mask: np.dstack([mask, 0 * mask, 0 * mask]),
    "16-bit.png": lambda image, mask: mask * np.uint16(257),
    "16-bit-255.png": lambda image, mask: mask.astype(np.uint16),
    "16-bit-ones.png": lambda image, mask: (mask > 0).astype(np.uint16),
    "16-bit-instances.png": lambda image, mask: label_halves(mask, 7, 26001).astype(np.uint16),
    "float.tif": lambda image, mask: (mask > 0).astype(np.float32),
    "palette.png": lambda image, mask: create_palette_image(mask > 0, {1: (128, 0, 0)}),
    "voc-car.png": lambda image, mask: create_palette_image(mask // 255 * 7, {7: VOC_CAR}),
    "voc-both.png": lambda image, mask: create_palette_image(label_halves(mask, 7, 15), {7: VOC_CAR, 15: VOC_PERSON}),
    "white-first.png": lambda image, mask: create_palette_image(mask == 0, {0: (255, 255, 255)}),
    "gray.gif": lambda image, mask: mask,
    "lossy.jpg": lambda image, mask: np.dstack([mask] * 3),
}

# Each takes class IDs 0 and 1 with 255 for void.
VOID_ENCODINGS = {
    "ids": lambda ids: ids,
    "class-80": lambda ids: np.where(ids == 1, np.uint8(80), ids),
    "16-bit": lambda ids: np.where(ids == 255, np.uint16(65535), ids),
    "voc-car": lambda ids: create_palette_image(ids, {1: VOC_CAR, 255: VOC_VOID}),
    "voc-rgb": lambda ids: create_palette_image(ids, {1: VOC_PERSON, 255: VOC_VOID}).convert("RGB"),
    "voc-gray": lambda ids: create_palette_image(ids, {1: (128, 0, 0), 255: VOC_VOID}).convert("L"),
    "white-void": lambda ids: create_palette_image(ids, {1: (128, 0, 0), 255: (255, 255, 255)}),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_gives_the_same_object(make_sample, tmp_path, name):
    image, mask = make_sample()
    decoded = load_mask(save_image(tmp_path / name, ENCODINGS[name](image, mask)))
    assert decoded.values.dtype == np.uint8 and decoded.void is None
    np.testing.assert_array_equal(decoded.values > 128, mask > 0)


@pytest.mark.parametrize("void_shape", ["outline", "frame"])
@pytest.mark.parametrize("name", VOID_ENCODINGS)
def test_void_is_not_object_and_is_not_scored(make_sample, tmp_path, name, void_shape):
    mask = make_sample()[1]
    void = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) > 0
    if void_shape == "frame":
        void = np.pad(np.zeros_like(void)[1:-1, 1:-1], 1, constant_values=True)
    path = save_image(tmp_path / "mask.png", VOID_ENCODINGS[name](np.where(void, np.uint8(255), mask // 255)))
    np.testing.assert_array_equal(read_mask(path), np.where(void, 0, mask))
    for prediction in (mask, np.where(void, 0, mask), np.where(void, 255, mask)):
        scores = popout.evaluate([prediction], [path], metrics="all")
        assert (scores.iou, scores.mae, scores.weighted_f, scores.sad, scores.boundary_iou) == (1, 0, 1, 0, 1)


@pytest.mark.parametrize("grades", [(21, 255), (43, 234), (21, 106), (64, 128), (128, 255)])
def test_graded_saliency_keeps_its_values(make_sample, grades):
    """PASCAL-S grades objects by the votes of 12 observers, and only those above 128 are foreground."""
    graded = label_halves(make_sample()[1], *grades).astype(np.uint8)
    np.testing.assert_array_equal(read_mask(graded), graded)


def test_noise_around_a_white_object_is_not_a_class(make_sample):
    mask = make_sample()[1]
    halo = np.maximum(mask, cv2.dilate(mask // 255, np.ones((3, 3), np.uint8)))
    speckles = np.maximum(mask, np.random.default_rng(0).integers(3, size=mask.shape, dtype=np.uint8))
    almost_black = np.maximum(mask, 2)
    for values in (halo, speckles, almost_black):
        np.testing.assert_array_equal(read_mask(values), values)


@given(value=st.integers(1, 255), seed=st.integers(0, 99))
def test_any_single_foreground_value_is_the_object(make_sample, value, seed):
    mask = make_sample(seed)[1]
    np.testing.assert_array_equal(read_mask(mask // 255 * value) > 128, mask > 0)


def test_soft_edges_are_preserved(make_sample, tmp_path):
    soft = cv2.GaussianBlur(make_sample()[1], (0, 0), 1)
    for image in (soft, soft * np.uint16(257), np.dstack([soft] * 3), np.dstack([0 * soft, soft, 0 * soft])):
        np.testing.assert_array_equal(read_mask(save_image(tmp_path / "soft.png", image)), soft)
    np.testing.assert_allclose(read_mask(soft // 3), soft, atol=3)


@pytest.mark.parametrize("maximum", [30, 250])
def test_gradual_soft_mask_is_not_a_label_map(make_sample, maximum):
    soft = cv2.GaussianBlur(make_sample()[1] // 255 * np.uint8(maximum), (0, 0), 12)
    np.testing.assert_array_equal(read_mask(soft), soft)


def test_predictions_and_float_opacities_are_not_labels(make_sample):
    mask = make_sample()[1]
    assert read_map(mask // 3).max() == read_mask(mask / 765).max() == 85


def test_exif_orientation_is_applied(make_sample, tmp_path):
    mask, exif = make_sample()[1], Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(read_map(save_image(tmp_path / "rotated.png", np.rot90(mask), exif=exif)), mask)


def test_ambiguous_mask_is_refused_with_its_name_and_the_cause(make_sample, tmp_path):
    image, mask = make_sample()
    for pixels, cause in (
        (image, "color image"),
        (cv2.applyColorMap(mask, cv2.COLORMAP_VIRIDIS), "color image"),
        (label_halves(mask, 1, 2) + 1, "class IDs 1, 2, 3 and no 0"),
    ):
        with pytest.raises(ImageError, match=rf"ambiguous\.png.*{cause}"):
            read_mask(save_image(tmp_path / "ambiguous.png", pixels))
