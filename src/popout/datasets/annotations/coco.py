"""COCO JSON with polygons or run-length encoding (RLE), as COCO, CVAT, Label Studio and Roboflow write it."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from popout.datasets.annotations.json_decoding import decode_json, read_json
from popout.datasets.annotations.shapes import (
    Annotation,
    Shape,
    decode_runs,
    draw_polygon,
    translate_parse_errors,
)


class CocoImage(msgspec.Struct):
    id: int | str
    file_name: str
    width: int
    height: int


class CocoObject(msgspec.Struct):
    image_id: int | str
    category_id: int | str | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # parsed on use: COCO train2017 has 860,000 of them


class CocoCategory(msgspec.Struct):
    id: int | str
    name: str = ""


class CocoFile(msgspec.Struct):
    images: list[CocoImage]
    annotations: list[CocoObject]
    categories: list[CocoCategory] = []


class RunLengthEncoding(msgspec.Struct):
    counts: str | list[int]
    size: tuple[int, int]  # (height, width)


def read_annotations(path: Path) -> list[Annotation]:
    """Return an annotation for each image in the COCO file at `path`. An image without objects has an empty mask."""
    with translate_parse_errors(path, "COCO JSON"):
        document = read_json(path, CocoFile)
    labels = {str(category.id): category.name for category in document.categories}
    shapes = defaultdict(list)
    for entry in document.annotations:
        segmentation = bytes(entry.segmentation)
        is_box = not segmentation.strip(b'[]{}" \t\r\n').removeprefix(b"null")
        label = labels.get(str(entry.category_id), "")
        shapes[str(entry.image_id)].append(Shape(label, draw_segmentation, b"[]" if is_box else segmentation, is_box))
    return [
        Annotation(path, image.file_name, (image.width, image.height), tuple(shapes[str(image.id)]))
        for image in document.images
    ]


def draw_segmentation(encoded: bytes, width: int, height: int) -> np.ndarray:
    """Return a JSON `segmentation` value, either polygons or RLE, as a bool (height, width) array."""
    segmentation = decode_json(encoded, list[list[float] | float] | RunLengthEncoding)
    if isinstance(segmentation, RunLengthEncoding):
        if segmentation.size != (height, width):
            raise ValueError(f"its RLE has size {list(segmentation.size)}, but the image has [{height}, {width}]")
        counts = segmentation.counts
        run_lengths = decompress_run_lengths(counts) if isinstance(counts, str) else counts
        return decode_runs(run_lengths, width * height).reshape(width, height).T
    if not segmentation:
        raise ValueError("it has a bounding box but no segmentation")
    region = np.zeros((height, width), bool)
    polygons: list[Any] = segmentation if isinstance(segmentation[0], list) else [segmentation]
    for polygon in polygons:
        region |= draw_polygon(polygon, width, height)
    return region


def decompress_run_lengths(text: str) -> list[int]:
    """Decode COCO's compressed counts: signed base-32 varints, from the fourth on relative to the last but one."""
    run_lengths: list[int] = []
    value = shift = 0
    for character in text.encode("ascii"):
        digit = character - 48
        value |= (digit & 0x1F) << shift
        shift += 5
        if not digit & 0x20:
            if digit & 0x10:
                value -= 1 << shift
            run_lengths.append(value + (run_lengths[-2] if len(run_lengths) > 2 else 0))
            value = shift = 0
    return run_lengths
