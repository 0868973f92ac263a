"""Exporting a model at another size or precision, and recording scores on its card."""

import math
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from popout.datasets import find_pairs, is_dataset
from popout.errors import UsageError
from popout.export.model_file import requantize_model, save_model, write_model
from popout.filesystem import check_not_input
from popout.images import list_images
from popout.inference.registry import read_card, resolve_model_path
from popout.metrics import AVERAGED, Scores, interval
from popout.model_card import Card, Estimate
from popout.networks.weights import load_network
from popout.runtime.graph_rewriting import read_model

REMBG_SIZE = 320
MAX_CALIBRATION_IMAGES = 48


def export_model(
    model: str | Path | None,
    output_path: Path,
    *,
    size: int | None = None,
    compact: bool = False,
    calibration_directory: Path | None = None,
    name: str | None = None,
    terms: Mapping[str, str] = {},
) -> Card:
    """Write `model` to a new file and return its card, without the scores, which describe the source file.

    Args:
        model: A built-in name, a model file or a run directory.
        output_path: The ONNX file to write.
        size: Another input side.
        compact: Whether to quantize the weights to int8.
        calibration_directory: Images, or a dataset, on which to calibrate int8 convolutions. It implies `compact`.
        name: Another name for the card.
        terms: Terms of use to add to the card, by part.

    Raises:
        UsageError: `output_path` is the source, or a part of the network is not registered.
    """
    source_path = resolve_model_path(model)
    check_not_input(output_path, [source_path])
    source_card = read_card(source_path)
    images = sample_calibration_images(calibration_directory) if calibration_directory else []
    card = replace(
        source_card,
        name=name or source_card.name,
        size=size or source_card.size,
        terms={**source_card.terms, **terms},
        calibration=f"{len(images)} images" if images else "",
        scores={},
    )
    compact = compact or bool(images)
    if not card.architecture.is_custom:
        return save_model(load_network(source_path), card, output_path, compact=compact, calibration_images=images)
    if card.size != source_card.size or source_card.weights != "float32":
        raise UsageError(
            f"{source_path} was saved from a custom torch module, so it can be exported only from float32 and at its "
            f"own size, {source_card.size}. Otherwise, pass the module to popout.export.save_model in Python."
        )
    return requantize_model(read_model(source_path), card, output_path, compact=compact, calibration_images=images)


def sample_calibration_images(directory: Path) -> list[Path]:
    """Return up to `MAX_CALIBRATION_IMAGES` evenly spaced images of a directory or a dataset."""
    images = [pair.image for pair in find_pairs(directory)] if is_dataset(directory) else list_images(directory)
    if not images:
        raise UsageError(f"{directory} contains no images to calibrate on.")
    return images[:: math.ceil(len(images) / MAX_CALIBRATION_IMAGES)]


def record_scores(path: Path, dataset_name: str, scores: Scores) -> None:
    """Add `scores`, with their bootstrap intervals, to the card of the model file `path`."""
    estimates = {
        metric: Estimate(*(round(value, 5) for value in (getattr(scores, metric), *interval(scores.column(metric)))))
        for metric in AVERAGED
    }
    card = read_card(path)
    write_model(read_model(path), replace(card, scores={**card.scores, dataset_name: estimates}), path)
