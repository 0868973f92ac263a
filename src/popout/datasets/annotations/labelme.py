"""LabelMe JSON: one file per image, with the same name as the image."""

import base64
import math
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from popout.datasets.annotations.json_decoding import read_json
from popout.datasets.annotations.shapes import (
    Annotation,
    Shape,
    create_ellipse,
    paste_region,
    translate_parse_errors,
)
from popout.images import read_mask

Points = list[tuple[float, float]]


class LabelMeShape(msgspec.Struct):
    label: str
    points: Points
    shape_type: str | None = None
    mask: str | None = None  # a base64 PNG of the box in `points`


class LabelMeFile(msgspec.Struct, rename="camel"):
    shapes: list[LabelMeShape]
    image_width: int = 0
    image_height: int = 0


def read_annotations(path: Path) -> list[Annotation]:
    """Return the annotation in the LabelMe file at `path`. Points and lines have no area and are skipped."""
    with translate_parse_errors(path, "LabelMe JSON"):
        document = read_json(path, LabelMeFile)
        shapes = tuple(shape for entry in document.shapes if (shape := _convert_shape(entry)))
    return [Annotation(path, "", (document.image_width, document.image_height), shapes)]


def _convert_shape(entry: LabelMeShape) -> Shape | None:
    match entry.shape_type or "polygon":
        case "polygon" | "oriented_rectangle":
            return Shape(entry.label, draw_outlined_polygon, entry.points)
        case "rectangle":
            (left, top), (right, bottom) = np.min(entry.points, axis=0).tolist(), np.max(entry.points, axis=0).tolist()
            corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
            return Shape(entry.label, draw_outlined_polygon, corners, is_box=True)
        case "circle":
            return create_ellipse(entry.label, entry.points[0], [math.dist(*entry.points)] * 2)
        case "mask":
            return Shape(entry.label, draw_bitmap, (entry.mask, entry.points[0]))
        case "point" | "points" | "line" | "linestrip":
            return None
    raise ValueError(f"the shape_type {entry.shape_type!r} is not supported")


def draw_outlined_polygon(points: Points, width: int, height: int) -> np.ndarray:
    """Return the polygon including its outline, as LabelMe's own export draws it."""
    canvas = Image.new("1", (width, height))
    ImageDraw.Draw(canvas).polygon(points, fill=1, outline=1)
    return np.asarray(canvas.convert("L")) > 0


def draw_bitmap(data: tuple[str, tuple[float, float]], width: int, height: int) -> np.ndarray:
    """Return a base64 PNG pasted at its (left, top) position."""
    encoded, (left, top) = data
    return paste_region(read_mask(base64.b64decode(encoded)) > 0, int(left), int(top), width, height)
