"""Static quantization: making a graph's convolutions, and the operators between them, run on int8 kernels.

Each such node gets a quantize-dequantize (QDQ) pair before and after it, which a runtime fuses into an integer kernel.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from popout.export.calibration import ActivationStatistics
from popout.export.rounding import PRODUCT_LIMIT, quantize_per_channel
from popout.runtime.onnx_functions import DOMAIN, ROUND
from popout.runtime.tensor_names import SCALE_NAME

UNARY_OPERATORS = {"Conv", "GlobalAveragePool", "Resize"}
VARIADIC_OPERATORS = {"Add", "Concat", "Mul"}


class QdqRewriter:
    """Rewrites a traced graph in place, given the `statistics` of its activations."""

    def __init__(self, graph: GraphProto, statistics: dict[str, ActivationStatistics]) -> None:
        self.graph, self.statistics = graph, dict(statistics)
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.consumers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self.consumers[name].append(node)

    def rewrite(self) -> None:
        """Insert the QDQ pairs, quantize the convolutions' weights, and fold their batch normalizations."""
        quantizable = list(self._find_quantizable_nodes())
        self._share_parameters(quantizable)
        quantized_names = {name for node, result in quantizable for name in (*_get_operands(node), result)}
        convolution_outputs = {node.output[0] for node, _ in quantizable if node.op_type == "Conv"}
        nodes: list[NodeProto] = []
        for node in self.graph.node:
            if node.op_type == "BatchNormalization" and node.input[0] in convolution_outputs:
                continue
            if node.output[0] in convolution_outputs:
                nodes += self._quantize_convolution(node)
            nodes.append(node)
            if node.output[0] in quantized_names:
                nodes += self._quantize_output(node)
        self.graph.ClearField("node")
        self.graph.node.extend(nodes)

    def _find_quantizable_nodes(self) -> Iterator[tuple[NodeProto, str]]:
        """Yield each node that has an int8 kernel, with its result's name after any batch normalization and ReLU."""
        statistics = self.statistics
        for node in self.graph.node:
            if node.op_type not in UNARY_OPERATORS | VARIADIC_OPERATORS:
                continue
            result = node.output[0]
            for op_type in ("BatchNormalization", "Relu") if node.op_type == "Conv" else ("Relu",):
                if consumer := self._get_sole_consumer(result, op_type):
                    result = consumer.output[0]
            areas = [np.prod(statistics[name].shape[1:]) if name in statistics else 0 for name in _get_operands(node)]
            if node.op_type in ("Mul", "Concat") and (0 in areas or (node.op_type == "Mul" and 1 not in areas)):
                statistics.pop(result, None)  # the range of a product of two feature maps is too wide for 8 bits
            has_shared_weight = node.op_type == "Conv" and (
                node.input[1] not in self.initializers or len(self.consumers[node.input[1]]) > 1
            )
            if result in statistics and min(areas) > 0 and max(areas) > 1 and not has_shared_weight:
                yield node, result

    def _get_sole_consumer(self, name: str, op_type: str) -> NodeProto | None:
        consumers = self.consumers[name]
        return consumers[0] if [node.op_type for node in consumers] == [op_type] else None

    def _share_parameters(self, quantizable: list[tuple[NodeProto, str]]) -> None:
        """Give Concat and Resize equal parameters on both sides, so that they need no requantization."""
        statistics = self.statistics
        for node, result in quantizable:
            if node.op_type == "Concat":
                for name in node.input:
                    statistics[name] = statistics[name]._replace(quantization=statistics[result].quantization)
        for node, result in quantizable:
            if node.op_type == "Resize":
                statistics[result] = statistics[result]._replace(quantization=statistics[node.input[0]].quantization)

    def _quantize_output(self, node: NodeProto) -> Iterator[NodeProto]:
        name = node.output[0]
        scale, zero_point = self.statistics[name].quantization
        source = node.output[0] = f"{name}/exact"
        if node.op_type == "MaxPool":  # stops the runtime from quantizing first: pooling is ten times slower in int8
            yield helper.make_node("Max", [source, source], [source := f"{name}/pooled"])
        scale_name = self._add_initializer(f"{name}/step", np.float32(scale))
        zero_point_name = self._add_initializer(f"{name}/zero", np.uint8(zero_point))
        yield helper.make_node(ROUND, [source, scale_name, zero_point_name], [name], domain=DOMAIN)

    def _quantize_convolution(self, node: NodeProto) -> list[NodeProto]:
        """Quantize the weight, fold the batch normalization in, and return the nodes that feed the weight and bias."""
        name, input_statistics = node.input[1], self.statistics[node.input[0]]
        weight, input_scale = self._get_array(name), input_statistics.quantization.scale
        gain, bias = np.ones(len(weight)), self._get_array(node.input[2]) if node.input[2:] else np.zeros(len(weight))
        if norm := self._get_sole_consumer(node.output[0], "BatchNormalization"):
            gamma, beta, mean, variance = map(self._get_array, norm.input[1:])
            gain = gamma / np.sqrt(variance + helper.get_node_attr_value(norm, "epsilon"))
            bias, node.output[0] = (bias - mean) * gain + beta, norm.output[0]

        values, scale = quantize_per_channel(weight, PRODUCT_LIMIT)
        # Bias correction: on average, quantization shifts each output by its weights' errors times the mean input.
        means = input_statistics.channel_means.reshape(-1, 1, weight.shape[1])
        errors = (weight - values * scale).sum((2, 3)).reshape(len(means), -1, weight.shape[1])
        bias = bias + gain * (errors * means).sum(2).ravel()

        signs = np.where(gain < 0, -1, 1).reshape(scale.shape)  # the kernels require positive scales
        self.initializers[name].CopyFrom(numpy_helper.from_array((values * signs).astype(np.int8), name))
        self._add_initializer(SCALE_NAME.format(name), (scale * signs).astype(np.float32))
        # The lower bound keeps the int32 bias of a dead channel, whose scale is tiny, from overflowing.
        folded_scale = np.maximum(np.abs(gain) * scale.ravel(), (np.abs(bias) + 1e-9) / input_scale / 2**30)
        bias_scale = folded_scale.astype(np.float32) * np.float32(input_scale)
        weight_inputs = [name, self._add_initializer(f"{name}/folded", folded_scale.astype(np.float32))]
        bias_inputs = [
            self._add_initializer(f"{name}/bias", np.rint(bias / bias_scale).astype(np.int32)),
            self._add_initializer(f"{name}/unit", bias_scale),
        ]
        node.input[1:] = [f"{name}/float", f"{name}/shift"]
        return [
            helper.make_node("DequantizeLinear", inputs, [output], axis=0)
            for inputs, output in zip((weight_inputs, bias_inputs), node.input[1:], strict=True)
        ]

    def _get_array(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.initializers[name])

    def _add_initializer(self, name: str, value: np.ndarray | np.generic) -> str:
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _get_operands(node: NodeProto) -> list[str]:
    return list(node.input[:1] if node.op_type in UNARY_OPERATORS else node.input)
