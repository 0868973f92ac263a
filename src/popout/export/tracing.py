"""Tracing a network to an ONNX graph whose initializers are its `state_dict`, with equal names, shapes and values."""

import copy
import logging
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxscript.optimizer
import torch
from onnx import helper, numpy_helper
from onnx_ir.passes.common import AddInitializersToInputsPass, RemoveInitializersFromInputsPass
from torch import Tensor, nn

from popout.errors import PopoutError
from popout.model_card import Card
from popout.networks import Network
from popout.networks.network import collect_logits
from popout.runtime.onnx_functions import ATTENTION, ATTENTION_FUNCTION, OPSET
from popout.runtime.tensor_names import FEATURE_NAME, INPUT_NAME, INPUT_SIZE_NAME, OUTPUT_NAME

EXPORTER_LOGGERS = ("torch", "torch.onnx", "onnx_ir", "onnxscript")


class ExportWrapper(nn.Module):
    """A frozen CPU copy of `network` that returns probabilities, followed by the backbone's levels for a `Network`."""

    def __init__(self, network: nn.Module, card: Card) -> None:
        super().__init__()
        self.network, self.card = copy.deepcopy(network).cpu().float(), card
        if isinstance(self.network, Network):
            self.network.set_input_size(card.size)
        for module in self.network.modules():
            if type(module).__name__ == "MaskUnitAttention":  # Hiera's, whose 5-D inputs the exporter cannot fuse
                module.fused_attn = False  # type: ignore[assignment]
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if isinstance(self.network, Network):
            levels = self.network.backbone(images)[-len(self.network.contexts) :]
            logits = self.network.decode(self.network.apply_contexts(levels), images)[0]
        else:
            levels, logits = [], collect_logits(self.network(images), images)[0]
        return (logits * self.card.sharpness).sigmoid(), *levels


def create_example(card: Card, batch_size: int, size: int | None = None) -> Tensor:
    """Return a seeded batch of smooth blobs, whose activations are closer to those of photographs than noise's."""
    generator = torch.Generator().manual_seed(batch_size)
    blobs = torch.randn(batch_size, card.architecture.in_channels, 5, 5, generator=generator)
    return nn.functional.interpolate(blobs, size or card.size, mode="bicubic")


def trace_network(wrapper: ExportWrapper, size_multiple: int = 0) -> tuple[onnx.ModelProto, int]:
    """Return the graph, with a dynamic batch size, and the number of backbone levels that are named in it.

    Batch normalizations and weight transposes stay in the graph: the runtime folds them as it loads.

    Args:
        wrapper: The network to trace.
        size_multiple: If nonzero, every shape is computed from one initializer, `INPUT_SIZE_NAME`, which a loader
            may set to another multiple of this value.

    Raises:
        PopoutError: `torch.onnx.export` fails.
    """
    dimensions: dict[int, Any] = {0: torch.export.Dim("batch")}
    if size_multiple:
        dimensions[2] = dimensions[3] = size_multiple * torch.export.Dim("cells", min=2)
    example = create_example(wrapper.card, 2)
    level_count = len(wrapper(example[:1])) - 1
    with _silence_exporter():
        try:
            program = torch.onnx.export(
                wrapper,
                (example,),
                input_names=[INPUT_NAME],
                output_names=[OUTPUT_NAME, *map(FEATURE_NAME.format, range(level_count))],
                dynamic_shapes=(dimensions,),
                opset_version=OPSET,
                optimize=False,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise PopoutError(f"The network could not be traced to ONNX: {cause}") from error
        assert program is not None
        model = program.model
        for value in list(model.graph.initializers.values()):
            value.name = str(value.name).removeprefix("network.")
        AddInitializersToInputsPass()(model)  # as inputs, the weights cannot be folded, merged or renamed
        onnxscript.optimizer.optimize(model)
        RemoveInitializersFromInputsPass()(model)

    proto = ir.to_proto(model)
    graph = proto.graph
    del graph.output[1:]  # the levels keep their names, by which a loader can make them outputs again
    _declare_static_size(graph, wrapper.card.size, is_resizable=bool(size_multiple))
    _replace_spatial_means(graph)
    if any(node.op_type == ATTENTION for node in graph.node):
        proto.functions.append(onnx.parser.parse_function(ATTENTION_FUNCTION))
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
        del part.metadata_props[:]  # the exporter's metadata holds stack traces with local paths
    traced_names = {tensor.name for tensor in graph.initializer}
    for name, tensor in wrapper.network.state_dict().items():
        if name not in traced_names and tensor.is_floating_point():
            graph.initializer.append(numpy_helper.from_array(tensor.numpy(), name))
    return proto, level_count


@contextmanager
def _silence_exporter() -> Iterator[None]:
    levels = {name: logging.getLogger(name).level for name in EXPORTER_LOGGERS}
    try:
        for name in levels:
            logging.getLogger(name).setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)


def _declare_static_size(graph: onnx.GraphProto, size: int, is_resizable: bool) -> None:
    """Read the input's side from an initializer, so that any runtime folds the shape arithmetic as it loads."""
    for value in (*graph.input, *graph.output):
        batch, _, height, width = value.type.tensor_type.shape.dim
        if batch.dim_param:
            batch.dim_param = "batch"
        height.dim_value = width.dim_value = size
    if not is_resizable:
        return
    graph.initializer.append(numpy_helper.from_array(np.array([size], np.int64), INPUT_SIZE_NAME))
    for node in graph.node:
        if node.op_type == "Shape" and node.input[0] == INPUT_NAME:
            axes = {attribute.name: attribute.i for attribute in node.attribute}
            if (axes.get("start"), axes.get("end")) in ((2, 3), (3, 4)):
                node.CopyFrom(helper.make_node("Identity", [INPUT_SIZE_NAME], node.output))


def _replace_spatial_means(graph: onnx.GraphProto) -> None:
    """Replace each mean over height and width by a pooling, which the runtime computes in its blocked layout."""
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "ReduceMean" and node.input[-1] in initializers:
            axes = sorted(numpy_helper.to_array(initializers[node.input[-1]]))
            if axes == [2, 3] and helper.get_node_attr_value(node, "keepdims"):
                node.CopyFrom(helper.make_node("GlobalAveragePool", node.input[:1], node.output))


def reference_unused_initializers(graph: onnx.GraphProto) -> None:
    """Add dead nodes that read the initializers that only training needs; otherwise a runtime warns about each."""
    used_names, groups = {name for node in graph.node for name in node.input}, defaultdict(list)
    for tensor in graph.initializer:
        if tensor.name not in used_names:
            groups[tensor.data_type, len(tensor.dims), *tensor.dims[1:]].append(tensor.name)
    for (_, rank, *_), names in groups.items():
        outputs = [f"{names[0]}/kept"]
        node = helper.make_node("Concat", names, outputs, axis=0) if rank else helper.make_node("Sum", names, outputs)
        graph.node.insert(0, node)
