"""Fixtures that all tests share: synthetic images of a red disk, and a tiny model that segments red pixels."""

import cv2
import msgspec
import numpy as np
import onnx
import pytest
from hypothesis import settings
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from popout.model_card import METADATA_KEY, Architecture, Card

pytest_plugins = ["tests.helpers.training_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated_cache_directory(tmp_path_factory):
    """Keep the tests out of the user's cache of optimized graphs."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("POPOUT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def draw_sample(seed=0, size=(160, 120)):
    rng = np.random.default_rng(seed)
    width, height = size
    image = cv2.resize(rng.integers((20, 90, 90), (70, 180, 180), (4, 4, 3), np.uint8), size)
    mask = np.zeros((height, width), np.uint8)
    center = (int(width * rng.uniform(0.3, 0.7)), int(height * rng.uniform(0.3, 0.7)))
    cv2.circle(mask, center, int(min(size) * rng.uniform(0.15, 0.28)), 255, -1)
    image[mask > 0] = (220, 40, 40)
    return image, mask


@pytest.fixture(scope="session")
def make_sample():
    """make_sample(seed, (width, height)) returns an RGB image of a red disk on blue-green, and its 0/255 mask."""
    return draw_sample


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    """A dataset of twelve samples, in images/ and masks/. Tests must not modify it."""
    root = tmp_path_factory.mktemp("scenes")
    for name in ("images", "masks"):
        (root / name).mkdir()
    for seed in range(12):
        image, mask = draw_sample(seed)
        Image.fromarray(image).save(root / "images" / f"{seed:02}.jpg", quality=95)
        Image.fromarray(mask).save(root / "masks" / f"{seed:02}.png")
    return root


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The path of a model file whose map is high where an image is much more red than green."""
    weights = [
        numpy_helper.from_array(np.float32([6, -6, 0]).reshape(1, 3, 1, 1), "weight"),
        numpy_helper.from_array(np.float32([-7]), "bias"),
    ]
    graph = helper.make_graph(
        [helper.make_node("Conv", ["photos", "weight", "bias"], ["x"]), helper.make_node("Sigmoid", ["x"], ["maps"])],
        "tiny",
        [helper.make_tensor_value_info("photos", TensorProto.FLOAT, ["batch", 3, 64, 64])],
        [helper.make_tensor_value_info("maps", TensorProto.FLOAT, ["batch", 1, 64, 64])],
        weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    card = Card(name="tiny", architecture=Architecture(), size=64, parameters=4, macs=3 * 64 * 64)
    helper.set_model_props(model, {METADATA_KEY: msgspec.json.encode(card).decode()})
    path = tmp_path_factory.mktemp("model") / "tiny.onnx"
    onnx.save(model, path)
    return path
