import shutil

import msgspec
import numpy as np
import onnx
import pytest
from PIL import Image

from popout.evaluation import score_model
from popout.model_card import METADATA_KEY
from popout.reports import evaluation
from popout.reports.analysis import build_efficiency_table
from popout.reports.sources import resolve_datasets, resolve_methods


@pytest.fixture
def evaluate_model(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "LATENCY_BENCHMARK_SECONDS", 0)

    def evaluate(model_path, dataset_path):
        datasets = resolve_datasets([f"data={dataset_path}"])
        methods = resolve_methods([f"mine={model_path}"], datasets)
        return evaluation.evaluate_methods(methods, datasets, tmp_path / "cache")

    return evaluate


def test_model_trained_from_a_custom_module_is_reported(
    evaluate_model, pairs, dataset_directory, recipe_file, tmp_path
):
    import torch

    from popout.training import read_recipe, train

    torch.manual_seed(0)
    recipe = read_recipe(recipe_file, ["optimizer.learning_rate=0.2"])
    train(pairs, tmp_path / "run", recipe, network=torch.nn.Sequential(torch.nn.Conv2d(3, 1, 1)), device="cpu")
    report = evaluate_model(tmp_path / "run", dataset_directory)
    assert report.results["data"]["mine"].scores.iou == pytest.approx(score_model(tmp_path / "run", pairs).iou)
    assert report.results["data"]["mine"].scores.iou > 0.8
    assert build_efficiency_table(report).rows[0][:3] == ["mine", 64, 4e-6]


def test_depth_model_is_predicted_again_when_a_depth_map_changes(
    evaluate_model, tiny_model, dataset_directory, tmp_path
):
    model = onnx.load(tiny_model)
    weight = np.float32([0, 0, 0, 14]).reshape(1, 4, 1, 1)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weight, "weight"))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 4
    card = msgspec.json.decode(model.metadata_props[0].value) | {"mean": [0] * 4, "std": [1] * 4}
    card["architecture"]["depth"] = True
    onnx.helper.set_model_props(model, {METADATA_KEY: msgspec.json.encode(card).decode()})
    onnx.save(model, tmp_path / "depth.onnx")
    dataset_path = shutil.copytree(dataset_directory, tmp_path / "data")
    shutil.copytree(dataset_path / "masks", dataset_path / "depth")

    def get_ious():
        return evaluate_model(tmp_path / "depth.onnx", dataset_path).results["data"]["mine"].scores.column("iou")

    assert get_ious().min() > 0.9
    Image.fromarray(~np.asarray(Image.open(dataset_path / "masks/00.png"))).save(dataset_path / "depth/00.png")
    ious = get_ious()
    assert ious[0] < 0.1 < 0.9 < ious[1:].min()
