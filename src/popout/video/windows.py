"""Windows: the part of a frame that the output shows, and resampling it to the output size."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from popout.images import resize
from popout.video.source import Pixels
from popout.video.yuv import BLACK, YuvImage, downscale

MIN_UNFILTERED_SCALE = 0.8  # a window that shrinks by more than this is averaged first, to prevent aliasing


class Window(NamedTuple):
    """Bounds as fractions of the frame's width and height. They may lie outside 0 to 1."""

    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0


FULL_FRAME = Window()


def fit_window(frame_size: tuple[int, int], output_size: tuple[int, int], *, cover: bool) -> Window:
    """Return the centered window of the output's shape that is filled by the frame (`cover`) or that contains it."""
    ratio = output_size[0] * frame_size[1] / (output_size[1] * frame_size[0])
    width, height = (ratio, 1.0) if (ratio < 1) == cover else (1.0, 1 / ratio)
    return Window((1 - width) / 2, (1 - height) / 2, (1 + width) / 2, (1 + height) / 2)


def resample_pixels(pixels: Pixels, window: Window, size: tuple[int, int], *, replicate: bool = False) -> Pixels:
    """Return `window` of a frame at `size`. Outside the frame it is black and transparent, unless `replicate`."""
    if window == FULL_FRAME and pixels.shape[1::-1] == size:
        return pixels
    if isinstance(pixels, YuvImage):
        sizes = size, (size[0] // 2, size[1] // 2), (size[0] // 2, size[1] // 2)
        y, u, v = (
            resample_array(plane, window, plane_size, None if replicate else fill)
            for plane, plane_size, fill in zip(pixels.planes, sizes, BLACK, strict=True)
        )
        return YuvImage(y, u, v)
    if pixels.shape[2] == 4:  # premultiplied, so that the color of transparent pixels does not bleed
        premultiplied = resample_array(cv2.cvtColor(pixels, cv2.COLOR_RGBA2mRGBA), window, size, 0)
        return cv2.cvtColor(np.minimum(premultiplied, premultiplied[..., 3:]), cv2.COLOR_mRGBA2RGBA)
    return resample_array(pixels, window, size, None if replicate else 0)


def resample_array(array: np.ndarray, window: Window, size: tuple[int, int], fill: int | None) -> np.ndarray:
    """Return `window` of an (H, W) or (H, W, C) array at `size`, with subpixel accuracy.

    Outside the array the result is `fill`, or the nearest value if `fill` is None.
    """
    if window == FULL_FRAME:
        return downscale(array, size)
    height, width = array.shape[:2]
    bounds = np.multiply(window, (width, height, width, height))
    left, top, right, bottom = np.rint(bounds).astype(int)
    is_inside = left >= 0 and top >= 0 and right <= width and bottom <= height
    if is_inside and (right - left, bottom - top) == size and np.allclose(bounds, np.rint(bounds), atol=0.01):
        return np.ascontiguousarray(array[top:bottom, left:right])

    origin, scale = bounds[:2], np.divide(size, bounds[2:] - bounds[:2])
    if scale.max() < MIN_UNFILTERED_SCALE:
        reduced_size = math.ceil(width * scale[0]), math.ceil(height * scale[1])
        array, reduction = resize(array, reduced_size), np.divide(reduced_size, (width, height))
        origin, scale = origin * reduction, scale / reduction
    matrix = np.column_stack([np.diag(1 / scale), origin + 0.5 / scale - 0.5])
    interpolation = cv2.INTER_CUBIC if array.dtype == np.uint8 else cv2.INTER_LINEAR
    output = cv2.warpAffine(
        array, matrix, size, flags=interpolation | cv2.WARP_INVERSE_MAP, borderMode=cv2.BORDER_REPLICATE
    )
    if fill is not None:
        left, top = np.rint(-origin * scale).clip(0).astype(int)
        right, bottom = np.rint((array.shape[1::-1] - origin) * scale).clip(0).astype(int)
        output[:top] = output[bottom:] = output[:, :left] = output[:, right:] = fill
    return output
