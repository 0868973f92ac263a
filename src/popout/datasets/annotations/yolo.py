"""YOLO segmentation labels, as Roboflow and Ultralytics write them: one text file per image, one polygon per line."""

from pathlib import Path

import numpy as np

from popout.datasets.annotations.shapes import UNKNOWN_SIZE, Annotation, Shape, draw_polygon, translate_parse_errors

BOX_FIELD_COUNT = 4  # center x, center y, width, height


def read_annotations(path: Path) -> list[Annotation]:
    """Return the annotation in the label file at `path`, whose coordinates are fractions of the image size."""
    shapes = []
    with translate_parse_errors(path, "YOLO segmentation labels"):
        for line in filter(str.strip, path.read_text("utf-8-sig").splitlines()):
            class_id, *fields = line.split()
            coordinates = list(map(float, fields))
            shapes.append(Shape(class_id, draw_normalized_polygon, coordinates, len(fields) == BOX_FIELD_COUNT))
    return [Annotation(path, "", UNKNOWN_SIZE, tuple(shapes))]


def draw_normalized_polygon(coordinates: list[float], width: int, height: int) -> np.ndarray:
    """Return the polygon (x0, y0, x1, y1, ...), with coordinates in [0, 1], as a bool (height, width) array."""
    if len(coordinates) <= BOX_FIELD_COUNT:
        raise ValueError("it is a bounding box, not a polygon")
    return draw_polygon((np.reshape(coordinates, (-1, 2)) * (width, height)).ravel().tolist(), width, height)
