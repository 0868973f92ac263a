"""Result: its arrays, objects, given masks, encoding and training pairs."""

import io

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import popout
from popout.datasets import find_pairs, load_pair
from popout.images import DecodedImage
from tests.helpers import encode_image


@pytest.fixture
def result(tiny_model, make_sample):
    return popout.load(tiny_model).predict(make_sample()[0])


def create_noise(height=120, width=160):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def test_arrays_have_the_image_size_and_are_read_only(result):
    for array in (result.map, result.alpha):
        assert (array.shape, array.dtype) == ((120, 160), np.float32)
        with pytest.raises(ValueError, match="read-only"):
            array[0, 0] = 1
    np.testing.assert_array_equal(np.rint(result.alpha * 255), result.cutout().getchannel("A"))


def test_scalars_are_python_types(result):
    values = result.has_subject, result.area, result.confidence, *result.box
    assert list(map(type, values)) == [bool, float, float, int, int, int, int]


def test_invalid_options_raise_usage_error(result):
    for call in (
        lambda: result.mask(128),
        lambda: result.cutout(backgruond="white"),
        lambda: result.cutout("white"),
        lambda: result.cutout(kind="mask"),
        lambda: result.to_bytes("bmp"),
        lambda: result.save(io.StringIO()),
        lambda: next(result.select_objects("biggest")),
    ):
        with pytest.raises(popout.UsageError):
            call()


@pytest.mark.parametrize("opacity", [40, 128, 255])
def test_subject_box_and_confidence_agree_on_a_translucent_image(tiny_model, make_sample, result, opacity):
    translucent = popout.load(tiny_model).predict(np.dstack([make_sample()[0], np.full((120, 160), opacity, "u1")]))
    assert translucent.has_subject
    assert translucent.box == pytest.approx(result.box, abs=1)
    assert translucent.confidence == pytest.approx(result.confidence)


def test_result_without_a_subject_is_empty():
    result = popout.Result(DecodedImage(create_noise()), np.full((8, 8), 0.4, np.float32))
    assert (result.has_subject, result.box, result.area, result.confidence, result.objects()) == (False, None, 0, 0, [])
    assert list(result.select_objects("each")) == [result]
    assert not result.alpha.any()


def test_keywords_override_options(result):
    options = popout.RenderOptions(background=(255, 0, 0), canvas=50)
    image = result.render(options, background="blue")
    assert (image.size, image.getpixel((0, 0))) == ((50, 50), (0, 0, 255))


def test_bytes_file_objects_and_paths_get_the_same_content(result, tmp_path):
    expected = result.to_bytes(format="jpeg", background=(255, 255, 255), quality=70)
    assert Image.open(io.BytesIO(expected)).format == "JPEG"
    result.save(tmp_path / "path.jpg", background="white", quality=70)
    with (tmp_path / "file.jpg").open("wb") as file:
        result.save(file, background="white", quality=70)
    result.save(buffer := io.BytesIO(), format="jpg", background="white", quality=70)
    assert (tmp_path / "path.jpg").read_bytes() == (tmp_path / "file.jpg").read_bytes() == buffer.getvalue() == expected


def test_given_mask_is_applied_exactly():
    image, alpha = create_noise(), np.zeros((120, 160), np.uint8)
    alpha[20:90, 30:130] = np.arange(156, 256)
    for mask in (alpha, alpha / 255, encode_image(alpha), encode_image(np.dstack([image, alpha]))):
        cutout = np.asarray(popout.Result.from_mask(image, mask).cutout())
        np.testing.assert_array_equal(cutout[..., 3], alpha)
        np.testing.assert_array_equal(cutout[alpha == 255, :3], image[alpha == 255])
    for mask in (alpha > 0, (alpha > 0).astype(np.uint8), alpha[::2, ::2] > 0):
        assert popout.Result.from_mask(image, mask).box == (30, 20, 130, 90)


def test_given_mask_is_copied_and_must_cover_the_image():
    mask = np.full((120, 160), 255, np.uint8)
    result = popout.Result.from_mask(create_noise(), mask)
    mask[:] = 0
    assert result.area == 1
    with pytest.raises(popout.ImageError, match="120 x 160 pixels, but the image is 160 x 120"):
        popout.Result.from_mask(create_noise(), mask.T)


@given(st.lists(st.integers(8, 22), min_size=1, max_size=4, unique=True))
def test_objects_partition_the_map_largest_first(radii):
    probabilities = np.zeros((64, 256), np.float32)
    for index, radius in enumerate(radii):
        cv2.circle(probabilities, (32 + 64 * index, 32), radius, 1, -1)
    result = popout.Result(DecodedImage(create_noise(64, 256)), probabilities)
    objects = result.objects()
    assert [item.box.size[0] // 2 for item in objects] == sorted(radii, reverse=True)
    np.testing.assert_array_equal(sum(item.map for item in objects), result.map)
    assert [item.box for item in result.select_objects("largest")] == [objects[0].box]


def test_fragment_joins_its_object_and_isolated_speck_is_dropped():
    mask = np.zeros((300, 400), bool)
    mask[50:200, 50:150] = mask[40:46, 90:96] = mask[250:270, 300:320] = mask[10, 390] = True
    objects = popout.Result.from_mask(create_noise(300, 400), mask).objects()
    assert [item.box for item in objects] == [(50, 40, 150, 200), (300, 250, 320, 270)]


def test_saved_pair_is_a_dataset_and_a_new_correction_replaces_its_mask(make_sample, tmp_path):
    image, mask = make_sample()
    popout.Result.from_mask(image, mask[::-1]).save_pair(tmp_path)
    popout.Result.from_mask(image, mask).save_pair(tmp_path)
    (pair,) = find_pairs(tmp_path)
    for actual, expected in zip(load_pair(pair), (image, mask), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_saved_pair_never_replaces_another_image(make_sample, tmp_path):
    paths = popout.Result.from_mask(*make_sample(0)).save_pair(tmp_path, "ball")
    contents = [path.read_bytes() for path in paths]
    for name, message in (("ball", "different image"), ("../ball", "plain file name")):
        with pytest.raises(popout.UsageError, match=message):
            popout.Result.from_mask(*make_sample(1)).save_pair(tmp_path, name)
    assert [path.read_bytes() for path in paths] == contents
