"""Detection of the directories and annotation files that make up a dataset."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from popout.datasets.annotations import detect_format
from popout.datasets.index import MASK_SUFFIX, format_inline_list, index_images, is_jpeg
from popout.errors import UsageError
from popout.filesystem import IGNORED_DIRECTORY_NAMES, walk_files
from popout.images.listing import EXTENSIONS

IMAGE_DIRECTORY = re.compile(r"(.+[-_ ])?(images?|imgs?)|im|photos|rgb|JPEGImages|img_dir", re.IGNORECASE)
MASK_DIRECTORY = re.compile(r"(.+[-_ ])?(masks?|gt)|ground[-_ ]?truth|pixelwiseGT-new-PNG", re.IGNORECASE)
DEPTH_DIRECTORY = re.compile(r"(.+[-_ ])?depths?", re.IGNORECASE)
LABEL_DIRECTORY_NAMES = ("segmentationclass", "annotations", "ann_dir", "labels", "alpha", "mattes")  # by priority
PASCAL_S_DIRECTORIES = ("datasets/imgs/pascal", "datasets/masks/pascal")  # its archive holds other datasets too
SPLIT_NAME = re.compile(
    r"(?:instances_)?(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))\d*",
    re.IGNORECASE,
)


class Layout(NamedTuple):
    """The location of a dataset's files, or of one split's.

    `masks` is a directory of mask images, which may be `images` itself. If it is None, the ground truth is in
    `annotation_files`, which each cover many images, or in `sidecar_directory`, which has one file per image.
    """

    images: Path
    masks: Path | None = None
    annotation_files: Sequence[Path] = ()
    sidecar_directory: Path | None = None
    depth: Path | None = None
    split_lists: Path | None = None  # PASCAL VOC's directory with train.txt and val.txt


def find_layouts(dataset: Path, masks: Path | None = None) -> dict[str, Layout]:
    """Return the layouts of `dataset` by the prefix of their names: "" alone, or "train/", "val/" and so on.

    With `masks`, a directory or an annotation file, `dataset` is the image directory.

    Raises:
        UsageError: A path does not exist, or `dataset` has no known layout.
    """
    require_directory(dataset)
    if masks is not None:
        return {"": _create_explicit_layout(dataset, masks)}
    if layouts := detect_layouts(dataset):
        return layouts
    names = [directory.name for directory in _list_subdirectories(dataset)]
    raise UsageError(
        f"{dataset} is not a dataset: expected one image directory and one mask directory, such as images/ and masks/, "
        f"or a COCO, CVAT, LabelMe, Label Studio or Roboflow export. Its subdirectories are: "
        f"{format_inline_list(names) or 'none'}. Pass one dataset, or the image directory and then the masks."
    )


def detect_layouts(dataset: Path) -> dict[str, Layout]:
    """Return `find_layouts(dataset)`, or an empty dict. An extra directory level from unpacking is skipped."""
    subdirectories = _list_subdirectories(dataset)
    for root in [dataset, *subdirectories] if len(subdirectories) == 1 else [dataset]:
        if layout := detect_layout(root):
            return {"": layout}
        splits = {f"{path.name}/": detect_layout(path) for path in _list_subdirectories(root) if parse_split(path.name)}
        if layouts := {prefix: layout for prefix, layout in splits.items() if layout}:
            return layouts
    return {}


def is_dataset(directory: Path) -> bool:
    """Return whether `directory` holds images with their ground truth, rather than masks or images alone."""
    return bool(detect_layouts(directory))


def detect_layout(root: Path) -> Layout | None:
    """Return the layout of the files directly in `root`, or None."""
    if all((root / directory).is_dir() for directory in PASCAL_S_DIRECTORIES):
        return Layout(root / PASCAL_S_DIRECTORIES[0], root / PASCAL_S_DIRECTORIES[1])
    subdirectories = _list_subdirectories(root)
    image_directories = [path for path in subdirectories if IMAGE_DIRECTORY.fullmatch(path.name)]
    mask_directories = [path for path in subdirectories if MASK_DIRECTORY.fullmatch(path.name)]
    label_directories = [path for name in LABEL_DIRECTORY_NAMES for path in subdirectories if path.name.lower() == name]
    if len(image_directories) > 1 or len(mask_directories) > 1:
        return None
    images = _skip_repeated_directory(image_directories[0]) if image_directories else root
    depth = _find_depth_directory(root)
    if image_directories:
        for masks in mask_directories or [path for path in label_directories if _contains_files(path)]:
            split_lists = root / "ImageSets" / "Segmentation"
            masks = _skip_repeated_directory(masks)
            return Layout(images, masks, depth=depth, split_lists=split_lists if split_lists.is_dir() else None)
    for directory in dict.fromkeys([root, *label_directories, images]):
        if layout := detect_annotations(images, directory):
            return layout._replace(depth=depth)
    return Layout(images, images, depth=depth) if _has_adjacent_masks(images) else None


def detect_annotations(images: Path, directory: Path) -> Layout | None:
    """Return the layout for the annotation files in `directory`, or None if it has none."""
    files = [directory / name for name in _list_file_names(directory, (".json", ".xml"))]
    if directory.name.lower() == "labels" and _contains_files(directory, (".txt",)):
        return Layout(images, sidecar_directory=directory)
    annotation_files = []
    for path in [path for path in files if path.name.startswith("instances")] or files:  # COCO also has captions
        format_name = detect_format(path)
        if format_name == "labelme":
            return Layout(images, sidecar_directory=directory)
        if format_name:
            annotation_files.append(path)
    return Layout(images, annotation_files=annotation_files) if annotation_files else None


def parse_split(name: str) -> str | None:
    """Return "train", "val" or "test" for a directory or file name such as `valid` or `instances_train2017`."""
    match = SPLIT_NAME.fullmatch(name)
    return match.lastgroup if match else None


def require_directory(path: Path) -> Path:
    """Return `path`, or raise a `UsageError` if it is not a directory."""
    if not path.is_dir():
        raise UsageError(f"{path} is not a directory." if path.exists() else f"The directory {path} does not exist.")
    return path


def _create_explicit_layout(images: Path, masks: Path) -> Layout:
    depth = _find_depth_directory(images.parent) if images.parent == masks.parent else None
    if masks.is_file():
        return Layout(images, annotation_files=[masks], depth=depth)
    layout = detect_annotations(images, require_directory(masks))
    if layout and (masks.samefile(images) or not _contains_files(masks)):
        return layout._replace(depth=depth)
    if masks.samefile(images) and not _has_adjacent_masks(images):
        raise UsageError(f"The images and the masks must be in different directories, but both are {images}.")
    return Layout(images, images if masks.samefile(images) else masks, depth=depth)


def _has_adjacent_masks(directory: Path) -> bool:
    """Return whether most images in `directory` have a mask beside them: `x_mask.png`, `x.jpg.png` or `x.png`."""
    names = _list_file_names(directory, EXTENSIONS)
    stems = Counter(name.rpartition(".")[0] for name in names)
    image_names = {*stems, *names}
    suffixed_count = sum(MASK_SUFFIX.sub("", stem) in image_names for stem in stems if MASK_SUFFIX.search(stem))
    mask_count = suffixed_count + len(stems.keys() & names) + sum(count == 2 for count in stems.values())
    return mask_count > len(names) / 4


def index_adjacent_files(directory: Path) -> tuple[dict[str, list[Path]], dict[str, list[Path]]]:
    """Return the images and the masks of a directory that holds both, each by name."""
    images: dict[str, list[Path]] = {}
    masks: dict[str, list[Path]] = {}
    for name, files in index_images(directory).items():
        for file in files:
            is_mask = (
                MASK_SUFFIX.search(name) or is_jpeg(Path(name)) or (not is_jpeg(file) and any(map(is_jpeg, files)))
            )
            (masks if is_mask else images).setdefault(name, []).append(file)
    return images, masks


def _find_depth_directory(root: Path) -> Path | None:
    directories = [path for path in _list_subdirectories(root) if DEPTH_DIRECTORY.fullmatch(path.name)]
    return _skip_repeated_directory(min(directories, key=lambda path: len(path.name))) if directories else None


def _skip_repeated_directory(directory: Path) -> Path:
    """Descend from `images` to `images/images`, which unpacking creates, and to PASCAL-S within its archive."""
    if directory.parent.name == "datasets" and (directory / "pascal").is_dir():
        return directory / "pascal"
    return directory / directory.name if (directory / directory.name).is_dir() else directory


def _contains_files(directory: Path, extensions: Collection[str] = EXTENSIONS) -> bool:
    return next(walk_files(directory, extensions), None) is not None


def _list_subdirectories(directory: Path) -> list[Path]:
    return sorted(directory / entry.name for entry in _list_visible_entries(directory) if entry.is_dir())


def _list_file_names(directory: Path, extensions: Collection[str]) -> list[str]:
    suffixes = tuple(extensions)
    entries = _list_visible_entries(directory)
    return sorted(entry.name for entry in entries if entry.name.lower().endswith(suffixes) and entry.is_file())


def _list_visible_entries(directory: Path) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        return [entry for entry in entries if entry.name[0] != "." and entry.name not in IGNORED_DIRECTORY_NAMES]
