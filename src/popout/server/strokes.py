"""Brush strokes. The page sends them as vectors, so a browser never has to hold or upload a full-size mask."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import cv2
import msgspec
import numpy as np

from popout.errors import UsageError
from popout.images import TooLargeError
from popout.inference import Result

MAX_JSON_BYTES = 2_000_000
MAX_PAINTED_PIXELS = 20_000_000_000  # summed over all segments; it bounds the drawing time to a few seconds
SUBPIXEL_BITS = 3

Coordinate = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]


class Stroke(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A polyline with round caps, in pixels of the upright image. (0, 0) is the image's top left corner."""

    type: Literal["erase", "restore"]
    radius: Annotated[float, msgspec.Meta(gt=0, le=10_000)]
    points: Annotated[list[tuple[Coordinate, Coordinate]], msgspec.Meta(min_length=1)]


def parse_strokes(content: bytes) -> list[Stroke]:
    """Parse a JSON array of strokes. Raise `UsageError` if it is invalid, and `TooLargeError` if it exceeds a limit."""
    if len(content) > MAX_JSON_BYTES:
        raise TooLargeError(f"The strokes file is over the limit of {MAX_JSON_BYTES / 1e6:g} MB.")
    try:
        strokes = msgspec.json.decode(content, type=list[Stroke])
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UsageError(f"The strokes file is invalid: {error}.") from None
    if sum(map(_estimate_painted_pixels, strokes)) > MAX_PAINTED_PIXELS:
        raise TooLargeError("The strokes cover too many pixels in total. Send a mask instead.")
    return strokes


def apply_strokes(result: Result, strokes: Sequence[Stroke], *, keep_foreground_colors: bool) -> Result:
    """Return `result` with the strokes painted on its alpha in order, as an exact mask.

    With `keep_foreground_colors`, the edge pixels that were not restored keep their spill-free colors from matting.
    """
    image, original_alpha = result.image, result.segmentation.alpha
    alpha = original_alpha.copy()
    for stroke in strokes:
        # OpenCV's coordinates are pixel centers. The repeated first point makes a one-point stroke a disk.
        points = np.rint((np.array([stroke.points[0], *stroke.points]) - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32)
        value, thickness = 255 * (stroke.type == "restore"), max(1, round(2 * stroke.radius))
        cv2.polylines(alpha, [points], False, (value,), thickness, cv2.LINE_AA, SUBPIXEL_BITS)
    if image.alpha is not None:
        np.minimum(alpha, np.maximum(image.alpha, original_alpha), out=alpha)  # transparent input has no color
    if keep_foreground_colors:
        foreground = cv2.cvtColor(result.segmentation.rgba, cv2.COLOR_RGBA2RGB)
        is_matted = (alpha > 0) & (alpha <= original_alpha)
        image = replace(image, rgb=cv2.copyTo(foreground, is_matted.view(np.uint8), image.rgb.copy()))
    return Result(image, alpha, matting="exact")


def _estimate_painted_pixels(stroke: Stroke) -> float:
    length = np.linalg.norm(np.diff(np.array(stroke.points), axis=0), axis=1).sum()
    width = 2 * stroke.radius + 100  # antialiasing an outline costs as much as filling about 100 pixels across
    return float(width * (length + width * len(stroke.points)))
