"""The images, ground truth, depth maps and splits of a dataset by name, before they are required to pair up."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePosixPath
from typing import TypeAlias

from popout.datasets.annotations import Annotation, detect_format, read_annotations
from popout.datasets.index import index_images, index_masks, normalize_name, rename_to_match
from popout.datasets.layouts import Layout, index_adjacent_files, parse_split
from popout.errors import PopoutError, UsageError

MaskSource: TypeAlias = Path | Annotation

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio adds it to the name of an uploaded file


@dataclass
class Catalog:
    """A dataset's files by name. A name has several files if they collide.

    `unlisted_images` are the images that an annotation file or a split list omits. They are not part of the dataset.
    """

    images: dict[str, list[Path]] = field(default_factory=dict)
    masks: dict[str, Sequence[MaskSource]] = field(default_factory=dict)
    depth_maps: dict[str, list[Path]] = field(default_factory=dict)
    splits: dict[str, str | None] = field(default_factory=dict)
    unlisted_images: list[Path] = field(default_factory=list)


def create_catalog(layouts: Mapping[str, Layout]) -> Catalog:
    """List the files of `layouts`, as `find_layouts` returns them, and parse their annotation files.

    Raises:
        PopoutError: An annotation file is malformed, or holds only bounding boxes.
    """
    catalog = Catalog()
    for prefix, layout in layouts.items():
        images, masks = _index_layout(layout)
        listed_splits = _read_split_lists(layout.split_lists) if layout.split_lists else {}
        if layout.annotation_files or layout.split_lists:
            for name in [name for name in images if name not in masks and name not in listed_splits]:
                catalog.unlisted_images += images.pop(name)
        depth_maps = rename_to_match(index_masks(layout.depth), images) if layout.depth else {}
        catalog.images |= {prefix + name: files for name, files in images.items()}
        catalog.masks |= {prefix + name: sources for name, sources in masks.items()}
        catalog.depth_maps |= {prefix + name: files for name, files in depth_maps.items()}
        for name, sources in masks.items():
            directory_split = parse_split((prefix + name).rpartition("/")[0].partition("/")[0])
            catalog.splits[prefix + name] = directory_split or listed_splits.get(name) or _get_split(sources[0])
    splits = set(catalog.splits.values())
    if len(splits) == 1 or not splits & {"val", "test"}:  # one subset is no split, and "train" may be a class name
        catalog.splits = {}
    return catalog


def create_annotation_catalog(path: Path) -> Catalog:
    """Return the ground truth in the annotation file at `path`, without images, named as the file names them."""
    annotations = _read_annotation_files([path], images={})
    _require_segmentation(annotations, path)
    return Catalog(masks={**annotations}, splits={name: _get_split(group[0]) for name, group in annotations.items()})


def _index_layout(layout: Layout) -> tuple[dict[str, list[Path]], Mapping[str, Sequence[MaskSource]]]:
    if layout.masks == layout.images:
        images, masks = index_adjacent_files(layout.images)
        return images, rename_to_match(masks, images)
    images = index_images(layout.images, skip=layout.masks or layout.depth)
    if layout.masks:
        return images, rename_to_match(index_masks(layout.masks, skip=layout.images), images)
    if layout.sidecar_directory:
        annotations = rename_to_match(_read_sidecar_files(layout.sidecar_directory), images)
    else:
        annotations = _read_annotation_files(layout.annotation_files, images)
    _require_segmentation(annotations, layout.sidecar_directory or layout.annotation_files[0])
    return images, {
        name: [replace(annotation, image=images[name][0]) for annotation in group] if name in images else group
        for name, group in sorted(annotations.items())
    }


def _require_segmentation(annotations: Mapping[str, list[Annotation]], location: Path) -> None:
    shapes = [shape for group in annotations.values() for annotation in group for shape in annotation.shapes]
    if shapes and all(shape.is_box for shape in shapes):
        raise PopoutError(
            f"{location} holds only bounding boxes, which do not outline the objects. "
            "Export a segmentation dataset, with polygons or masks."
        )


def _read_sidecar_files(directory: Path) -> dict[str, list[Annotation]]:
    """Return the annotations of a format with one file per image: LabelMe JSON, or else YOLO text."""
    files = index_images(directory, extensions=(".json",))
    if files := {name: paths for name, paths in files.items() if detect_format(paths[0]) == "labelme"}:
        return {name: read_annotations(paths[0], "labelme") for name, paths in files.items()}
    files = index_images(directory, extensions=(".txt",))
    return {name: read_annotations(paths[0], "yolo") for name, paths in files.items() if name != "classes"}


def _read_annotation_files(paths: Sequence[Path], images: Mapping[str, list[Path]]) -> dict[str, list[Annotation]]:
    names_by_stem = defaultdict(list)
    for name in images:
        names_by_stem[name.rpartition("/")[2]].append(name)
    annotations = defaultdict(list)
    for path in paths:
        if not (format_name := detect_format(path)):
            raise UsageError(f"{path} is not a COCO, CVAT, LabelMe or Label Studio annotation file.")
        for annotation in read_annotations(path, format_name):
            annotations[_resolve_image_name(annotation, names_by_stem)].append(annotation)
    return annotations


def _resolve_image_name(annotation: Annotation, names_by_stem: Mapping[str, list[str]]) -> str:
    """Return the name of the image that `annotation` refers to, by a path that may come from another machine."""
    path = PurePosixPath(normalize_name(annotation.image_name or annotation.path.name).replace("\\", "/"))
    parts = [*path.parts[:-1], path.stem]
    original_stem = UPLOAD_PREFIX.sub("", path.stem)
    if not (candidates := names_by_stem.get(path.stem) or names_by_stem.get(original_stem)):
        is_relative = not (path.is_absolute() or ":" in parts[0] or ".." in parts)
        return "/".join(parts).removeprefix("images/") if is_relative else original_stem

    def rank_candidate(name: str) -> tuple[int, bool, int]:
        name_parts = name.split("/")
        is_same_split = parse_split(name_parts[0]) == _get_split(annotation)
        shared_parent_count = sum(takewhile(bool, map(eq, name_parts[-2::-1], parts[-2::-1])))
        return shared_parent_count, is_same_split, -len(name_parts)

    ranks = sorted(map(rank_candidate, candidates), reverse=True)
    if len(ranks) > 1 and ranks[0] == ranks[1]:
        raise PopoutError(f"{annotation} matches several images: {', '.join(candidates)}.")
    return max(candidates, key=rank_candidate)


def _get_split(source: MaskSource) -> str | None:
    """Return the split that an annotation records, or that the name of its file gives (`instances_val.json`)."""
    return parse_split(source.split or source.path.stem) if isinstance(source, Annotation) else None


def _read_split_lists(directory: Path) -> dict[str, str]:
    return {
        normalize_name(line.strip()): split
        for path in sorted(directory.glob("*.txt"))
        if (split := parse_split(path.stem))
        for line in path.read_text("utf-8-sig", errors="replace").splitlines()
    }
