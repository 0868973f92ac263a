"""The built-in models on real images, and the loading of model files."""

import json
import subprocess
import sys
from functools import cache

import numpy as np
import onnx
import pytest
from skimage import data

import popout
from popout.cli import COMMANDS
from popout.inference.registry import DEFAULT_MODEL, list_builtin_models
from popout.model_card import METADATA_KEY
from tests.helpers import run_cli

OFFLINE_SCRIPT = """
import os, sys

def reject_event(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo", "pickle.find_class"), event

sys.addaudithook(reject_event)
import numpy, popout
popout.load().predict(numpy.zeros((30, 40, 3), "uint8")).cutout()
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
assert not {"torch", "timm", "onnx", "scipy", "matplotlib"} & sys.modules.keys()
"""

load_model = cache(popout.load)


@pytest.mark.parametrize("name", list_builtin_models())
def test_model_finds_the_astronaut_and_not_the_wall(name):
    result = load_model(name).predict(data.astronaut())
    assert (result.map.shape, result.map.dtype) == ((512, 512), np.float32)
    face, suit, wall = result.map[100:140, 200:250], result.map[330:400, 150:250], result.map[10:60, 300:340]
    assert min(face.mean(), suit.mean()) > 0.8
    assert wall.mean() < 0.1
    assert 0.3 < result.confidence < 1


@pytest.mark.parametrize("noise_std", [3, 20, 70])
def test_default_model_finds_nothing_in_a_noisy_sky(noise_std):
    sky = np.linspace((90, 140, 220), (190, 210, 240), 240)[:, None]
    image = (sky + np.random.default_rng(0).normal(0, noise_std, (240, 320, 3))).clip(0, 255).astype(np.uint8)
    assert not load_model(DEFAULT_MODEL).predict(image).has_subject


@pytest.mark.parametrize("name", ["accurate", "fast"])
def test_texture_has_no_subject(name):
    assert [load_model(name).predict(load()).box for load in (data.grass, data.brick, data.gravel)] == [None] * 3


def test_prediction_needs_no_torch_network_or_pickle():
    subprocess.run([sys.executable, "-c", OFFLINE_SCRIPT], check=True)


def test_help_imports_no_heavy_module():
    script = "import sys; from popout.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    words = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert words >= set(COMMANDS)
    assert not words & {"numpy", "torch", "onnxruntime", "cv2", "PIL"}


def test_every_builtin_model_has_a_complete_card():
    cards, text = json.loads(run_cli("models", "--json").stdout), run_cli("models").stdout
    assert [card["name"] for card in cards] == list_builtin_models()
    assert DEFAULT_MODEL in list_builtin_models()
    other_data = {
        "fast": "DUTS-TR, unlabelled photos and generated graphics",
        "gscinet": "DUTS-TR and unlabelled photos",
    }
    for card in cards:
        assert {stage["data"] for stage in card["training"]} == {"DUTS-TR", other_data.get(card["name"], "DUTS-TR")}
        assert ("unlabelled" in card["terms"]) == any(stage["unlabelled"] for stage in card["training"])
        assert card["scores"].keys() >= {"DUTS-TE", "ECSSD", "PASCAL-S"}
        assert card["terms"].keys() >= {"data", "backbone"}
        assert card["bytes"] < 1.1 * card["parameters"] + 200_000  # int8 weights, plus the graph
        assert card["name"] in text


def test_invalid_model_is_refused_with_the_cause(tiny_model, tmp_path):
    def write_model(name, card_text):
        model = onnx.load(tiny_model)
        onnx.helper.set_model_props(model, {METADATA_KEY: card_text} if card_text else {})
        onnx.save(model, tmp_path / name)
        return tmp_path / name

    (tmp_path / "weights.pt").write_bytes(b"\x80\x04not a model")
    for model, message in [
        ("acurate", "Did you mean 'accurate'"),
        (tmp_path, "unfinished run"),
        (tmp_path / "weights.pt", r"weights\.pt could not be opened"),
        (write_model("no_card.onnx", None), "no card"),
        (write_model("newer.onnx", '{"format": 99}'), "Upgrade popout"),
        (write_model("incomplete.onnx", '{"format": 1}'), "(damaged|invalid|corrupt) card"),
    ]:
        with pytest.raises(popout.PopoutError, match=message):
            popout.load(model)


def test_unavailable_device_is_an_error(tiny_model, monkeypatch):
    popout.load(tiny_model)  # imports ONNX Runtime with its telemetry disabled
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(popout.UsageError, match="'cuda' is not available"):
        popout.load(tiny_model, device="cuda")


def test_bench_reports_latency_and_throughput(tiny_model):
    (row,) = json.loads(run_cli("bench", "-m", tiny_model, "--seconds", 0.01, "--batch", 2, "--json").stdout)
    assert row.keys() >= {"model", "device", "cores", "size", "batch", "latency_ms", "photos_per_second"}
    assert (row["size"], row["batch"]) == ([400, 300], 2)
