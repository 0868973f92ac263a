"""Resolves command-line arguments to named methods and datasets, and finds each method's maps for each dataset."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from popout.datasets import find_masks, find_pairs, is_dataset
from popout.datasets.index import format_inline_list, index_images, rename_to_match
from popout.datasets.layouts import IMAGE_DIRECTORY, MASK_DIRECTORY, require_directory
from popout.errors import PopoutError, UsageError
from popout.inference.registry import (
    BUILTIN_PREFIX,
    RUN_MODEL_NAME,
    list_builtin_models,
    read_card,
    resolve_model_path,
)
from popout.reports.benchmarks import normalize_dataset_name
from popout.reports.escaping import normalize_line
from popout.reports.results import ReportDataset

GENERIC_NAME = re.compile(r"maps?|predictions?|preds?|results?|outputs?|model", re.IGNORECASE)
"""A method whose file or directory has such a name is named after the parent directory."""


@dataclass(frozen=True)
class Method:
    """`path` is a model file or a directory of saved maps."""

    name: str
    path: Path
    is_model: bool


def resolve_datasets(arguments: Sequence[str], split: str | None = None) -> list[ReportDataset]:
    """Resolve `[NAME=]DIRECTORY` arguments, each a dataset or a mask directory, optionally limited to one `split`."""
    sources = _name_sources(arguments, MASK_DIRECTORY.fullmatch)
    return [_read_dataset(name, require_directory(Path(source)), split) for name, source in sources.items()]


def resolve_methods(arguments: Sequence[str], datasets: Sequence[ReportDataset]) -> list[Method]:
    """Resolve `[NAME=]SOURCE` arguments, each a model or a directory of saved maps."""
    dataset_keys = {key for dataset in datasets for key in _get_dataset_keys(dataset)}
    sources = _name_sources(
        arguments, lambda name: GENERIC_NAME.fullmatch(name) or normalize_dataset_name(name) in dataset_keys
    )
    return [_resolve_method(name, source) for name, source in sources.items()]


def resolve_image_names(arguments: Sequence[str], datasets: Sequence[ReportDataset]) -> list[str]:
    """Return the image names that `arguments` give, with or without extensions. An unknown name is a `UsageError`."""
    known_names = {name for dataset in datasets for name in dataset.masks}
    names = {argument: argument if argument in known_names else argument.rpartition(".")[0] for argument in arguments}
    if unknown_names := [argument for argument, name in names.items() if name not in known_names]:
        raise UsageError(
            f"No dataset has an image named {format_inline_list(unknown_names)}. Names look like {min(known_names)}."
        )
    return list(dict.fromkeys(names.values()))


def find_map_directories(method: Method, datasets: Sequence[ReportDataset]) -> dict[str, Path]:
    """Return, by dataset name, the method's subdirectory named after that dataset, or else its own directory."""
    subdirectories = sorted(path for path in method.path.iterdir() if path.is_dir())
    directories = {dataset.name: path for dataset in datasets if (path := _find_subdirectory(dataset, subdirectories))}
    if len(set(directories.values())) < len(directories):
        raise UsageError(
            f"Two datasets match one subdirectory of {method.path}. Name each after its subdirectory: --data NAME=PATH."
        )
    directories = directories or {dataset.name: method.path for dataset in _match_flat_directory(method.path, datasets)}
    if not directories:
        listing = format_inline_list([path.name for path in subdirectories])
        raise PopoutError(
            f"{method.path} has no maps for {format_inline_list([dataset.name for dataset in datasets])}. "
            "It must contain maps named like the masks, or a subdirectory of maps named after each dataset"
            + (f", but its subdirectories are: {listing}." if subdirectories else ".")
        )
    return directories


def _name_sources(arguments: Sequence[str], is_generic: Callable[[str], object]) -> dict[str, str]:
    """Return each source by its name. Sources whose default names collide are named by their paths."""
    parsed_arguments = list(map(_parse_argument, arguments))
    names = [explicit_name or _get_default_name(source, is_generic) for explicit_name, source in parsed_arguments]
    name_counts = Counter(names)
    names = [
        normalize_line(name if explicit_name or name_counts[name] == 1 else source).strip()
        for name, (explicit_name, source) in zip(names, parsed_arguments, strict=True)
    ]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"Named more than once: {format_inline_list(duplicates)}. Give distinct names as NAME=PATH.")
    return {name: source for name, (_, source) in zip(names, parsed_arguments, strict=True)}


def _parse_argument(argument: str) -> tuple[str, str]:
    """Return (name, source). Both may contain "=", so the source is the longest suffix that exists."""
    indices = [-1, *(index for index, character in enumerate(argument) if character == "=")]
    for index in indices:
        name, source = argument[: max(index, 0)].strip(), os.path.expanduser(argument[index + 1 :])  # noqa: PTH111
        if _is_builtin(source) or os.path.exists(source):  # noqa: PTH110
            break
    if not source:
        raise UsageError(f"{argument!r} names no file or directory.")
    return name, source


def _is_builtin(source: str) -> bool:
    return source.removeprefix(BUILTIN_PREFIX) in list_builtin_models()


def _get_default_name(source: str, is_generic: Callable[[str], object]) -> str:
    if _is_builtin(source):
        return source.removeprefix(BUILTIN_PREFIX)
    path = Path(os.path.abspath(source))  # noqa: PTH100 (a symbolic link keeps its own name)
    name = path.stem if path.is_file() else path.name
    return (path.parent.name if is_generic(name) else name) or source


def _read_dataset(name: str, directory: Path, split: str | None) -> ReportDataset:
    if is_dataset(directory):
        pairs = {pair.name: pair for pair in find_pairs(directory, split=split)}
        return ReportDataset(name, directory, {key: pair.ground_truth for key, pair in pairs.items()}, pairs)
    if IMAGE_DIRECTORY.fullmatch(directory.name) or (not split and all("/" in key for key in index_images(directory))):
        raise UsageError(
            f"{directory} is neither a dataset, with images and masks, nor a mask directory. "
            "For several datasets, give --data once for each."
        )
    return ReportDataset(name, directory, find_masks(directory, split=split), {})


def _resolve_method(name: str, source: str) -> Method:
    path = Path(source)
    if _is_builtin(source) and path.is_dir() and index_images(path):
        raise UsageError(
            f"{source} is both a built-in model and a directory here. "
            f"Use ./{source} for the directory, or {BUILTIN_PREFIX}{source} for the model."
        )
    if path.is_dir() and not _is_builtin(source) and not (path / RUN_MODEL_NAME).is_file():
        return Method(name, path, is_model=False)
    model_path = resolve_model_path(source)
    read_card(model_path)  # an invalid file fails now, before the other methods are scored
    return Method(name, model_path, is_model=True)


def _get_dataset_keys(dataset: ReportDataset) -> list[str]:
    """Return the normalized forms of the dataset's given name and of its directory's name, in that order."""
    directory_name = _get_default_name(str(dataset.directory), MASK_DIRECTORY.fullmatch)
    return [normalize_dataset_name(dataset.name), normalize_dataset_name(directory_name)]


def _find_subdirectory(dataset: ReportDataset, subdirectories: Sequence[Path]) -> Path | None:
    exact_matches = [path for path in subdirectories if path.name == dataset.name]
    for key in _get_dataset_keys(dataset):
        matches = exact_matches or [path for path in subdirectories if normalize_dataset_name(path.name) == key]
        if len(matches) > 1:
            raise UsageError(
                f"Several directories could hold the maps for {dataset.name}: {format_inline_list(matches)}."
            )
        if matches:
            return matches[0]
    return None


def _match_flat_directory(directory: Path, datasets: Sequence[ReportDataset]) -> list[ReportDataset]:
    """Return the datasets whose maps are in `directory`. Datasets share names such as 0004, so it may be ambiguous."""
    files = index_images(directory)
    if len(datasets) == 1 and any("/" not in name for name in files):
        return list(datasets)
    map_names = {dataset.name: rename_to_match(files, dataset.masks).keys() for dataset in datasets}
    candidates = [dataset for dataset in datasets if map_names[dataset.name] & dataset.masks.keys()]
    directory_key = normalize_dataset_name(directory.name)
    candidates = [dataset for dataset in candidates if directory_key in _get_dataset_keys(dataset)] or candidates
    candidates = [dataset for dataset in candidates if map_names[dataset.name] == dataset.masks.keys()] or candidates
    for first, second in combinations(candidates, 2):
        if map_names[first.name] & first.masks.keys() & second.masks.keys():
            raise UsageError(
                f"The maps in {directory} could belong to {first.name} or to {second.name}, whose images share names. "
                f"Move them to a subdirectory named after their dataset, such as {directory / first.name}."
            )
    return candidates
