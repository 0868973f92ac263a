"""Writing the prompt head as the two ONNX graphs that `popout.inference.prompt_head` runs."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from popout.filesystem import write_atomically
from popout.training.prompts.head import LEVEL_CHANNELS, SCALE, Embedding, PromptHead

LEVEL_SCALES = (4, 4, 2, 1, 1)  # the side of each level, relative to the token grid
OPSET = 20
MIN_FLOAT16_SIZE = 512  # smaller tensors stay float32


def export_prompt_head(head: PromptHead, token_side: int, output_directory: Path) -> None:
    """Write `prompt_encoder.onnx` and `prompt_decoder.onnx`, for one image and any number of points."""
    head = head.eval().requires_grad_(False)
    levels = {
        f"level{index}": torch.zeros(1, channels, scale * token_side, scale * token_side)
        for index, (channels, scale) in enumerate(zip(LEVEL_CHANNELS, LEVEL_SCALES, strict=True))
    }
    inputs = head.encoder(*levels.values())._asdict()
    inputs["maps"] = torch.zeros(1, 3, SCALE * token_side, SCALE * token_side)
    inputs |= {"points": torch.zeros(1, 3, 2), "labels": torch.zeros(1, 3), "box": torch.zeros(1, 4)}
    shapes = [{1: "point_count"} if name in ("points", "labels") else None for name in inputs]
    write_graph(head.encoder, levels, list(Embedding._fields), None, output_directory / "prompt_encoder.onnx")
    write_graph(head.decoder, inputs, ["bias_and_gate"], shapes, output_directory / "prompt_decoder.onnx")


def write_graph(
    module: nn.Module, inputs: dict[str, Tensor], output_names: list[str], dynamic_shapes: list | None, path: Path
) -> None:
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=dynamic_shapes,
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
        del part.metadata_props[:]  # stack traces with local paths
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.size >= MIN_FLOAT16_SIZE:
            stored_name = f"{tensor.name}/float16"
            graph.node.insert(0, helper.make_node("Cast", [stored_name], [tensor.name], to=onnx.TensorProto.FLOAT))
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), stored_name))
    write_atomically(path, model.SerializeToString())
