"""Choosing objects with points and boxes."""

import cv2
import numpy as np
import pytest
from skimage import data

import popout
from popout.images import resize
from popout.inference.runner import NetworkRunner
from tests.helpers import compute_iou


@pytest.fixture(scope="module")
def model():
    return popout.load()


def create_scene(distance):
    """Return a cat's face and a cup, as discs on sky with centers `distance` apart, and their masks and centers."""
    image = cv2.resize(np.uint8([[(90, 140, 220)], [(200, 215, 240)]]), (560, 360))
    labels, centers = np.zeros((360, 560), np.uint8), [(280 - distance // 2, 170), (280 + distance // 2, 190)]
    disc = cv2.circle(np.zeros((200, 200), np.uint8), (100, 100), 99, 1, -1) > 0
    textures = data.chelsea()[:, 80:380], data.coffee()[:380, 110:490]
    for label, ((x, y), texture) in enumerate(zip(centers, textures, strict=True), 1):
        window = np.s_[y - 100 : y + 100, x - 100 : x + 100]
        image[window][disc], labels[window][disc] = resize(texture, (200, 200))[disc], label
    return image, (labels == 1, labels == 2), centers


def compute_mask_iou(result, expected):
    mask = result.mask() > 0
    return compute_iou(mask, expected)


@pytest.mark.parametrize(("distance", "min_iou"), [(280, 0.9), (150, 0.8)], ids=["apart", "overlapping"])
def test_point_or_box_selects_one_of_two_objects(model, distance, min_iou):
    image, masks, centers = create_scene(distance)
    features = model.extract_features(image)
    for expected, center in zip(masks, centers, strict=True):
        left, top, width, height = cv2.boundingRect(expected.view(np.uint8))
        for prompt in ({"keep": [center]}, {"box": (left, top, left + width, top + height)}):
            assert compute_mask_iou(model.predict(image, features=features, **prompt), expected) > min_iou, prompt
    assert compute_mask_iou(model.predict(image, features=features, keep=centers), masks[0] | masks[1]) > 0.9
    assert model.predict(image, features=features, remove=centers[:1]).mask()[masks[0]].mean() < 25


@pytest.mark.parametrize("model_name", ["tiny", "fast", "accurate"])
def test_one_point_separates_identical_objects_that_are_apart(tiny_model, model_name):
    image = np.full((120, 200, 3), (30, 60, 60), np.uint8) + np.random.default_rng(0).integers(
        0, 20, (120, 200, 3), "u1"
    )
    discs = [cv2.circle(np.zeros((120, 200), np.uint8), (x, 60), 30, 1, -1) > 0 for x in (50, 150)]
    image[discs[0] | discs[1]] = (220, 40, 40)
    model = popout.load(tiny_model if model_name == "tiny" else model_name)
    features = model.extract_features(image)
    assert compute_mask_iou(model.predict(image, features=features, keep=[(50, 60)]), discs[0]) > 0.85
    remaining = (model.predict(image, features=features).mask() > 0) & (np.arange(200) < 100)
    np.testing.assert_array_equal(model.predict(image, features=features, remove=[(150, 60)]).mask() > 0, remaining)


def test_loose_box_selects_the_object_inside_it(model):
    image, (cat, _), _ = create_scene(340)
    assert compute_mask_iou(model.predict(image, box=(0, 0, 330, 360)), cat) > 0.9


def test_point_selects_an_object_that_the_model_did_not_find(tiny_model):
    image, (cat, _), (center, _) = create_scene(280)
    model = popout.load(tiny_model)  # it finds only red pixels
    assert compute_mask_iou(model.predict(image), cat) < 0.2
    assert compute_mask_iou(model.predict(image, keep=[center]), cat) > 0.8


def test_features_give_the_same_result_without_a_network_pass(model, monkeypatch):
    image, _, centers = create_scene(150)
    prompts = [{}, {"keep": centers[:1], "remove": centers[1:]}]
    expected, features = [model.predict(image, **prompt).map for prompt in prompts], model.extract_features(image)
    monkeypatch.setattr(NetworkRunner, "_get_session", None)
    for prompt, saliency_map in zip(prompts, expected, strict=True):
        assert np.abs(model.predict(image, features=features, **prompt).map - saliency_map).mean() < 1e-3
    assert 0 < features.nbytes < 5_000_000
    with pytest.raises(popout.UsageError, match="another image"):
        model.predict(image[:100], features=features)


def test_every_point_is_obeyed(model):
    image = data.astronaut()[::2, ::2]
    features, rng = model.extract_features(image), np.random.default_rng(0)
    grid = [(x, y) for x in range(15, 256, 45) for y in range(15, 256, 45)]
    for _ in range(10):
        points = rng.permutation(grid)[:4]
        mask = model.predict(image, features=features, keep=points[:2], remove=points[2:]).mask()
        assert mask[points[:, 1], points[:, 0]].tolist() == [255, 255, 0, 0]


def test_prompts_select_parts_of_a_cutout_with_their_exact_alpha(model):
    image, masks, centers = create_scene(280)
    alpha = cv2.GaussianBlur(np.uint8(255) * (masks[0] | masks[1]), (0, 0), 1)
    features = model.extract_features(cutout := np.dstack([image, alpha]))
    for prompt in ({"keep": centers[:1]}, {"remove": centers[1:]}, {"box": (20, 50, 260, 290)}):
        actual = model.predict(cutout, features=features, **prompt).render(kind="alpha")
        np.testing.assert_array_equal(actual, alpha * (np.arange(560) < 280))


def test_box_and_point_select_whole_letters_of_a_graphic(model):
    image = np.full((240, 480, 3), 255, np.uint8)
    for text, left in (("I", 60), ("O", 180), ("X", 320)):
        cv2.putText(image, text, (left, 160), cv2.FONT_HERSHEY_SIMPLEX, 4, (20, 40, 90), 8)
    is_ink, columns, features = image[..., 0] < 128, np.arange(480), model.extract_features(image)
    boxed = model.predict(image, features=features, box=(160, 40, 440, 200))
    assert compute_mask_iou(boxed, is_ink & (columns > 160)) > 0.98
    point = np.argwhere(is_ink & (columns > 300))[0, ::-1]
    assert compute_mask_iou(model.predict(image, features=features, remove=[point]), is_ink & (columns < 300)) > 0.98


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ({"keep": (10, 20)}, r"list of \(x, y\) points"),
        ({"keep": [(160, 20)]}, "outside the image, which is 160 x 120"),
        ({"remove": [(10, -1)]}, "outside the image"),
        ({"keep": [(1, 2, 3)]}, "not a point"),
        ({"keep": [(5, 5)], "remove": [(5, 5)]}, "both keep and remove"),
        ({"keep": [(5, 5)] * 257}, "limit is 256"),
        ({"box": (50, 50, 10, 90)}, "not a box"),
        ({"box": (200, 10, 300, 90)}, "outside the image"),
    ],
)
def test_invalid_prompt_is_refused(tiny_model, make_sample, prompt, message):
    with pytest.raises(popout.UsageError, match=message):
        popout.load(tiny_model).predict(make_sample()[0], **prompt)
