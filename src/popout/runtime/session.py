"""Opening ONNX Runtime sessions, with telemetry off. No other module imports `onnxruntime`."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from popout.errors import PopoutError, UsageError, make_unknown_name_error
from popout.runtime.devices import DEVICES
from popout.runtime.graph_cache import get_cache_path, write_cache_entry
from popout.runtime.prefetch import start_prefetch, take_prefetched
from popout.system import get_cpu_count

LOG_SEVERITY_FATAL = 4


def open_session(
    model: Path | bytes,
    device: str = "cpu",
    threads: int | None = None,
    *,
    size: int | None = None,
    features: bool = False,
    optimize: bool = True,
) -> Any:
    """Return an `onnxruntime.InferenceSession` on exactly `device`: it never falls back to the CPU.

    Args:
        model: An ONNX file or its content. It needs no card.
        device: A key of `DEVICES`.
        threads: The threads for one run; by default, one for each CPU core.
        size: Another input side, which must be a multiple of the card's `size_multiple` and at least twice that.
        features: Whether the outputs after the map are the backbone's (N, C, h, w) levels, fine to coarse.
        optimize: Whether to optimize the graph. Without that, every intermediate tensor is kept as it is stored.

    Raises:
        UsageError: The device is unknown or unavailable, or the file does not support `size` or `features`.
        PopoutError: The model cannot be loaded.
    """
    if device not in DEVICES:
        raise make_unknown_name_error("device", device, DEVICES)
    is_plain_file = isinstance(model, Path) and size is None and not features and optimize
    if is_plain_file and (session := take_prefetched((model, device, threads))):
        return session
    runtime, settings = _import_runtime(), DEVICES[device]
    unavailable_error = UsageError(f"The device {device!r} is not available. {settings.requirements}")
    if device not in list_available_devices():
        raise unavailable_error
    if device == "cuda":
        runtime.preload_dlls()  # finds the CUDA and cuDNN libraries that pip installed
    if isinstance(model, Path) and is_plain_file and device == "cpu":
        with suppress(Exception):  # an unusable cache only costs time, and a bad model is reported below
            if cache_path := get_cache_path(model, runtime.__version__):
                return _open_cached_session(runtime, model, cache_path, threads)
    source = _rewrite_graph(model, device, size, features)
    options = _create_options(runtime, device, threads, optimize)
    providers = [(settings.provider, settings.provider_options)]
    try:
        session = runtime.InferenceSession(source, options, providers, enable_fallback=False)
    except Exception as error:  # the runtime's errors share no narrower class
        name = model if isinstance(model, Path) else "The exported graph"
        advice = "" if device == "cpu" else f" If the device is the cause: {settings.requirements}"
        raise PopoutError(f"{name} could not be opened as an ONNX model on {device}: {error}{advice}") from error
    if session.get_providers()[0] != settings.provider:
        raise unavailable_error
    return session


def prefetch_session(path: Path, device: str, threads: int | None) -> None:
    """Start opening a session in the background. The next `open_session` with the same arguments returns it."""
    _import_runtime()  # here, so that it does not compete with the caller's imports for the interpreter lock
    start_prefetch((path, device, threads), partial(open_session, path, device, threads))


def list_available_devices() -> list[str]:
    """Return the keys of `DEVICES` whose provider is in the installed build of ONNX Runtime."""
    providers = _import_runtime().get_available_providers()
    return [name for name, settings in DEVICES.items() if settings.provider in providers]


def read_metadata(path: Path) -> dict[str, str]:
    """Return the metadata of the ONNX file `path`."""
    return open_session(path, threads=1, optimize=False).get_modelmeta().custom_metadata_map


def _import_runtime() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as the runtime starts
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _open_cached_session(runtime: ModuleType, model_path: Path, cache_path: Path, threads: int | None) -> Any:
    options, providers = _create_options(runtime, "cpu", threads, optimize=True), [DEVICES["cpu"].provider]
    with suppress(Exception):  # a missing or truncated entry is written below
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return runtime.InferenceSession(cache_path, options, providers, enable_fallback=False)
    options = _create_options(runtime, "cpu", threads, optimize=True)
    with write_cache_entry(cache_path) as temporary_path:
        options.optimized_model_filepath = str(temporary_path)
        return runtime.InferenceSession(model_path, options, providers, enable_fallback=False)


def _rewrite_graph(model: Path | bytes, device: str, size: int | None, features: bool) -> Path | bytes:
    if device == "cpu" and size is None and not features:
        return model
    from popout.runtime import graph_rewriting  # importing onnx would slow every start

    proto = graph_rewriting.read_model(model)
    if size is not None:
        graph_rewriting.set_input_size(proto, size)
    if features:
        graph_rewriting.add_feature_outputs(proto)
    if device != "cpu":
        graph_rewriting.expand_attention(proto)
        graph_rewriting.replace_integer_kernels(proto, DEVICES[device].precision)
    return proto.SerializeToString()


def _create_options(runtime: ModuleType, device: str, threads: int | None, optimize: bool) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads or get_cpu_count()
    options.log_severity_level = LOG_SEVERITY_FATAL
    # Waking a thread takes as long as a small layer, so idle threads spin, but briefly: other images need the cores.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "100")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_mem_pattern = device != "directml"  # which does not support it
    if not optimize:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    return options
