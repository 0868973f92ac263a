from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import popout
from popout.export.exporter import sample_calibration_images
from popout.export.model_file import load_network, save_model
from popout.export.tracing import ExportWrapper
from popout.images import preprocess_batch, read_image
from popout.model_card import Architecture, Card
from popout.networks import Network
from popout.runtime.graph_rewriting import read_model, replace_integer_kernels
from popout.runtime.session import open_session

PARTS = [("test_resnet", "mscam", "dda"), ("test_efficientnet", "survey", "afsim")]


@pytest.fixture(scope="module", params=PARTS, ids=str)
def calibrated(request, pairs, tmp_path_factory):
    """A network whose batch norms have negative and dead channels, its int8 file, and its inputs."""
    torch.manual_seed(0)
    card = Card(name="test", architecture=Architecture(*request.param, 32), size=64, sharpness=2)
    network = Network(card.architecture, pretrained_backbone=False)
    images = preprocess_batch([read_image(pair.image).rgb for pair in pairs], 64, card.mean, card.std)
    with torch.no_grad():
        for norm in network.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum, norm.weight[:3], norm.bias[:] = 1, torch.tensor([-1, 0, 1e-12]), 0.5
                norm.weight[3:] = 0.3  # an untrained network would otherwise amplify the quantization error
        network(torch.tensor(images))
    path = tmp_path_factory.mktemp("calibrated") / "model.onnx"
    save_model(
        network, card, path, compact=True, calibration_images=[pair.image for pair in pairs[:8]], resizable=False
    )
    return ExportWrapper(network, card), path, images[8:]


def test_int8_maps_match_float32_on_held_out_images(calibrated):
    wrapper, path, images = calibrated
    onnx.checker.check_model(path, full_check=True)
    expected = wrapper(torch.tensor(images))[0].numpy()
    restored = ExportWrapper(load_network(path), popout.load(path).card)(torch.tensor(images))[0].numpy()
    replace_integer_kernels(gpu_model := read_model(path), "float16")
    sessions = open_session(path), open_session(gpu_model.SerializeToString())
    on_cpu, on_gpu = (session.run(None, {"photos": images})[0] for session in sessions)
    for maps in (on_cpu, on_gpu, restored):
        assert np.abs(maps - expected).mean() < 0.2 * expected.std()


def test_runtime_fuses_every_calibrated_convolution(calibrated, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 3
    onnxruntime.InferenceSession(calibrated[1], options)
    stored, fused = (
        Counter(node.op_type for node in onnx.load(path).graph.node)
        for path in (calibrated[1], tmp_path / "fused.onnx")
    )
    assert fused["QLinearConv"] == stored["DequantizeLinear"] / 2 >= 10


def test_default_session_logs_no_warning(calibrated, capfd):
    onnxruntime.InferenceSession(calibrated[1])
    assert "Removing initializer" not in capfd.readouterr().err


def test_calibration_samples_a_datasets_images_and_not_its_masks(dataset_directory, tmp_path):
    assert sample_calibration_images(dataset_directory) == sorted((dataset_directory / "images").iterdir())
    with pytest.raises(popout.UsageError, match="no images"):
        sample_calibration_images(tmp_path)
