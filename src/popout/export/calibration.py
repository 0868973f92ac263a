"""Choosing a uint8 quantization range for each activation of a graph, from real images."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from popout.runtime.session import open_session
from popout.runtime.tensor_names import INPUT_NAME, OUTPUT_NAME

MIN_CHANNELS = 8  # a tensor with fewer channels is an image or a saliency map, which stays in float32
SAMPLES_PER_IMAGE = 2048  # of each tensor
RANGE_FRACTIONS = np.geomspace(0.25, 1, 13)  # the candidates, as fractions of a tensor's full range


class QuantizationParameters(NamedTuple):
    """A quantized value q represents (q - zero_point) * scale."""

    scale: float
    zero_point: int


class ActivationStatistics(NamedTuple):
    shape: tuple[int, ...]  # channels, height, width
    channel_means: np.ndarray
    quantization: QuantizationParameters


def collect_activation_statistics(
    model: onnx.ModelProto, inputs: Iterable[np.ndarray]
) -> dict[str, ActivationStatistics]:
    """Return the statistics of each feature map by tensor name, over `inputs` of shape (1, 3, size, size)."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    excluded = {OUTPUT_NAME} | {node.input[0] for node in model.graph.node if node.op_type == "BatchNormalization"}
    names = [node.output[0] for node in model.graph.node if node.output[0] not in excluded]
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session, rng = open_session(probe.SerializeToString(), optimize=False), np.random.default_rng(0)
    observations: dict[str, list[tuple[np.ndarray, np.ndarray, tuple[float, float]]]] = defaultdict(list)
    shapes = {}
    for image in inputs:
        for name, x in zip(names, session.run(names, {INPUT_NAME: image}), strict=True):
            if isinstance(x, np.ndarray) and x.dtype == np.float32 and x.ndim == 4 and x.shape[1] >= MIN_CHANNELS:
                shapes[name] = x.shape[1:]
                sample = x.ravel()[rng.integers(x.size, size=SAMPLES_PER_IMAGE)]
                observations[name].append((x.mean((0, 2, 3)), sample, (x.min(), x.max())))
    statistics = {}
    for name, rows in observations.items():
        means, samples, extremes = map(np.array, zip(*rows, strict=True))
        quantization = search_quantization_range(samples, extremes)
        statistics[name] = ActivationStatistics(shapes[name], means.mean(0), quantization)
    return statistics


def search_quantization_range(samples: np.ndarray, extremes: np.ndarray) -> QuantizationParameters:
    """Return the range with the least squared error on `samples`: clipping outliers gives the rest a finer scale."""
    low, high = min(extremes.min(), 0), max(extremes.max(), 1e-6)
    zero_point = round(255 * -low / (high - low))

    def compute_error(scale: float) -> float:
        return float(np.square((samples / scale).round().clip(-zero_point, 255 - zero_point) * scale - samples).sum())

    scales = (RANGE_FRACTIONS * (high - low) / 255).astype(np.float32).tolist()
    return QuantizationParameters(min(scales, key=compute_error), zero_point)
