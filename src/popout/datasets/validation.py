"""The problems of a dataset, found by decoding every file as training and scoring do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from popout.concurrency import map_bounded
from popout.datasets.annotations import Annotation
from popout.datasets.catalog import Catalog, MaskSource
from popout.datasets.duplicates import find_duplicates
from popout.datasets.loading import load_mask
from popout.datasets.pairs import SPLITS, read_catalog
from popout.datasets.plausibility import MaskStatistics, compute_mask_statistics, describe_implausible_masks
from popout.errors import PopoutError
from popout.images import ImageError, read_depth, read_image
from popout.images.shapes import require_matching_shape
from popout.system import get_cpu_count

PROBLEM_KINDS = ("unpaired", "ambiguous", "unreadable", "mis-sized", "empty", "inverted", "duplicate", "implausible")
MAX_BORDER_FRACTION = 0.9  # a single mask is reported as inverted only above this


@dataclass(frozen=True)
class Problem:
    """One problem: its `kind` from `PROBLEM_KINDS`, the `files` involved, and a `message` that names them."""

    kind: str
    files: tuple[Path, ...]
    message: str


@dataclass(frozen=True)
class Findings:
    """The result of `check`: the number of `pairs`, the `problems`, and the number of pairs in each of the `splits`."""

    pairs: int
    problems: list[Problem]
    splits: dict[str, int]


def check(
    dataset: str | PathLike[str],
    masks: str | PathLike[str] | None = None,
    *,
    progress: Callable[[int, int], None] | None = None,
) -> Findings:
    """Decode every file of a dataset and return its problems, in the order of `PROBLEM_KINDS`.

    Args:
        dataset: The dataset directory, or the image directory if `masks` is given.
        masks: The mask directory or annotation file.
        progress: Called with (completed count, total count).

    Raises:
        UsageError: `dataset` has no known layout.
        PopoutError: An annotation file is malformed.
    """
    catalog = read_catalog(dataset, masks)
    names = sorted(catalog.images.keys() | catalog.masks.keys() | catalog.depth_maps.keys())
    problems = [_create_problem("unpaired", [file], "is not annotated") for file in catalog.unlisted_images]
    statistics = []
    results = map_bounded(partial(_check_name, catalog), names, get_cpu_count())
    for count, (new_problems, new_statistics) in enumerate(results, 1):
        problems += new_problems
        statistics += new_statistics
        if progress:
            progress(count, len(names))
    if message := describe_implausible_masks(statistics):
        problems.append(Problem("implausible", (), message))
    unreadable = {problem.files[0] for problem in problems if problem.kind == "unreadable"}
    for group in find_duplicates(file for files in catalog.images.values() for file in files if file not in unreadable):
        problems.append(_create_problem("duplicate", group, "are identical"))
    problems.sort(key=lambda problem: PROBLEM_KINDS.index(problem.kind))
    paired_names = catalog.images.keys() & catalog.masks.keys()
    splits = [split for name in paired_names if (split := catalog.splits.get(name))]
    return Findings(len(paired_names), problems, {name: splits.count(name) for name in SPLITS if name in splits})


def _check_name(catalog: Catalog, name: str) -> tuple[list[Problem], list[MaskStatistics]]:
    """Return the problems of the files that share `name`, and the statistics of its masks."""
    images, masks = catalog.images.get(name, []), catalog.masks.get(name, [])
    depth_maps = catalog.depth_maps.get(name, [])
    problems = []
    for sources, counterparts, role in (
        (images, masks, "mask"),
        ([*masks, *depth_maps], images, "image"),
        (images if catalog.depth_maps else [], depth_maps, "depth map"),
    ):
        problems += [_create_problem("unpaired", [source], f"has no {role}") for source in sources if not counterparts]
    for group in (images, masks, depth_maps):
        if len(group) > 1:
            problems.append(_create_problem("ambiguous", group, "share a name"))

    arrays: dict[MaskSource, np.ndarray] = {}
    for source in (*images, *masks, *depth_maps):
        try:
            if isinstance(source, Annotation) or source in masks:
                arrays[source] = load_mask(source).values
            else:
                arrays[source] = read_image(source).rgb if source in images else read_depth(source)
        except PopoutError as error:
            problems.append(Problem("unreadable", (_get_path(source),), str(error)))
    for image in [image for image in images if image in arrays][:1]:
        for source in [source for source in (*masks, *depth_maps) if source in arrays]:
            if message := _describe_size_mismatch(source, arrays[source].shape, image, arrays[image].shape):
                problems.append(Problem("mis-sized", (image, _get_path(source)), message))

    statistics = {source: compute_mask_statistics(arrays[source]) for source in masks if source in arrays}
    for source, entry in statistics.items():
        if not entry.area:
            description = f"marks no object: its maximum is {arrays[source].max()} of 255"
            problems.append(_create_problem("empty", [source], description))
        elif entry.is_inverted and entry.border > MAX_BORDER_FRACTION:
            description = f"looks inverted: white covers {entry.border:.0%} of its border"
            problems.append(_create_problem("inverted", [source], description))
    return problems, list(statistics.values())


def _describe_size_mismatch(
    source: MaskSource, shape: tuple[int, ...], image: Path, image_shape: tuple[int, ...]
) -> str | None:
    try:
        require_matching_shape(shape, image_shape, source, image)
    except ImageError as error:
        return str(error)
    if shape == image_shape[:2]:
        return None
    return f"{source} is {shape[1]} x {shape[0]}, but {image} is {image_shape[1]} x {image_shape[0]}: it is resized."


def _create_problem(kind: str, sources: Sequence[MaskSource], description: str) -> Problem:
    return Problem(kind, tuple(map(_get_path, sources)), f"{' and '.join(map(str, sources))} {description}.")


def _get_path(source: MaskSource) -> Path:
    return source.path if isinstance(source, Annotation) else source
