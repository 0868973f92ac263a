"""Writes the two stages of the matting refiner as ONNX files with float16 weights and free input sizes."""

import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from popout.filesystem import write_atomically
from popout.networks.refiner import DETAIL_WIDTH, ESTIMATE_CHANNELS, Refiner

OPSET = 18
MIN_FLOAT16_SIZE = 200  # smaller initializers, such as biases, stay in float32


def trace_stage(stage: nn.Module, inputs: dict[str, Tensor], outputs: list[str]) -> onnx.ModelProto:
    """Trace `stage` with a free height and width.

    The TorchScript exporter takes a second. The default one takes about a minute to solve the symbolic sizes.
    """
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            stage,
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: {2: f"{name}_height", 3: f"{name}_width"} for name in (*inputs, *outputs)},
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def compress_model(model: onnx.ModelProto) -> bytes:
    """Store the kernels in float16, which the runtime casts back as it loads, and drop the tracer's source paths."""
    graph = model.graph
    for node in graph.node:
        node.name = node.doc_string = ""
    for initializer in graph.initializer:
        name, values = initializer.name, numpy_helper.to_array(initializer)
        if values.size >= MIN_FLOAT16_SIZE:
            initializer.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.float16"))
            graph.node.insert(0, helper.make_node("Cast", [initializer.name], [name], to=onnx.TensorProto.FLOAT))
    return model.SerializeToString()


def export_refiner(network: Refiner, output_directory: Path) -> None:
    """Write context.onnx and detail.onnx, as `popout.rendering.refiner` loads them. `network` is moved to the CPU."""
    network = network.cpu().eval().requires_grad_(False)
    context = trace_stage(network.context, {"inputs": torch.rand(1, 4, 96, 128)}, ["estimates", "features"])
    detail_inputs = {
        "inputs": torch.rand(1, 4, 32, 48),
        "estimates": torch.rand(1, ESTIMATE_CHANNELS, 8, 12),
        "features": torch.rand(1, DETAIL_WIDTH, 8, 12),
    }
    detail = trace_stage(network.detail, detail_inputs, ["coefficients"])
    for name, model in (("context", context), ("detail", detail)):
        write_atomically(output_directory / f"{name}.onnx", compress_model(model))
