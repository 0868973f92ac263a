"""The XML format "CVAT for images 1.1"."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from popout.datasets.annotations.shapes import (
    Annotation,
    Shape,
    create_box,
    create_ellipse,
    decode_runs,
    draw_polygon,
    paste_region,
    translate_parse_errors,
)


def read_annotations(path: Path) -> list[Annotation]:
    """Return an annotation for each image in the CVAT file at `path`. Points, lines and tags are skipped."""
    with translate_parse_errors(path, "CVAT XML"):
        root = ElementTree.parse(path).getroot()
        if root.find("track") is not None:
            raise ValueError('it holds video tracks; export the task as "CVAT for images"')
        return [_convert_image(path, image) for image in root.iterfind("image")]


def _convert_image(path: Path, image: ElementTree.Element) -> Annotation:
    elements = sorted(image, key=lambda element: int(element.get("z_order", 0)))
    shapes = tuple(shape for element in elements if (shape := _convert_shape(element)))
    size = int(image.attrib["width"]), int(image.attrib["height"])
    return Annotation(path, image.attrib["name"], size, shapes, image.get("subset"))


def _convert_shape(element: ElementTree.Element) -> Shape | None:
    def get_numbers(*names: str) -> list[float]:
        return [float(number) for name in names for number in re.split("[,;]", element.attrib[name])]

    label, degrees = element.get("label", ""), float(element.get("rotation", 0))
    match element.tag:
        case "polygon":
            return Shape(label, draw_polygon, get_numbers("points"))
        case "box":
            return create_box(label, get_numbers("xtl", "ytl", "xbr", "ybr"), degrees)
        case "ellipse":
            return create_ellipse(label, get_numbers("cx", "cy"), get_numbers("rx", "ry"), degrees)
        case "mask":
            return Shape(label, draw_brush_mask, list(map(int, get_numbers("left", "top", "width", "height", "rle"))))
    return None


def draw_brush_mask(data: list[int], width: int, height: int) -> np.ndarray:
    """Return the region that `data` encodes as left, top, width and height, then row-major run lengths."""
    left, top, box_width, box_height, *run_lengths = data
    if box_width * box_height > 4 * width * height:
        raise ValueError(f"its box of {box_width} x {box_height} is larger than the image")
    region = decode_runs(run_lengths, box_width * box_height).reshape(box_height, box_width)
    return paste_region(region, left, top, width, height)
