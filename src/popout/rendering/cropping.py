"""The geometry of an output: the region of the input that it shows, and where the object is on a canvas."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from popout.images import resize
from popout.images.compositing import attach_alpha, create_solid_image

MIN_VISIBLE_ALPHA = 32  # a cut-out is framed around the pixels whose alpha is above this
TRUNCATION_DEPTH = 0.02  # the distance from the border, as a fraction of the object's size, of the reference line
MIN_TRUNCATION_RATIO = 0.55  # the object's width at the border, over its width at the reference line


class Box(NamedTuple):
    """Pixel bounds; `right` and `bottom` are the first column and row outside."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> tuple[int, int]:
        """(width, height)"""
        return self.right - self.left, self.bottom - self.top

    @property
    def slices(self) -> tuple[slice, slice]:
        """The index of this box in an (H, W, ...) array that contains it."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def clip(self, size: tuple[int, int]) -> "Box":
        """Return the part of this box that is inside an image of `size`."""
        return Box(max(0, self.left), max(0, self.top), min(size[0], self.right), min(size[1], self.bottom))

    def expand(self, distance: int) -> "Box":
        """Return this box with `distance` pixels added on every side."""
        return Box(self.left - distance, self.top - distance, self.right + distance, self.bottom + distance)


class Sides(NamedTuple):
    """One flag for each side of an image."""

    left: bool = False
    top: bool = False
    right: bool = False
    bottom: bool = False


NO_SIDES = Sides()


def find_bounding_box(mask: np.ndarray) -> Box | None:
    """Return the box around the nonzero pixels of a bool or uint8 (H, W) mask, or None if it has none."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return Box(left, top, left + width, top + height) if width else None


def find_visible_box(alpha: np.ndarray) -> Box | None:
    """Return the box around the clearly visible pixels of a uint8 alpha, or around all of a faint one."""
    return find_bounding_box(alpha > MIN_VISIBLE_ALPHA) or find_bounding_box(alpha)


def find_truncated_sides(alpha: np.ndarray, box: Box) -> Sides:
    """Return the sides at which the image's border cuts off the object in a uint8 alpha, whose bounds are `box`.

    A cut object is about as wide at the border as it is further in. One that only touches the border is much narrower.
    """
    depth = max(3, round(TRUNCATION_DEPTH * max(box.size)))

    def is_truncated(lines: np.ndarray) -> bool:
        border_width = np.count_nonzero(lines[0] > 127)
        inner_width = np.count_nonzero(lines[min(depth, len(lines) - 1)] > 127)
        return bool(border_width >= max(2, MIN_TRUNCATION_RATIO * inner_width))

    return Sides(*map(is_truncated, (alpha.T, alpha, alpha.T[::-1], alpha[::-1])))


def compute_crop_box(
    box: Box | None,
    size: tuple[int, int],
    margin: float | None,
    aspect: float | None,
    *,
    anchor: str = "center",
    truncated: Sides = NO_SIDES,
) -> Box:
    """Return the region of an image of `size` that shows `box`, with a `margin` and at an `aspect` ratio.

    `margin` is a fraction of the box's longer side, and is reduced at the image's border. The region extends past the
    border only if no region of that ratio inside the image contains the box, and then not on a `truncated` side if
    the opposite side is free. Without a box, it is the largest region that fits.
    """
    if box is None:
        box, padding = Box(size[0] // 2, size[1] // 2, size[0] // 2, size[1] // 2), max(size)
    else:
        padding = round((margin or 0) * max(box.size))
    padded = box.expand(padding)
    if aspect is None:
        return padded.clip(size)
    min_width = max(box.size[0], box.size[1] * aspect)
    requested_width = max(padded.size[0], padded.size[1] * aspect)
    exact_width = max(min_width, min(requested_width, size[0], size[1] * aspect))
    width, height = max(1, round(exact_width)), max(1, round(exact_width / aspect))
    left, top = math.ceil((box.left + box.right - width) / 2), math.ceil((box.top + box.bottom - height) / 2)
    if anchor == "bottom":
        top = min(top, padded.bottom - height)
    left = clamp_start(left, width, size[0], truncated.left, truncated.right)
    top = clamp_start(top, height, size[1], truncated.top, truncated.bottom)
    return Box(left, top, left + width, top + height)


def clamp_start(start: int, length: int, limit: int, is_start_truncated: bool, is_end_truncated: bool) -> int:
    """Move a span so that it covers as much of [0, limit) as it can, with no padding at a truncated end."""
    if length > limit and is_start_truncated != is_end_truncated:
        return 0 if is_start_truncated else limit - length
    low, high = sorted((0, limit - length))
    return min(max(start, low), high)


def compute_canvas_box(
    object_size: tuple[int, int],
    canvas: tuple[int, int],
    fill: float,
    *,
    anchor: str = "center",
    truncated: Sides = NO_SIDES,
) -> Box:
    """Return the box on `canvas` into which an object is scaled, so that it spans `fill` of the tighter side.

    The object stays against its `truncated` sides. If two opposite sides are truncated it spans the canvas between
    them, unless that would push it off the canvas in the other direction.
    """
    scales = canvas[0] / object_size[0], canvas[1] / object_size[1]
    must_span = truncated.left and truncated.right, truncated.top and truncated.bottom
    can_span = any(is_required and scale == min(scales) for is_required, scale in zip(must_span, scales, strict=True))
    scale = min(scales) * (1 if can_span else fill)
    width, height = (max(1, round(side * scale)) for side in object_size)
    free_width, free_height = canvas[0] - width, canvas[1] - height
    left, top = free_width // 2, free_height // 2
    if anchor == "bottom":
        top = max(top, free_height - round((1 - fill) / 2 * canvas[1]))
    if truncated.left != truncated.right:
        left = 0 if truncated.left else free_width
    if truncated.top or truncated.bottom:
        top = free_height if truncated.bottom else 0
    return Box(left, top, left + width, top + height)


def crop_with_padding(pixels: np.ndarray, box: Box, padding: tuple[int, ...]) -> np.ndarray:
    """Return the (H, W) or (H, W, C) pixels in `box`, with the color `padding` where it extends past their border."""
    inside = box.clip((pixels.shape[1], pixels.shape[0]))
    if inside == box:
        return pixels[box.slices]
    padded = create_solid_image(box.size, padding).reshape(*box.size[::-1], *pixels.shape[2:])
    if min(inside.size) > 0:
        left, top = inside.left - box.left, inside.top - box.top
        padded[top : top + inside.size[1], left : left + inside.size[0]] = pixels[inside.slices]
    return padded


def place_pixels(pixels: np.ndarray, box: Box, size: tuple[int, int]) -> np.ndarray:
    """Return an image of `size` with `pixels` scaled into `box`, on black (gray), white (RGB) or transparency."""
    padding = {(): (0,), (3,): (255, 255, 255), (4,): (0, 0, 0, 0)}[pixels.shape[2:]]
    scaled = resize(pixels, box.size) if pixels.ndim == 2 else resize_lanczos(pixels, box.size)
    return crop_with_padding(scaled, Box(-box.left, -box.top, size[0] - box.left, size[1] - box.top), padding)


def crop_and_resize(pixels: np.ndarray, box: Box, size: tuple[int, int]) -> np.ndarray:
    """Return the pixels in `box` at `size`. Padding is added after scaling, so it is never allocated at full size."""
    inside = box.clip((pixels.shape[1], pixels.shape[0]))
    scale_x, scale_y = size[0] / box.size[0], size[1] / box.size[1]
    left = min(round((inside.left - box.left) * scale_x), size[0] - 1)
    top = min(round((inside.top - box.top) * scale_y), size[1] - 1)
    right = max(round((inside.right - box.left) * scale_x), left + 1)
    bottom = max(round((inside.bottom - box.top) * scale_y), top + 1)
    return place_pixels(pixels[inside.slices], Box(left, top, right, bottom), size)


def resize_lanczos(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return RGB or RGBA `pixels` at `size`. Colors are weighted by alpha, so that no dark fringe appears."""
    if pixels.shape[1::-1] == size:
        return pixels
    scaled = np.array(Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS, reducing_gap=2))
    return attach_alpha(scaled[..., :3], scaled[..., 3]) if scaled.shape[2] == 4 else scaled
