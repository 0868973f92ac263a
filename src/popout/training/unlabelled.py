"""Selection of the unlabelled images that a run may train on."""

from collections.abc import Sequence
from hashlib import blake2b
from os import fsencode
from pathlib import Path

import numpy as np

from popout.concurrency import map_bounded
from popout.datasets import compute_signature, find_near_duplicates, find_pairs, is_dataset
from popout.errors import UsageError
from popout.images import list_images, read_image
from popout.system import get_cpu_count

SIGNATURE_INPUT_SIZE = 96


def list_input_images(directory: Path) -> list[Path]:
    """Return the images under `directory`; of a dataset, only its input images."""
    paths = [pair.image for pair in find_pairs(directory)] if is_dataset(directory) else list_images(directory)
    if not paths:
        raise UsageError(f"{directory} has no images.")
    return paths


def select_unlabelled_images(directory: Path, reference_paths: Sequence[Path]) -> list[Path]:
    """Return the images of `directory` that are no near-duplicate of a reference, in an order fixed by their names."""
    paths = list_input_images(directory)
    matches = find_near_duplicates(_compute_signatures(paths), _compute_signatures(reference_paths))
    selected = [path for path, match in zip(paths, matches, strict=True) if match < 0]
    if not selected:
        raise UsageError(f"Every image in {directory} is a near-duplicate of a validation or test image.")
    return sorted(selected, key=lambda path: blake2b(fsencode(path.name)).digest())


def _compute_signatures(paths: Sequence[Path]) -> np.ndarray:
    def read_signature(path: Path) -> np.ndarray:
        return compute_signature(read_image(path, min_size=SIGNATURE_INPUT_SIZE).rgb)

    return np.stack(list(map_bounded(read_signature, paths, get_cpu_count())))
