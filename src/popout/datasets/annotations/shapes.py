"""The shapes that annotation formats share, and their rasterization to a mask."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from popout.errors import PopoutError
from popout.images import MAX_PIXELS, ImageError, read_image
from popout.images.mask_labels import Mask

BACKGROUND_LABELS = frozenset({"background", "_background_", "__background__"})
VOID_LABELS = frozenset({"void", "ignore", "__ignore__"})
ELLIPSE_VERTEX_COUNT = 180
UNKNOWN_SIZE = (0, 0)  # the annotation file does not record it
PARSE_ERRORS = (ValueError, TypeError, KeyError, IndexError, SyntaxError)


class Shape(NamedTuple):
    """One labeled region. `draw(data, width, height)` returns it as a bool (height, width) array."""

    label: str
    draw: Callable[[Any, int, int], np.ndarray]
    data: Any
    is_box: bool = False


@dataclass(frozen=True, slots=True)
class Annotation:
    """The shapes that the annotation file at `path` records for one image, in drawing order.

    `size` is the (width, height) of the coordinate system. `image_name` is the image's path as the file spells it, or
    empty for a format with one file per image, which is paired by file name.
    """

    path: Path
    image_name: str
    size: tuple[int, int]
    shapes: tuple[Shape, ...] = field(repr=False, hash=False)
    split: str | None = None
    image: Path | None = None  # gives the size where `size` is `UNKNOWN_SIZE`

    def __str__(self) -> str:
        return f"{self.path} ({self.image_name})" if self.image_name else str(self.path)

    def rasterize(self) -> Mask:
        """Return the union of the shapes. A background label erases, and an ignore label marks void pixels.

        Raises:
            ImageError: The size is invalid or a shape is malformed.
        """
        width, height = read_image(self.image, min_size=1).size if self.image and not any(self.size) else self.size
        if min(width, height) < 1 or width * height > MAX_PIXELS:
            raise ImageError(f"Cannot read {self}: {width} x {height} is not a valid image size.")
        values, void = np.zeros((height, width), np.uint8), np.zeros((height, width), bool)
        for shape in self.shapes:
            try:
                region = shape.draw(shape.data, width, height)
            except (*PARSE_ERRORS, ImageError) as error:
                raise ImageError(f"Cannot read {self}: the shape {shape.label!r} is malformed ({error}).") from error
            label = shape.label.lower()
            values[region] = 0 if label in BACKGROUND_LABELS | VOID_LABELS else 255
            void[region] = label in VOID_LABELS
        return Mask(values, void if void.any() else None)


@contextmanager
def translate_parse_errors(path: Path, format_name: str) -> Iterator[None]:
    """Raise a `PopoutError` that names `path` for any parse error in the block."""
    try:
        yield
    except PARSE_ERRORS as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise PopoutError(f"Cannot read {path} as {format_name}: {cause}.") from error


def draw_polygon(coordinates: Sequence[float], width: int, height: int) -> np.ndarray:
    """Return the pixels whose centers lie inside the polygon (x0, y0, x1, y1, ...), by the even-odd rule.

    OpenCV and Pillow also fill every pixel that the outline touches, which enlarges the object by half a pixel.
    """
    starts = np.asarray(coordinates, np.float64).reshape(-1, 2) - 0.5
    if not np.isfinite(starts).all():
        raise ValueError("a coordinate is not finite")
    ends = np.roll(starts, -1, axis=0)
    first_rows, stop_rows = np.ceil(np.sort([starts[:, 1], ends[:, 1]], axis=0)).clip(0, height).astype(np.intp)
    row_counts = stop_rows - first_rows
    edges = np.repeat(np.arange(len(starts)), row_counts)
    rows = np.arange(len(edges)) - np.repeat(row_counts.cumsum() - stop_rows, row_counts)
    (x0, y0), (x1, y1) = starts[edges].T, ends[edges].T
    columns = np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0)).clip(0, width).astype(np.intp)
    crossings = np.sort(rows * width + columns)
    return decode_runs(np.diff(crossings, prepend=0, append=width * height), width * height).reshape(height, width)


def decode_runs(run_lengths: Sequence[int] | np.ndarray, pixel_count: int) -> np.ndarray:
    """Expand alternating background and foreground `run_lengths` to a bool (pixel_count,) array."""
    if (total := int(np.sum(run_lengths))) != pixel_count:
        raise ValueError(f"the run lengths sum to {total} pixels, but the image has {pixel_count}")
    return np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths)


def paste_region(region: np.ndarray, left: int, top: int, width: int, height: int) -> np.ndarray:
    """Return a bool (height, width) array with `region` at (left, top), clipped to the image."""
    canvas = np.zeros((height, width), bool)
    region = region[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    top, left = max(top, 0), max(left, 0)
    canvas[top : top + region.shape[0], left : left + region.shape[1]] = region
    return canvas


def create_box(label: str, corners: Sequence[float], degrees: float = 0, pivot: Sequence[float] | None = None) -> Shape:
    """Return the box with `corners` (left, top, right, bottom), rotated clockwise about `pivot` or its center."""
    left, top, right, bottom = corners
    points = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    return Shape(label, draw_polygon, _rotate_points(points, degrees, pivot or points.mean(axis=0)), is_box=True)


def create_ellipse(label: str, center: Sequence[float], radii: Sequence[float], degrees: float = 0) -> Shape:
    """Return the ellipse with the given (x, y) `center` and `radii`, rotated clockwise about its center."""
    angles = np.linspace(0, 2 * math.pi, ELLIPSE_VERTEX_COUNT, endpoint=False)
    points = np.column_stack([np.cos(angles), np.sin(angles)]) * radii + center
    return Shape(label, draw_polygon, _rotate_points(points, degrees, center))


def _rotate_points(points: np.ndarray, degrees: float, pivot: Sequence[float]) -> list[float]:
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return ((points - pivot) @ np.array([[cosine, sine], [-sine, cosine]]) + pivot).ravel().tolist()
