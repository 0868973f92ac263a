import json

import numpy as np
import onnx
import pytest
import torch
from msgspec.structs import replace
from onnx import numpy_helper
from PIL import Image
from torch import nn

import popout
from popout.export import model_file, save_model
from popout.export.model_file import load_network, write_model
from popout.export.tracing import ExportWrapper, create_example
from popout.inference.registry import get_builtin_path, list_builtin_models, read_card
from popout.model_card import CUSTOM_ARCHITECTURE, Architecture, Card
from popout.networks import Network, load_pretrained, load_weights
from popout.runtime.graph_rewriting import expand_attention, read_model, replace_integer_kernels
from popout.runtime.session import open_session
from tests.helpers import run_cli

CUSTOM_CARD = Card(name="custom", architecture=CUSTOM_ARCHITECTURE, size=64)


class RedDetector(nn.Module):
    """A module that is not a `Network`, with a half-size main output and a side output."""

    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(3, 1, 1)
        self.head.weight.data[:], self.head.bias.data[:] = torch.tensor([6.0, -6, 0]).view(1, 3, 1, 1), -7

    def forward(self, images):
        return [self.head(nn.functional.avg_pool2d(images, 2)), images[:, :1]]


@pytest.fixture(scope="module")
def quantized_vit(tmp_path_factory):
    """A transformer with token merging whose batch normalizations have seen data, and its int8 file."""
    torch.manual_seed(0)
    architecture = Architecture("test_vit", "plain", "taper4", 32, token_merging=((3, 0.6),))
    card = Card(name="test", architecture=architecture, size=64, sharpness=2)
    network = Network(architecture, pretrained_backbone=False)
    with torch.no_grad():
        for _ in range(30):
            network(create_example(card, 4))
    path = tmp_path_factory.mktemp("quantized") / "model.onnx"
    return ExportWrapper(network, save_model(network, card, path, compact=True)), path


@pytest.fixture(scope="module")
def custom_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("custom") / "model.onnx"
    save_model(RedDetector(), CUSTOM_CARD, path)
    return path


def run_float_graph(path, precision, images, **options):
    expand_attention(model := read_model(path))
    replace_integer_kernels(model, precision)
    return open_session(model.SerializeToString(), **options).run(None, {"photos": images.numpy()})


def test_quantized_file_is_standard_onnx_and_restores_its_network(quantized_vit):
    wrapper, path = quantized_vit
    onnx.checker.check_model(path, full_check=True)
    assert b"site-packages" not in path.read_bytes()
    restored = load_network(path).state_dict()
    for name, tensor in wrapper.network.state_dict().items():
        if tensor.is_floating_point():
            assert (restored[name] - tensor).abs().max() <= tensor.abs().max() / 127, name
    stored = [numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer]
    assert sum(array.size for array in stored if array.dtype == np.int8) > 0.8 * read_card(path).parameters


def test_file_declares_one_static_input_and_output(quantized_vit):
    session = open_session(quantized_vit[1])
    declared = [(value.name, value.shape) for value in (*session.get_inputs(), *session.get_outputs())]
    assert declared == [("photos", ["batch", 3, 64, 64]), ("maps", ["batch", 1, 64, 64])]


@pytest.mark.parametrize("size", [64, 160])
def test_maps_and_features_equal_torch_at_any_multiple(quantized_vit, size):
    wrapper, path = quantized_vit
    assert (wrapper.card.size_multiple, wrapper.card.feature_levels) == (32, 5)
    images = create_example(wrapper.card, 2, size)
    outputs = run_float_graph(path, "float32", images, size=size, features=True)
    for actual, expected in zip(outputs, ExportWrapper(load_network(path), wrapper.card)(images), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_fused_attention_equals_its_portable_body(quantized_vit):
    wrapper, path = quantized_vit
    images = create_example(wrapper.card, 2)
    replace_integer_kernels(model := read_model(path), "float32")
    assert sum(node.op_type == "MultiHeadAttention" for node in model.graph.node) == 6
    (fused,) = open_session(model.SerializeToString()).run(None, {"photos": images.numpy()})
    np.testing.assert_allclose(fused, run_float_graph(path, "float32", images)[0], atol=1e-4)


def test_float16_kernels_are_close_to_float32(quantized_vit):
    wrapper, path = quantized_vit
    half, single = (run_float_graph(path, name, create_example(wrapper.card, 2))[0] for name in ("float16", "float32"))
    assert np.abs(half - single).mean() < 1e-3


def test_map_does_not_depend_on_the_rest_of_the_batch(quantized_vit, make_sample):
    model, image = popout.load(quantized_vit[1]), make_sample(1)[0]
    assert np.array_equal(model.predict_batch([image, 255 - image])[0].map, model.predict(image).map)


def test_missing_part_names_the_option_and_does_not_stop_prediction(quantized_vit, make_sample, tmp_path):
    wrapper, source_path = quantized_vit
    card = replace(wrapper.card, architecture=replace(wrapper.card.architecture, decoder="my_package.Decoder"))
    write_model(read_model(source_path), card, path := tmp_path / "plugin.onnx")
    assert popout.load(path).predict(make_sample()[0]).map.shape == (120, 160)
    result = run_cli("export", path, "-o", tmp_path / "output.onnx")
    assert (result.exit_code, "--plugin" in result.stderr) == (2, True)


def test_any_module_saves_predicts_and_reloads(custom_model, make_sample):
    image, mask = make_sample(2)
    assert np.abs(popout.load(custom_model).predict(image).map - mask / 255).mean() < 0.02
    module = RedDetector()
    module.head.bias.data[:] = 0
    load_weights(module, custom_model)
    assert module.head.bias.item() == -7
    with pytest.raises(popout.UsageError, match="load_weights"):
        load_pretrained(custom_model)


def test_export_quantizes_and_records_scores(custom_model, dataset_directory, tmp_path):
    path = tmp_path / "output.onnx"
    options = ["--compact", "--name", "disks", "--term", "data", "drawn", "--score", dataset_directory]
    assert run_cli("export", custom_model, "-o", path, *options).exit_code == 0
    (card,) = json.loads(run_cli("models", path, "--json").stdout)
    assert (card["name"], card["weights"], card["terms"]) == ("disks", "int8", {"data": "drawn"})
    measured = json.loads(run_cli("evaluate", "--model", path, dataset_directory, "--json").stdout)
    mae = card["scores"][dataset_directory.name]["mae"]
    assert mae["low"] < mae["value"] == pytest.approx(measured["mae"], abs=1e-5)

    assert run_cli("export", path, "-o", path).exit_code == 2
    assert "only from float32" in run_cli("export", path, "-o", tmp_path / "other.onnx").stderr
    (namesake := tmp_path / dataset_directory.name).mkdir()
    result = run_cli("export", custom_model, "-o", path, "--score", dataset_directory, "--score", namesake)
    assert "the same name" in result.stderr


def test_rembg_export_segments_with_rembgs_preprocessing(completed_run, make_sample, tmp_path):
    """rembg's u2net_custom resizes with Lanczos, divides by the maximum, and rescales the first output's range."""
    path, (image, mask) = tmp_path / "rembg.onnx", make_sample(50)
    assert run_cli("export", completed_run, "-o", path, "--rembg").exit_code == 0
    pixels = np.asarray(Image.fromarray(image).resize((320, 320), Image.Resampling.LANCZOS))
    normalized = (pixels / pixels.max() - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    session = open_session(path)
    output = session.run(None, {session.get_inputs()[0].name: np.float32([normalized.transpose(2, 0, 1)])})[0][0, 0]
    predicted = (output - output.min()) / np.ptp(output) > 0.5
    expected = np.asarray(Image.fromarray(mask).resize((320, 320))) > 127
    assert (predicted & expected).sum() / (predicted | expected).sum() > 0.8


def test_graph_that_differs_from_torch_is_not_saved(custom_model, tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "trace_network", lambda *_: (read_model(custom_model), 0))
    module = RedDetector()
    module.head.bias.data += 3
    with pytest.raises(popout.PopoutError, match="differ from the network's"):
        save_model(module, CUSTOM_CARD, tmp_path / "output.onnx")
    assert not list(tmp_path.iterdir())


def test_huge_logits_do_not_prevent_saving(tmp_path):
    """Training on line drawings gives such logits, and float32 rounding then flips isolated pixels."""
    save_model(RedDetector(), replace(CUSTOM_CARD, size=256, sharpness=1e6), tmp_path / "output.onnx")
    assert read_card(tmp_path / "output.onnx").sharpness == 1e6


class SaturationSensitiveDetector(nn.Module):
    """Adds and subtracts one huge term, in two summation orders, where the input is strongly saturated."""

    def __init__(self):
        super().__init__()
        self.register_buffer("kernel", 1e6 * torch.rand(1, 3, 5, 5, generator=torch.Generator().manual_seed(0)))

    def forward(self, images):
        excess = (images.abs() - 1.8).relu()
        term = nn.functional.conv2d(excess, self.kernel, padding=2)
        mirrored_term = nn.functional.conv2d(excess.flip(3), self.kernel.flip(3), padding=2).flip(3)
        return images[:, :1] + (term - mirrored_term)


def test_rounding_on_saturated_colors_does_not_prevent_saving(tmp_path):
    """A model that was fine-tuned on gray drawings has such activations."""
    save_model(SaturationSensitiveDetector(), CUSTOM_CARD, tmp_path / "output.onnx")
    assert read_card(tmp_path / "output.onnx").size == CUSTOM_CARD.size


@pytest.mark.parametrize("name", list_builtin_models())
def test_builtin_model_is_trainable_and_cannot_saturate_int16(name):
    network, graph = load_network(get_builtin_path(name)), read_model(get_builtin_path(name)).graph
    assert sum(parameter.numel() for parameter in network.parameters()) == network.card.parameters
    operands = {name for node in graph.node if node.op_type in ("Linear", "DequantizeLinear") for name in node.input}
    weights = [numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name in operands]
    assert max(np.abs(weight.astype(int)).max() for weight in weights if weight.dtype == np.int8) == 64
