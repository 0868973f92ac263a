"""A content-addressed cache of a model's maps. The key covers every input of a map, so no entry can be stale."""

import hashlib
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from popout.datasets import Pair
from popout.evaluation.scoring import score_model
from popout.images import read_image
from popout.inference import Model, load
from popout.inference.benchmark import create_sample_jpeg
from popout.metrics.parallel import Progress
from popout.reports.results import ReportDataset

KEY_LENGTH = 24  # hex digits
PNG_TRAILER = b"IEND\xaeB`\x82"  # absent from a file that a crash truncated


def predict_with_cache(
    model_path: Path, device: str, dataset: ReportDataset, cache_directory: Path, progress: Progress | None
) -> dict[str, Path]:
    """Return the path of each image's map by name, after predicting those that are not in `cache_directory`."""
    model = load(model_path, device=device, threads=1)
    directory = cache_directory / _compute_model_key(model)
    keys = {name: _compute_input_key(dataset.pairs[name], model) for name in dataset.masks}
    map_paths = {name: directory / f"{key}.png" for name, key in keys.items()}
    uncached_names = (name for name, path in map_paths.items() if not _is_complete_png(path))
    if pairs := {keys[name]: replace(dataset.pairs[name], name=keys[name]) for name in uncached_names}:
        score_model(
            model, list(pairs.values()), save_maps=directory, metrics=["mae"], check_masks=False, progress=progress
        )
    return map_paths


def _is_complete_png(path: Path) -> bool:
    return path.is_file() and path.read_bytes().endswith(PNG_TRAILER)


def _compute_model_key(model: Model) -> str:
    """Hash the model file and its map of a fixed image, which reflects the code and the libraries around the model."""
    rgb = read_image(create_sample_jpeg()).rgb
    result = model.predict(rgb, depth=rgb[..., 0] if model.requires_depth else None)
    environment = f"{_hash_file(model.path)} {model.device} {version('popout')}"
    return hashlib.sha256(environment.encode() + np.uint8(result.map * 255).tobytes()).hexdigest()[:KEY_LENGTH]


def _compute_input_key(pair: Pair, model: Model) -> str:
    depth_key = _hash_file(pair.depth) if model.requires_depth and pair.depth else ""
    return _hash_file(pair.image) + depth_key


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:KEY_LENGTH]
