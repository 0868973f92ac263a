"""Conversion of tensors to arrays, and of pixel values of any data type to uint8."""

from typing import Any

import numpy as np
from PIL import Image

from popout.images.errors import ImageError

UINT16_RANGE = (0, 65535)
BIT_DEPTHS = (8, 10, 12, 14, 16, 24, 32)
MAX_SAMPLE_COUNT = 1 << 16  # of the values from which a range is inferred
MAX_UNIT_RANGE_VALUE = 4  # floats of the range 0 to 1 exceed it in highlights; 90 % of them stay under this value
OVERSHOOT = 0.15  # the fraction by which resampling may push values past either end of their range


def convert_to_array(values: Any) -> np.ndarray:
    """Return an array-like object as a NumPy array. A torch tensor may be on any device, bfloat16, or require grad."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point():
            values = values.float()
    return np.asarray(values)


def convert_to_uint8(values: np.ndarray, value_range: tuple[float, float] | None = None) -> np.ndarray:
    """Scale pixel values of any numeric type to uint8, rounding them. NaN becomes 0.

    Args:
        values: An array of any shape. A uint8 array is returned without a copy, unless `value_range` rescales it.
        value_range: The values of black and white. Values beyond them are clipped. The default is
            `infer_value_range(values)`.
    """
    black, white = value_range or infer_value_range(values)
    if values.dtype == np.uint8 and (black, white) == (0, 255):
        return values
    scaled = values.astype(np.float32)
    with np.errstate(over="ignore"):
        scaled -= black
        scaled *= 255 / (white - black)
    np.nan_to_num(scaled, copy=False)
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def infer_value_range(values: np.ndarray) -> tuple[float, float]:
    """Return the values of black and white for pixels whose data type does not determine them.

    Integers get the smallest of `BIT_DEPTHS` that holds them, because cameras store 10 or 12 bits in 16. Floats span
    0 to 1, -1 to 1, or the range of an integer type; a few highlights do not affect the choice.
    """
    if values.dtype == np.bool_:
        return 0, 1
    if values.dtype == np.uint8:
        return 0, 255
    sample = values.ravel()[:: values.size // MAX_SAMPLE_COUNT | 1]
    if values.dtype.kind in "ui":
        if values.max() > 255 and values.min() >= 0 and values.max() <= 65535 and not (sample % np.int32(257)).any():
            return UINT16_RANGE  # widened from 8 bits, however dark
        return _find_integer_range(int(values.min()), int(values.max()), is_signed=values.dtype.kind == "i")
    sample = sample[np.isfinite(sample) & (sample != 0)]
    if not sample.size:
        sample = values[np.isfinite(values) & (values != 0)]
    if not sample.size:
        return 0, 1
    low, high = map(float, np.percentile(sample, (1, 99)))
    if np.percentile(np.abs(sample), 90) <= MAX_UNIT_RANGE_VALUE:
        return (-1, 1) if low < -OVERSHOOT else (0, 1)
    return _find_integer_range(low / (1 + OVERSHOOT), high / (1 + OVERSHOOT), is_signed=False)


def _find_integer_range(low: float, high: float, is_signed: bool) -> tuple[float, float]:
    if low < -OVERSHOOT * high:
        ranges = [(-(1 << (depth - 1)), (1 << (depth - 1)) - 1) for depth in BIT_DEPTHS]
        return next((bounds for bounds in ranges if bounds[0] <= low and high <= bounds[1]), (low, max(high, 0)))
    depths = sorted({*BIT_DEPTHS, 15, 31}) if is_signed else BIT_DEPTHS
    return 0, next(((1 << depth) - 1 for depth in depths if high < 1 << depth), high)


def convert_array_to_image(source: Any, channel_order: str = "rgb") -> Image.Image:
    """Return an array or a tensor as an 8-bit gray, RGB or RGBA image.

    Args:
        source: (H, W) or (H, W, C), where C is 1, 3 or 4. A tensor may also be (C, H, W) or (1, C, H, W). The values
            are booleans, floats from 0 to 1, uint16, or other integers from 0 to 255.
        channel_order: "rgb", or "bgr" for OpenCV's order.

    Raises:
        ImageError: The shape, data type or value range is none of these.
    """
    array = convert_to_array(source)
    if hasattr(source, "detach"):
        array = array[0] if array.ndim == 4 and len(array) == 1 else array
        if array.ndim == 3 and len(array) in (1, 3, 4):
            array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))) or not array.size:
        hint = ""
        if array.ndim == 3 and array.shape[0] in (1, 3, 4):
            hint = "; for channels first, pass array.transpose(1, 2, 0)"
        elif array.ndim == 4:
            hint = "; for a batch, use predict_batch"
        raise ImageError(f"an array must have shape (H, W), (H, W, 3) or (H, W, 4), not {array.shape}{hint}")
    if array.dtype.kind not in "buif":
        raise ImageError(f"an array must hold numbers, not {array.dtype}")
    if array.dtype != np.uint8:
        is_uint16 = array.dtype.kind == "u" and array.itemsize == 2
        white = 65535 if is_uint16 else 1 if array.dtype.kind in "bf" else 255
        low, high = float(array.min()), float(array.max())
        if not -0.001 <= low <= high <= white + 0.001:
            raise ImageError(f"a {array.dtype} array must lie in 0 to {white}, but this one spans {low:g} to {high:g}")
        array = convert_to_uint8(array, (0, white))
    if channel_order == "bgr" and array.ndim == 3:
        channels = Image.fromarray(array).split()
        return Image.merge("RGBA"[: len(channels)], (*channels[2::-1], *channels[3:]))
    return Image.fromarray(array)


def create_image(color: np.ndarray, alpha: np.ndarray | None = None) -> Image.Image:
    """Return uint8 (H, W) or (H, W, 3) `color`, with an optional uint8 (H, W) `alpha`, as a PIL image."""
    return Image.fromarray(color if alpha is None else np.dstack([color, alpha]))


def split_alpha(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Split gray, gray and alpha, RGB or RGBA pixels into (H, W) or (H, W, 3) color, and (H, W) alpha or None."""
    if pixels.ndim == 2:
        return pixels, None
    channel_count = pixels.shape[2]
    color = pixels[..., :3] if channel_count >= 3 else pixels[..., 0]
    return color, pixels[..., -1] if channel_count in (2, 4) else None
