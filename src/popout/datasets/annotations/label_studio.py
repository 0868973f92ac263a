"""Label Studio's JSON export: polygon, brush, ellipse and rectangle regions."""

import io
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np

from popout.datasets.annotations.json_decoding import read_json
from popout.datasets.annotations.shapes import (
    UNKNOWN_SIZE,
    Annotation,
    Shape,
    create_box,
    create_ellipse,
    draw_polygon,
    translate_parse_errors,
)
from popout.images.listing import EXTENSIONS


class Region(msgspec.Struct):
    type: str = ""
    value: dict[str, Any] = {}
    original_width: int = 0
    original_height: int = 0


class Submission(msgspec.Struct):
    result: list[Region] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None


class Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[Submission] = []


def read_annotations(path: Path) -> list[Annotation]:
    """Return an annotation for each submitted task: the one marked as ground truth, or else the latest."""
    annotations = []
    with translate_parse_errors(path, 'Label Studio JSON (the export format "JSON", not "JSON-MIN")'):
        for task in read_json(path, list[Task]):
            if submissions := [submission for submission in task.annotations if not submission.was_cancelled]:
                regions = max(submissions[::-1], key=lambda entry: (entry.ground_truth, entry.updated_at or "")).result
                sizes = ((region.original_width, region.original_height) for region in regions)
                shapes = tuple(shape for region in regions if (shape := _convert_region(region)))
                annotations.append(Annotation(path, _get_image_name(task), max(sizes, default=UNKNOWN_SIZE), shapes))
    return annotations


def _get_image_name(task: Task) -> str:
    """Return the path in the task's image URL, which may be an upload, a local file (`?d=`) or a storage object."""
    for value in task.data.values():
        name = unquote(str(value).rpartition("?d=")[2].partition("?")[0])
        if Path(name).suffix.lower() in EXTENSIONS:
            return name
    raise ValueError(f"the task data {task.data} names no image file")


def _convert_region(region: Region) -> Shape | None:
    value = region.value
    label = (value.get(region.type) or [""])[0] if region.type.endswith("labels") else ""
    scale = np.array([region.original_width, region.original_height]) / 100  # coordinates are percentages

    def get_point(x_key: str, y_key: str) -> list[float]:
        return (scale * (value[x_key], value[y_key])).tolist()

    if "rle" in value:
        return Shape(label, draw_brush_mask, bytes(value["rle"]))
    if "points" in value:
        return Shape(label, draw_polygon, (scale * value["points"]).ravel().tolist())
    if "radiusX" in value:
        return create_ellipse(label, get_point("x", "y"), get_point("radiusX", "radiusY"), value.get("rotation", 0))
    if "height" in value:
        (left, top), (width, height) = get_point("x", "y"), get_point("width", "height")
        return create_box(label, (left, top, left + width, top + height), value.get("rotation", 0), (left, top))
    if region.type.startswith(("bitmask", "vector")):
        raise ValueError(f"the region type {region.type!r} is not supported; use brush or polygon labels")
    return None


def draw_brush_mask(encoded: bytes, width: int, height: int) -> np.ndarray:
    """Decode a brush region: an RGBA image in the bit-packed run-length format of the `@thi.ng/rle-pack` library."""
    bits = io.StringIO(f"{int.from_bytes(encoded):0{8 * len(encoded)}b}")

    def read_integer(bit_count: int) -> int:
        return int(bits.read(bit_count), 2)

    if (value_count := read_integer(32)) != 4 * width * height:
        raise ValueError(f"it encodes {value_count // 4} pixels, but the image has {width * height}")
    value_bits = read_integer(5) + 1
    length_bits = [read_integer(4) + 1 for _ in range(4)]
    rgba = bytearray()
    while len(rgba) < value_count:
        is_repeat = read_integer(1)
        run_length = read_integer(length_bits[read_integer(2)]) + 1
        if is_repeat:
            rgba += bytes([read_integer(value_bits)]) * run_length
        else:
            rgba += bytes(read_integer(value_bits) for _ in range(run_length))
    alpha = np.frombuffer(rgba, np.uint8, value_count).reshape(height, width, 4)[..., 3]
    return alpha > alpha.max() // 2
