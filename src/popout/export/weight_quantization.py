"""Storing a graph's weights in int8."""

import math
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from popout.export.calibration import ActivationStatistics
from popout.export.rounding import PRODUCT_LIMIT, STORAGE_LIMIT, quantize_per_channel
from popout.export.static_quantization import QdqRewriter
from popout.runtime.onnx_functions import DOMAIN, LINEAR, build_function
from popout.runtime.tensor_names import SCALE_NAME

# Two kinds of convolution are stored in float16, because int8 would save little there and cause most of the error:
FLOAT16_WEIGHT_FRACTION = 0.01  # the first ones, up to this fraction of all weights,
MIN_FILTER_SIZE = 32  # and those, such as depthwise ones, whose filters have fewer weights than this


def quantize_model(model: onnx.ModelProto, statistics: dict[str, ActivationStatistics]) -> None:
    """Quantize a traced graph in place. Linear layers compute in int8, as do convolutions that have `statistics`."""
    graph = model.graph
    QdqRewriter(graph, statistics).rewrite()
    nodes = [*_quantize_convolutions(graph), *_quantize_linear_layers(graph)]
    graph.ClearField("node")
    graph.node.extend(nodes)
    if function_names := sorted({node.op_type for node in nodes if node.domain == DOMAIN}):
        model.functions.extend(build_function(name, "int8") for name in function_names)
        model.opset_import.append(helper.make_opsetid(DOMAIN, 1))


def _quantize_convolutions(graph: GraphProto) -> Iterator[NodeProto]:
    """Quantize the weights, and yield the nodes that dequantize them, which the runtime folds as it loads."""
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    convolutions = [node for node in graph.node if node.op_type == "Conv" and node.input[1] in initializers]
    weight_names = {node.input[1] for node in convolutions}
    float16_budget = FLOAT16_WEIGHT_FRACTION * sum(math.prod(tensor.dims) for tensor in initializers.values())
    for name in dict.fromkeys(name for node in graph.node for name in node.input if name in initializers):
        weight = numpy_helper.to_array(initializers[name])
        float16_budget -= weight.size
        if name not in weight_names:
            continue
        if float16_budget >= 0 or weight[0].size < MIN_FILTER_SIZE:
            initializers[name].CopyFrom(numpy_helper.from_array(weight.astype(np.float16), name))
            yield helper.make_node("Cast", [name], [f"{name}/float"], to=TensorProto.FLOAT)
        else:
            yield from _quantize_initializer(graph, initializers[name], STORAGE_LIMIT)
    for node in convolutions:
        node.input[1] += "/float"


def _quantize_linear_layers(graph: GraphProto) -> Iterator[NodeProto]:
    """Yield the graph's nodes, with each product by a transposed weight replaced by a call of `LINEAR`."""
    matrices = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    transposes = {node.output[0]: node.input[0] for node in graph.node if _is_transpose_of(node, matrices)}
    # A weight that anything else reads stays in float32.
    other_inputs = {
        transposes.get(name, name)
        for node in graph.node
        if node.output[0] not in transposes
        for index, name in enumerate(node.input)
        if not (node.op_type == "MatMul" and index == 1 and name in transposes)
    }
    transposes = {output: name for output, name in transposes.items() if name not in other_inputs}
    for name in dict.fromkeys(transposes.values()):
        _quantize_initializer(graph, matrices[name], PRODUCT_LIMIT)
    for node in graph.node:
        if node.op_type == "MatMul" and (weight_name := transposes.get(node.input[1])):
            inputs = [node.input[0], weight_name, SCALE_NAME.format(weight_name)]
            yield helper.make_node(LINEAR, inputs, node.output, domain=DOMAIN)
        elif node.output[0] not in transposes:
            yield node


def _is_transpose_of(node: NodeProto, matrices: dict[str, TensorProto]) -> bool:
    return node.op_type == "Transpose" and node.input[0] in matrices


def _quantize_initializer(graph: GraphProto, tensor: TensorProto, limit: int) -> list[NodeProto]:
    """Replace the weight by integers within +-`limit`, add its scale, and return the nodes that dequantize it."""
    name = tensor.name
    values, scale = quantize_per_channel(numpy_helper.to_array(tensor), limit)
    tensor.CopyFrom(numpy_helper.from_array(values, name))
    graph.initializer.append(numpy_helper.from_array(scale, SCALE_NAME.format(name)))
    return [
        helper.make_node("Cast", [name], [f"{name}/values"], to=TensorProto.FLOAT),
        helper.make_node("Mul", [f"{name}/values", SCALE_NAME.format(name)], [f"{name}/float"]),
    ]
