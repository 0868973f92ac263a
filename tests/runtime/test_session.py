import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from popout import PopoutError, UsageError
from popout.inference.registry import get_builtin_path
from popout.runtime import graph_cache
from popout.runtime.devices import DEVICES
from popout.runtime.session import list_available_devices, open_session

IMAGES = {"photos": np.random.default_rng(0).normal(size=(1, 3, 64, 64)).astype(np.float32)}


@pytest.fixture
def packaged_model(tiny_model, tmp_path, monkeypatch):
    """A model that counts as part of the package, with an empty cache in tmp_path/cache."""
    monkeypatch.setattr(graph_cache, "PACKAGE_DIRECTORY", tmp_path)
    monkeypatch.setenv("POPOUT_CACHE_DIR", str(tmp_path / "cache"))
    return shutil.copy(tiny_model, tmp_path / "tiny.onnx")


@pytest.fixture
def session_calls(monkeypatch):
    """Pretend that every provider is installed, and record each (source, providers) while running on the CPU."""
    calls, create_session = [], onnxruntime.InferenceSession

    def record_call(source, options, providers, **keywords):
        calls.append((source, providers))
        return create_session(source, options, ["CPUExecutionProvider"], **keywords)

    monkeypatch.setattr(onnxruntime, "InferenceSession", record_call)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [item.provider for item in DEVICES.values()])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: calls.append("preload_dlls"))
    return calls


def predict(path):
    return open_session(path).run(None, IMAGES)[0]


def list_entries(tmp_path):
    return list((tmp_path / "cache").rglob("*.onnx"))


def test_second_load_reads_the_cached_graph(packaged_model, tiny_model, tmp_path, session_calls):
    maps = [predict(packaged_model), predict(packaged_model)]
    assert [session_calls[-1][0]] == list_entries(tmp_path)
    np.testing.assert_array_equal(maps, [predict(tiny_model)] * 2)
    assert len(list_entries(tmp_path)) == 1, "a model outside the package was cached"
    assert "popout.card" in open_session(packaged_model).get_modelmeta().custom_metadata_map


def test_replaced_model_does_not_use_the_old_entry(packaged_model):
    original = predict(packaged_model)
    model = onnx.load(packaged_model)
    model.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(np.float32([7]), "bias"))
    replacement = packaged_model.with_name("replacement.onnx")
    onnx.save(model, replacement)
    replacement.replace(packaged_model)
    assert predict(packaged_model).mean() > original.mean() + 0.1


def test_truncated_entry_is_rewritten(packaged_model, tmp_path):
    expected = predict(packaged_model)
    (entry,) = list_entries(tmp_path)
    entry.write_bytes(entry.read_bytes()[:40])
    np.testing.assert_array_equal(predict(packaged_model), expected)
    assert entry.stat().st_size > 40


def test_unwritable_cache_is_skipped(packaged_model, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("POPOUT_CACHE_DIR", str(packaged_model / "cache"))
    np.testing.assert_array_equal(predict(packaged_model), predict(tiny_model))
    assert list(tmp_path.iterdir()) == [packaged_model]


def test_entry_depends_on_the_processor_and_the_runtime(packaged_model, monkeypatch):
    paths = {graph_cache.get_cache_path(packaged_model, version) for version in ("1.30", "1.31")}
    monkeypatch.setattr(np, "show_config", lambda mode: {"SIMD Extensions": {"found": ["OTHER"]}})
    assert len(paths | {graph_cache.get_cache_path(packaged_model, "1.30")}) == 3


def test_eviction_deletes_only_cache_entries(packaged_model, tmp_path, monkeypatch):
    monkeypatch.setattr(graph_cache, "MAX_ENTRIES", 2)
    (tmp_path / "cache" / "graphs").mkdir(parents=True)
    other_file = shutil.copy(packaged_model, tmp_path / "cache" / "graphs" / "my-model.onnx")
    for index in range(4):
        predict(shutil.copy(packaged_model, tmp_path / f"{index}.onnx"))
    assert len(list_entries(tmp_path)) == 3
    assert other_file.exists()


@pytest.mark.parametrize(("device", "package"), [("cuda", "onnxruntime-gpu"), ("directml", "onnxruntime-directml")])
def test_missing_device_names_the_package_to_install(tiny_model, monkeypatch, device, package):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    assert list_available_devices() == ["cpu"]
    with pytest.raises(UsageError, match=f'pip uninstall -y onnxruntime .*pip install "{package}'):
        open_session(tiny_model, device)


@pytest.mark.parametrize("device", ["cuda", "coreml", "directml"])
def test_fallback_to_the_cpu_is_an_error(tiny_model, session_calls, device):
    with pytest.raises(UsageError, match="is not available"):
        open_session(tiny_model, device)
    assert [provider for provider, _ in session_calls[-1][1]] == [DEVICES[device].provider]
    assert (session_calls[0] == "preload_dlls") == (device == "cuda")


def test_gpu_graph_has_no_integer_arithmetic(session_calls):
    with pytest.raises(UsageError):
        open_session(get_builtin_path("gscinet"), "cuda")
    model = onnx.load_from_string(session_calls[-1][0])
    operators = {node.op_type for body in (model.graph, *model.functions) for node in body.node}
    assert "Conv" in operators
    assert not {name for name in operators if "uantize" in name or "Integer" in name}


@pytest.mark.parametrize("options", [{}, {"size": 64}])
def test_file_that_is_not_onnx_is_named(tmp_path, options):
    (path := tmp_path / "notes.onnx").write_text("not a model")
    with pytest.raises(PopoutError, match=r"notes\.onnx could not be opened"):
        open_session(path, **options)


def test_cpu_session_does_not_import_onnx(tiny_model):
    program = "import sys, popout; popout.load(sys.argv[1]); sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program, tiny_model]).returncode == 0
