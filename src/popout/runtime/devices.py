"""The devices that a model can run on. This module imports nothing heavy, so the command line can list them."""

from collections.abc import Mapping
from typing import Literal, NamedTuple


class Device(NamedTuple):
    """An ONNX Runtime execution provider.

    Attributes:
        provider: Its name in ONNX Runtime.
        precision: The precision of a quantized model's linear layers.
        requirements: What to install when it is not available.
        provider_options: The options that are passed to it.
    """

    provider: str
    precision: Literal["int8", "float32", "float16"]
    requirements: str
    provider_options: Mapping[str, str] = {}


def _describe_package_swap(requirement: str) -> str:
    # Every build of ONNX Runtime installs the same files, so one must be removed before another is installed.
    packages = "onnxruntime onnxruntime-gpu onnxruntime-directml"
    return f'Run `pip uninstall -y {packages}`, and then `pip install "{requirement}"`.'


DEVICES = {
    "cpu": Device("CPUExecutionProvider", "int8", _describe_package_swap("onnxruntime")),
    "cuda": Device(
        "CUDAExecutionProvider",
        "float16",
        f"It needs an NVIDIA GPU and its driver. {_describe_package_swap('onnxruntime-gpu[cuda,cudnn]')}",
        {"cudnn_conv_algo_search": "HEURISTIC"},  # the default benchmarks every convolution at every new batch size
    ),
    "coreml": Device(
        "CoreMLExecutionProvider",
        "float32",
        "It needs macOS, where the standard onnxruntime package includes it.",
        # The Neural Engine computes only in float16, which DDA's products overflow.
        {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndGPU"},
    ),
    "directml": Device(
        "DmlExecutionProvider",
        "float16",
        f"It needs Windows and a DirectX 12 GPU. {_describe_package_swap('onnxruntime-directml')}",
    ),
}
