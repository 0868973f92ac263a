"""Depth maps for RGB-D models."""

import numpy as np
from PIL import Image

from popout.images.conversion import convert_to_array, convert_to_uint8
from popout.images.decoding import ImageSource, apply_exif_orientation, open_image
from popout.images.errors import ImageError

MAX_MEAN_CHROMA = 8  # of a gray image that was saved as RGB; a color map has far more


def read_depth(source: ImageSource) -> np.ndarray:
    """Read a depth map as upright uint8 (H, W).

    8-bit values are returned as stored, as the RGB-D benchmarks provide them. Values of any other type, such as 16-bit
    millimeters or float meters, are stretched from their minimum to their maximum. NaN becomes 0.

    Raises:
        ImageError: The source cannot be decoded, or is in color.
    """
    if hasattr(source, "__array__") and (values := convert_to_array(source).squeeze()).ndim == 2:
        return _normalize_depth(values)
    with open_image(source) as stored_image:
        image = apply_exif_orientation(stored_image)
        if image.mode[0] in "IF" or image.mode == "L":
            return _normalize_depth(np.array(image))
        rgb = np.asarray(image.convert("RGB"))
        if np.ptp(rgb, axis=2).mean() > MAX_MEAN_CHROMA:
            raise ImageError("a depth map must be grayscale, but this one is in color")
        return np.array(Image.fromarray(rgb).convert("L"))


def _normalize_depth(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return np.ascontiguousarray(values)
    if values.dtype.kind not in "buif":
        raise ImageError(f"A depth map must hold numbers, not {values.dtype}.")
    finite_values = values[np.isfinite(values)]
    low, high = (float(finite_values.min()), float(finite_values.max())) if finite_values.size else (0, 0)
    return convert_to_uint8(values, (low, high if high > low else low + 1))
