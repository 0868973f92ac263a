"""Changes to a model's graph at load time: another input size, extra outputs, or floating-point kernels."""

from itertools import count, takewhile
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from popout.errors import PopoutError, UsageError
from popout.runtime.onnx_functions import ATTENTION, BODIES, DOMAIN, RUNTIME_DOMAIN, Precision, build_function
from popout.runtime.tensor_names import FEATURE_NAME, INPUT_SIZE_NAME


def read_model(source: Path | bytes) -> onnx.ModelProto:
    """Parse an ONNX file or its content, without following references to external data."""
    try:
        return onnx.load_from_string(source.read_bytes() if isinstance(source, Path) else source)
    except (DecodeError, OSError) as error:
        name = source if isinstance(source, Path) else "The graph"
        raise PopoutError(f"{name} could not be opened as an ONNX model: {error}") from error


def set_input_size(model: onnx.ModelProto, size: int) -> None:
    """Make `model` take `size` x `size` inputs. `size` must be a multiple of the card's `size_multiple`."""
    graph = model.graph
    initializer = next((tensor for tensor in graph.initializer if tensor.name == INPUT_SIZE_NAME), None)
    if initializer is None:
        raise UsageError(f"The model has a fixed input size, so it cannot run at {size}. Run `popout export` on it.")
    initializer.CopyFrom(numpy_helper.from_array(np.array([size], np.int64), INPUT_SIZE_NAME))
    for value in (graph.input[0], graph.output[0]):
        for dimension in value.type.tensor_type.shape.dim[2:]:
            dimension.dim_value = size


def add_feature_outputs(model: onnx.ModelProto) -> None:
    """Append the backbone's levels, fine to coarse, to the outputs of `model`."""
    tensor_names = {name for node in model.graph.node for name in node.output}
    names = list(takewhile(tensor_names.__contains__, map(FEATURE_NAME.format, count())))
    if not names:
        raise UsageError("The model file does not name its backbone's features. Run `popout export` on it.")
    model.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names)


def expand_attention(model: onnx.ModelProto) -> None:
    """Make the runtime compute attention with standard operators, which every provider supports."""
    if any(function.name == ATTENTION for function in model.functions):
        for item in (*model.functions, *model.graph.node):
            if item.domain == RUNTIME_DOMAIN:
                item.domain = DOMAIN  # in which no kernel has this name


def replace_integer_kernels(model: onnx.ModelProto, precision: Precision) -> None:
    """Remove all integer arithmetic, which the GPU providers would hand back to the CPU.

    `precision` applies to the quantized linear layers. Everything else stays in float32, including the residual stream
    of a transformer and the products in DDA, which overflow float16.
    """
    for function in model.functions:
        if function.domain == DOMAIN and (function.name, precision) in BODIES:
            function.CopyFrom(build_function(function.name, precision))
    graph = model.graph
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and len(node.input) == 2 and set(node.input) <= initializers.keys():
            values, scale = (numpy_helper.to_array(initializers[name]) for name in node.input)
            dequantized = values.astype(np.float32) * scale.reshape(-1, *[1] * (values.ndim - 1))
            graph.initializer.append(numpy_helper.from_array(dequantized, node.output[0]))
        else:
            nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
