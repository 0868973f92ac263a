"""Model: its inputs, batches, depth, pickling and its effects on the host process."""

import io
import pickle
import shutil
import subprocess
import sys

import msgspec
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image, ImageDraw

import popout
from popout.inference.registry import get_builtin_path
from popout.model_card import METADATA_KEY, Architecture, Card
from tests.helpers import encode_image, run_cli


@pytest.fixture(scope="module")
def model(tiny_model):
    return popout.load(tiny_model)


@pytest.fixture(scope="module")
def depth_model(tiny_model, tmp_path_factory):
    """A model whose map is high where the depth channel is above 0.5."""
    proto = onnx.load(tiny_model)
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 4
    proto.graph.initializer[0].CopyFrom(
        numpy_helper.from_array(np.float32([0, 0, 0, 14]).reshape(1, 4, 1, 1), "weight")
    )
    card = Card(name="rgbd", architecture=Architecture(depth=True), size=64, mean=(0,) * 4, std=(1,) * 4)
    onnx.helper.set_model_props(proto, {METADATA_KEY: msgspec.json.encode(card).decode()})
    onnx.save(proto, path := tmp_path_factory.mktemp("depth") / "rgbd.onnx")
    return popout.load(path)


def create_green_cutout():
    """Return an RGBA image with a soft alpha, in which the tiny model finds nothing."""
    layer = Image.new("RGBA", (480, 360))
    ImageDraw.Draw(layer).ellipse((60, 60, 300, 300), fill=(20, 160, 60, 255))
    return layer.resize((160, 120))


def test_every_kind_of_source_gives_the_same_map(model, make_sample, tmp_path):
    torch = pytest.importorskip("torch")
    image, _ = make_sample()
    (tmp_path / "image.png").write_bytes(content := encode_image(image))
    expected = model.predict(image).map
    tensor = torch.tensor(image).permute(2, 0, 1) / 255
    for source in (tmp_path / "image.png", content, io.BytesIO(content), Image.fromarray(image), tensor):
        np.testing.assert_array_equal(model.predict(source).map, expected)
    np.testing.assert_array_equal(model.predict(image[..., ::-1], channel_order="bgr").map, expected)


def test_cutout_keeps_its_alpha_unless_it_is_resegmented(model):
    cutout = create_green_cutout()
    for result in (model.predict(cutout), *model.predict_batch([cutout])):
        np.testing.assert_array_equal(result.cutout().getchannel("A"), cutout.getchannel("A"))
    assert not model.predict(cutout, resegment=True).has_subject
    assert not model.predict_batch([cutout], resegment=True)[0].has_subject


def test_image_with_rounded_corners_is_segmented(model, make_sample):
    image, mask = make_sample()
    alpha = Image.new("L", (160, 120))
    ImageDraw.Draw(alpha).rounded_rectangle((0, 0, 159, 119), 15, fill=255)
    assert model.predict(np.dstack([image, alpha])).area == pytest.approx(mask.mean() / 255, abs=0.01)


def test_batch_matches_single_predictions(model, make_sample):
    images = [make_sample(0)[0], create_green_cutout(), make_sample(1, (90, 200))[0]]
    for result, image in zip(model.predict_batch(iter(images)), images, strict=True):
        np.testing.assert_array_equal(result.map, model.predict(image).map)
    assert len(model.predict_batch(np.stack([images[0]] * 2))) == 2
    assert model.predict_batch([]) == []


@pytest.mark.parametrize("image", [np.zeros((9, 9, 3), np.uint8), "photo.jpg", b"bytes", Image.new("RGB", (9, 9))])
def test_batch_refuses_a_single_image(model, image):
    with pytest.raises(popout.UsageError, match="call predict"):
        model.predict_batch(image)


def test_batch_error_names_its_item(model, make_sample):
    with pytest.raises(popout.ImageError, match=r"^images\[1\]: "):
        model.predict_batch([make_sample()[0], b"not an image"])


def test_depth_selects_the_object(depth_model, make_sample):
    image, depth = make_sample()[0], np.zeros((60, 80), np.uint16)
    depth[5:25, 10:30] = 3000
    assert depth_model.predict(image, depth=depth).box == pytest.approx((20, 10, 60, 50), abs=1)
    assert depth_model.predict_batch([image], depths=[depth])[0].box == pytest.approx((20, 10, 60, 50), abs=1)


def test_missing_unexpected_or_transposed_depth_is_refused(model, depth_model, make_sample):
    image, depth = make_sample()
    with pytest.raises(popout.UsageError, match="needs a depth map"):
        depth_model.predict(image)
    with pytest.raises(popout.UsageError, match="takes no depth map"):
        model.predict(image, depth=depth)
    with pytest.raises(popout.ImageError, match="rotated by 90 degrees"):
        depth_model.predict(image, depth=depth.T)
    with pytest.raises(popout.UsageError, match="2 images but 1 depth"):
        depth_model.predict_batch([image, image], depths=[depth])


def test_invalid_arguments_raise_usage_error(model, tiny_model, make_sample):
    with pytest.raises(popout.UsageError, match="Did you mean 'high'"):
        model.predict(make_sample()[0], detail="hihg")
    with pytest.raises(popout.UsageError, match="threads"):
        popout.load(tiny_model, threads=0)
    with pytest.raises(popout.UsageError, match="not int"):
        popout.load(3)


def test_pickled_model_and_result_work_in_another_directory(tiny_model, make_sample, monkeypatch, tmp_path):
    monkeypatch.chdir(tiny_model.parent)
    model, image = popout.load(tiny_model.name), make_sample()[0]
    content = pickle.dumps((model, model.predict(image)))
    monkeypatch.chdir(tmp_path)
    model_copy, result_copy = pickle.loads(content)
    np.testing.assert_array_equal(model_copy.predict(image).map, result_copy.map)
    assert result_copy.confidence == model.predict(image).confidence


def test_pickled_builtin_model_has_no_local_path():
    content = pickle.dumps(popout.load("fast"))
    assert b".onnx" not in content
    assert pickle.loads(content).path == get_builtin_path("fast")


def test_run_named_like_a_builtin_model_is_ambiguous(tiny_model, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fast").mkdir()
    assert popout.load("fast").name == "fast"  # a directory that is not a run, such as an output directory
    shutil.copy(tiny_model, tmp_path / "fast" / "model.onnx")
    with pytest.raises(popout.UsageError, match=r"\./fast.*builtin:fast"):
        popout.load("fast")
    assert (popout.load("./fast").name, popout.load("builtin:fast").name) == ("tiny", "fast")
    assert run_cli("models").exit_code == 0


def test_prediction_leaves_process_wide_state_unchanged(tiny_model, make_sample, tmp_path):
    (tmp_path / "image.png").write_bytes(encode_image(make_sample()[0]))
    script = f"""
import cv2, popout, popout.system
from PIL import Image
popout.system.raise_mmap_threshold = popout.system.disable_malloc_trim = None
state = Image.MAX_IMAGE_PIXELS, cv2.getNumThreads()
popout.load({str(tiny_model)!r}).predict({str(tmp_path / "image.png")!r}).cutout()
assert state == (Image.MAX_IMAGE_PIXELS, cv2.getNumThreads())
"""
    subprocess.run([sys.executable, "-c", script], check=True)
