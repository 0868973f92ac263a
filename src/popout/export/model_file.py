"""Saving a network as a model file. docs/model-files.md describes the format."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import onnx
import torch
from msgspec.structs import replace
from onnx import helper
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from popout.errors import PopoutError, UsageError
from popout.export.calibration import collect_activation_statistics
from popout.export.fused_attention import fuse_attention
from popout.export.tracing import ExportWrapper, create_example, reference_unused_initializers, trace_network
from popout.export.weight_quantization import quantize_model
from popout.filesystem import write_atomically
from popout.images import preprocess_batch, read_image
from popout.model_card import METADATA_KEY, Card
from popout.networks import Network
from popout.networks.backbones.vit import ViTBackbone
from popout.networks.weights import copy_weights, load_network, load_weights
from popout.runtime.session import open_session
from popout.runtime.tensor_names import INPUT_NAME, OUTPUT_NAME

FP32_TOLERANCE = 2e-3  # the largest difference from torch's probabilities,
OUTLIER_FRACTION = 1e-3  # except in this fraction of the pixels: float32 rounding shows where huge logits cross zero
INT8_MEAN_TOLERANCE = 0.03  # the largest mean difference of a quantized graph
PARITY_INPUT_SCALE = 0.5  # at full contrast, a model fine-tuned on gray images has logits in the thousands
PARITY_BATCH_SIZE = 3  # differs from the traced batch size

__all__ = ["load_network", "load_weights", "requantize_model", "save_model", "write_model"]


def save_model(
    network: nn.Module,
    card: Card,
    path: Path,
    *,
    compact: bool = False,
    calibration_images: Sequence[Path] = (),
    resizable: bool = True,
) -> Card:
    """Write `network` as a model file, after checking the graph against torch, and return the file's card.

    Args:
        network: A `Network`, or any module that maps normalized (N, C, H, W) images to (N, 1, h, w) logits or to a list
            that starts with them. For the latter, `card.architecture` is `CUSTOM_ARCHITECTURE`. It is not modified.
        card: The name, input size and normalization. The fields that describe the graph are filled in.
        path: The file to write.
        compact: Whether to quantize the weights to int8.
        calibration_images: With `compact`, images on which to calibrate int8 convolutions.
        resizable: Whether the file can also run at other input sizes, where the network allows. It slows tracing.

    Raises:
        PopoutError: The network cannot be traced, or the graph's output differs from torch's.
    """
    wrapper = ExportWrapper(network, card)
    if compact and isinstance(backbone := getattr(wrapper.network, "backbone", None), ViTBackbone):
        fuse_attention(backbone.trunk.blocks)
    size_multiple = _get_size_multiple(wrapper) if resizable else 0
    try:
        model, level_count = _trace_and_check(wrapper, size_multiple)
    except PopoutError:
        if not size_multiple:
            raise
        size_multiple = 0  # a part depends on the concrete input size
        model, level_count = _trace_and_check(wrapper, size_multiple)
    if compact:
        _quantize_and_check(model, wrapper, calibration_images, path)
    reference_unused_initializers(model.graph)
    card = replace(
        card,
        weights="int8" if compact else "float32",
        parameters=sum(parameter.numel() for parameter in wrapper.parameters()),
        macs=_count_macs(wrapper),
        size_multiple=size_multiple,
        feature_levels=level_count,
    )
    write_model(model, card, path)
    return card


def requantize_model(
    model: onnx.ModelProto, card: Card, path: Path, *, compact: bool, calibration_images: Sequence[Path]
) -> Card:
    """Write a float32 graph as `save_model` would, without its torch module. It is checked against the original."""
    if compact:
        inputs = _read_calibration_inputs(calibration_images, card)
        examples = np.concatenate(inputs[:PARITY_BATCH_SIZE]) if inputs else create_example(card, PARITY_BATCH_SIZE)
        expected = _run_graph(model, card, np.asarray(examples))
        quantize_model(model, collect_activation_statistics(model, inputs) if inputs else {})
        reference_unused_initializers(model.graph)
        _check_difference(np.abs(_run_graph(model, card, np.asarray(examples)) - expected).mean(), INT8_MEAN_TOLERANCE)
        card = replace(card, weights="int8")
    write_model(model, card, path)
    return card


def write_model(model: onnx.ModelProto, card: Card, path: Path) -> None:
    """Store `card` in the metadata of `model`, and write it atomically."""
    helper.set_model_props(model, {METADATA_KEY: msgspec.json.encode(card).decode()})
    write_atomically(path, model.SerializeToString(), durable=True)


def _get_size_multiple(wrapper: ExportWrapper) -> int:
    multiple = wrapper.network.backbone.size_multiple if isinstance(wrapper.network, Network) else 0
    return multiple if multiple and wrapper.card.size % multiple == 0 and wrapper.card.size > multiple else 0


def _trace_and_check(wrapper: ExportWrapper, size_multiple: int) -> tuple[onnx.ModelProto, int]:
    model, level_count = trace_network(wrapper, size_multiple)
    examples = [create_example(wrapper.card, PARITY_BATCH_SIZE)]
    if size_multiple:
        examples.append(create_example(wrapper.card, 1, wrapper.card.size + size_multiple))
    for images in examples:
        errors = _compute_errors(model, wrapper, PARITY_INPUT_SCALE * images)
        _check_difference(np.quantile(errors, 1 - OUTLIER_FRACTION), FP32_TOLERANCE)
    return model, level_count


def _quantize_and_check(model: onnx.ModelProto, wrapper: ExportWrapper, images: Sequence[Path], path: Path) -> None:
    inputs = _read_calibration_inputs(images, wrapper.card)
    quantize_model(model, collect_activation_statistics(model, inputs) if inputs else {})
    if inputs:
        examples = torch.from_numpy(np.concatenate(inputs[:PARITY_BATCH_SIZE]))
    else:  # synthetic inputs cannot measure the cost of quantized weights on real images, so torch gets them too
        examples = create_example(wrapper.card, PARITY_BATCH_SIZE)
        copy_weights(wrapper.network, model, path)
    _check_difference(_compute_errors(model, wrapper, examples).mean(), INT8_MEAN_TOLERANCE)


def _read_calibration_inputs(images: Sequence[Path], card: Card) -> list[np.ndarray]:
    if images and card.architecture.depth:
        raise UsageError("A model with a depth input cannot be calibrated on images alone. Use --compact instead.")
    return [preprocess_batch([read_image(image).rgb], card.size, card.mean, card.std) for image in images]


def _compute_errors(model: onnx.ModelProto, wrapper: ExportWrapper, images: Tensor) -> np.ndarray:
    return np.abs(_run_graph(model, wrapper.card, images.numpy()) - wrapper(images)[0].numpy())


def _run_graph(model: onnx.ModelProto, card: Card, images: np.ndarray) -> np.ndarray:
    session = open_session(model.SerializeToString(), size=None if images.shape[-1] == card.size else images.shape[-1])
    try:
        return session.run([OUTPUT_NAME], {INPUT_NAME: images})[0]
    except Exception as error:  # the runtime's errors share no narrower class
        raise PopoutError(f"The exported graph failed on an input of shape {images.shape}: {error}") from error


def _check_difference(difference: float | np.floating, tolerance: float) -> None:
    if not difference <= tolerance:
        raise PopoutError(
            f"The exported graph's maps differ from the network's by {difference:.2g} (the tolerance is {tolerance}), "
            "so it was not saved."
        )


def _count_macs(wrapper: ExportWrapper) -> int:
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:  # it cannot count fused attention
        wrapper(create_example(wrapper.card, 1))
    return counter.get_total_flops() // 2
