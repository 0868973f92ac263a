"""Pairing of images with their ground truth by name."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike, fsencode
from pathlib import Path

from popout.datasets.annotations import Annotation
from popout.datasets.catalog import Catalog, MaskSource, create_annotation_catalog, create_catalog
from popout.datasets.index import format_inline_list, format_multiline_list, index_masks, require_unique_stems
from popout.datasets.layouts import detect_layouts, find_layouts, parse_split, require_directory
from popout.errors import PopoutError, UsageError

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, slots=True)
class Pair:
    """An image and its ground truth. Decode them with `load_pair`.

    Attributes:
        name: The image's path within the image directory, without its extension.
        image: The image file.
        mask: The file that holds the ground truth: a mask image or an annotation file.
        depth: The depth map, if the dataset has one for this image.
        split: "train", "val" or "test" if the dataset defines splits.
        annotation: This image's shapes, if `mask` is an annotation file.
    """

    name: str
    image: Path
    mask: Path
    depth: Path | None = None
    split: str | None = None
    annotation: Annotation | None = None

    @property
    def ground_truth(self) -> MaskSource:
        """The source that `load_mask` and `Accumulator.update` accept."""
        return self.annotation or self.mask


def find_pairs(
    dataset: str | PathLike[str], masks: str | PathLike[str] | None = None, *, split: str | None = None
) -> list[Pair]:
    """Return the pairs of a dataset, sorted by name. No image is decoded.

    Args:
        dataset: The dataset directory, or the image directory if `masks` is given.
        masks: The mask directory or annotation file.
        split: Return only the pairs of "train", "val" or "test".

    Raises:
        UsageError: `dataset` has no known layout, or no such `split`.
        PopoutError: A file has no counterpart, or two files share a name.
    """
    catalog = read_catalog(dataset, masks)
    images, sources = require_unique_stems(catalog.images), require_unique_stems(catalog.masks)
    _require_counterparts(catalog)
    depth_maps = require_unique_stems(catalog.depth_maps)
    pairs = []
    for name in _select_split(catalog, split):
        source = sources[name]
        mask, annotation = (source.path, source) if isinstance(source, Annotation) else (source, None)
        pairs.append(Pair(name, images[name], mask, depth_maps.get(name), catalog.splits.get(name), annotation))
    return pairs


def find_masks(
    masks: str | PathLike[str], *, split: str | None = None, skip: Path | None = None
) -> dict[str, MaskSource]:
    """Return the ground truth in a mask directory, an annotation file or a dataset, by name. Images are optional.

    Args:
        masks: The directory or file.
        split: Return only the masks of "train", "val" or "test".
        skip: A subdirectory of a mask directory to leave out.

    Raises:
        UsageError: `masks` does not exist, or has no such `split`.
        PopoutError: There is no mask, or two share a name.
    """
    path = Path(masks)
    if path.is_file():
        catalog = create_annotation_catalog(path)
    elif layouts := detect_layouts(require_directory(path)):
        catalog = create_catalog(layouts)
        if any(layout.masks == layout.images for layout in layouts.values()):
            _require_counterparts(catalog)  # a file that has no mask beside it may itself be a mask
    else:
        catalog = Catalog(masks={**index_masks(path, skip=skip)})
        catalog.splits = {name: parse_split(name.partition("/")[0]) for name in catalog.masks if split and "/" in name}
    if not catalog.masks:
        raise PopoutError(f"There are no masks in {path}.")
    return require_unique_stems({name: catalog.masks[name] for name in _select_split(catalog, split)})


def read_catalog(dataset: str | PathLike[str], masks: str | PathLike[str] | None = None) -> Catalog:
    """Return the files of a dataset by name, paired or not. The arguments are those of `find_pairs`."""
    catalog = create_catalog(find_layouts(Path(dataset), None if masks is None else Path(masks)))
    if not catalog.images and not catalog.masks:
        raise PopoutError(f"There are no images with ground truth in {dataset}.")
    return catalog


def exclude_pairs(pairs: Sequence[Pair], names: Collection[str], *, strict: bool = True) -> list[Pair]:
    """Return `pairs` without those in `names`, which may include the image's extension.

    Raises:
        UsageError: `strict` is true and one of `names` matches no pair.
    """
    excluded, unmatched, remaining = set(names), set(names), []
    for pair in pairs:
        spellings = {pair.name, pair.name + pair.image.suffix}
        unmatched -= spellings
        if not spellings & excluded:
            remaining.append(pair)
    if strict and unmatched:
        example = f" Names look like {pairs[0].name!r}." if pairs else ""
        raise UsageError(f"These `exclude` entries match no pair: {format_inline_list(sorted(unmatched))}.{example}")
    return remaining


def compute_pair_digest(pair: Pair) -> str:
    """Return the SHA-256 hex digest of the contents of the pair's image, ground truth and depth map."""
    digest = hashlib.sha256()
    for source in (pair.image, pair.ground_truth, pair.depth):
        if isinstance(source, Annotation):
            content = ascii([source.size, [(shape.label, shape.data) for shape in source.shapes]]).encode()
        else:
            content = source.read_bytes() if source else b""
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()


def compute_dataset_digest(pairs: Iterable[Pair]) -> str:
    """Return the SHA-256 hex digest of the names and contents of `pairs`. Moving the dataset does not change it."""
    digest = hashlib.sha256()
    for pair in pairs:
        digest.update(fsencode(f"{pair.name}\0{compute_pair_digest(pair)}"))
    return digest.hexdigest()


def _require_counterparts(catalog: Catalog) -> None:
    unpaired: dict[str, Sequence[object]] = {
        "Images without a mask": [files[0] for name, files in catalog.images.items() if name not in catalog.masks],
        "Masks without an image": [masks[0] for name, masks in catalog.masks.items() if name not in catalog.images],
    }
    if any(unpaired.values()):
        lists = [format_multiline_list(heading, files) for heading, files in unpaired.items() if files]
        advice = "A mask needs its image's name, apart from the extension and a suffix such as _mask."
        if any(isinstance(mask, Annotation) and mask.image_name for mask in unpaired["Masks without an image"]):
            advice = "Add the images that the annotation file lists, or export the dataset with its images."
        if any(name.startswith("task-") and "-annotation-" in name for name in catalog.masks):
            advice = "Label Studio's PNG export does not record the image names. Export the project as JSON."
        raise PopoutError("\n".join([*lists, advice]))


def _select_split(catalog: Catalog, split: str | None) -> list[str]:
    """Return the sorted mask names in `split`, or all of them."""
    available = [name for name in SPLITS if name in catalog.splits.values()]
    if split is not None and split not in available:
        raise UsageError(f"The dataset has no {split!r} split. Its splits are: {', '.join(available) or 'none'}.")
    return sorted(name for name in catalog.masks if split is None or catalog.splits.get(name) == split)
