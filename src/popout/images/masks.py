"""Decoding of saliency maps and ground-truth masks to 8-bit gray, from any pixel format."""

from os import PathLike
from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from popout.images.conversion import convert_to_array, convert_to_uint8
from popout.images.decoding import ImageSource, apply_exif_orientation, open_image
from popout.images.errors import ImageError
from popout.images.mask_labels import MASK_THRESHOLD, Mask, compute_border_fraction, interpret_labels

MapSource: TypeAlias = ImageSource | ArrayLike

JPEG_NOISE_TOLERANCE = 32  # the largest value, or difference between channels, that counts as compression noise
MAX_LABEL_COLORS = 64
VOC_VOID_COLOR = (224, 224, 192)
VOID_PALETTE_INDEX = 255
MAX_STRAY_TRANSPARENCY = 0.01  # fraction of the pixels


def read_map(source: MapSource) -> np.ndarray:
    """Decode a predicted saliency map: its gray values, or the alpha channel of a cut-out.

    Args:
        source: A path, bytes, PIL image, or an array or tensor of shape (H, W) or (1, H, W). Arrays may be boolean,
            8-bit, 16-bit, or floats in [0, 1], which are rounded to 8 bits.

    Returns:
        The upright map, uint8 (H, W).

    Raises:
        ImageError: `source` cannot be decoded, is a color image, or has values out of range.
    """
    return _decode(source, is_ground_truth=False).values


def read_mask(source: MapSource) -> np.ndarray:
    """Return `decode_mask(source).values`: uint8 (H, W), with the foreground above `MASK_THRESHOLD`."""
    return decode_mask(source).values


def decode_mask(source: MapSource) -> Mask:
    """Decode ground truth from any source that `read_map` accepts, and convert class IDs and colors to 0 and 255.

    Raises:
        ImageError: `source` cannot be decoded, or does not identify the object.
    """
    return _decode(source, is_ground_truth=True)


def _decode(source: MapSource, is_ground_truth: bool) -> Mask:
    if isinstance(source, str | PathLike) or not (isinstance(source, list | tuple) or hasattr(source, "__array__")):
        with open_image(source) as image:  # type: ignore[arg-type]
            return _decode_image(apply_exif_orientation(image), is_ground_truth)
    try:
        return _decode_array(_squeeze_array(convert_to_array(source)), is_ground_truth)
    except (ImageError, ValueError) as error:
        raise ImageError(f"Cannot read the array: {error}.") from None


def _squeeze_array(array: np.ndarray) -> np.ndarray:
    """Drop axes of length 1 until `array` is (H, W), (H, W, 3) or (H, W, 4)."""
    while array.ndim > 2 and len(array) == 1 and array.shape[2:] not in ((3,), (4,)):
        array = array[0]
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise ImageError(f"expected one map of shape (H, W), but got {array.shape}")
    return array


def _decode_array(array: np.ndarray, is_ground_truth: bool) -> Mask:
    values = np.ascontiguousarray(_quantize_values(array, is_ground_truth))
    if values.ndim == 3:
        return _decode_image(Image.fromarray(values), is_ground_truth)
    is_opacity = array.dtype.kind == "f" and array.max() < 1.5
    return interpret_labels(values) if is_ground_truth and not is_opacity else Mask(values)


def _quantize_values(array: np.ndarray, is_ground_truth: bool) -> np.ndarray:
    """Return `array` as uint8. Its maximum determines the scale, because wide types often hold 0/1 or 0/255."""
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "buif":
        raise ImageError(f"its dtype is {array.dtype}, which is not numeric")
    minimum, maximum = float(array.min()), float(array.max())
    is_integer = array.dtype.kind in "ui"
    if not -0.01 <= minimum <= maximum <= (65535 if is_integer else 255.5):
        raise ImageError(
            f"its values span {minimum:g} to {maximum:g}, not 0 to 1 or 0 to 255 (apply a sigmoid to logits first)"
        )
    white = 1 if maximum < 1.5 else 255 if maximum <= 255.5 else 65535
    values = convert_to_uint8(array, (0, white))
    if is_ground_truth and white == 65535:
        values[(values == 0) & (array > 0)] = 1  # a small class ID must not round to background
    return values


def _decode_image(image: Image.Image, is_ground_truth: bool) -> Mask:
    if image.mode[0] in "IF":
        return _decode_array(np.asarray(image), is_ground_truth)
    if image.has_transparency_data:
        rgba = np.array(image.convert("RGBA"))
        if _is_alpha_the_mask(rgba):
            return _decode_array(rgba[..., 3], is_ground_truth)
        rgba[rgba[..., 3] == 0] = 0
        return _decode_colors(Image.fromarray(rgba[..., :3]), is_ground_truth)
    if image.mode in ("L", "1"):
        return _decode_array(np.asarray(image), is_ground_truth)
    rgb = image.convert("RGB")
    if image.mode == "P" and _has_void_index(image, rgb):
        rgb.paste(VOC_VOID_COLOR, mask=Image.fromarray(np.asarray(image) == VOID_PALETTE_INDEX))
    return _decode_colors(rgb, is_ground_truth)


def _is_alpha_the_mask(rgba: np.ndarray) -> bool:
    """Return whether uint8 (H, W, 4) `rgba` is a cut-out, rather than an opaque mask with some transparent pixels."""
    is_visible = rgba[..., 3] > MASK_THRESHOLD
    if is_visible.all():
        return False
    if compute_border_fraction(is_visible) <= 0.5:
        return True
    colors = rgba[is_visible][:, :3]
    brightness = colors.max(axis=1)
    is_black, is_brightest = brightness == 0, brightness == brightness.max()
    if 1 - is_visible.mean() <= MAX_STRAY_TRANSPARENCY:
        is_gray = np.ptp(colors, axis=1).max() <= JPEG_NOISE_TOLERANCE
        return not (is_gray or is_black.mean() > 0.1)
    return not (0 < is_black.mean() < 1 and (is_black | is_brightest).mean() > 0.9)


def _has_void_index(image: Image.Image, rgb: Image.Image) -> bool:
    """Return whether a palette image uses `VOID_PALETTE_INDEX` beside colored classes, as VOC and DAVIS do."""
    indices = {index for _, index in image.getcolors() or ()}
    colors: list[Any] = [color for _, color in rgb.getcolors() or ()]
    is_colored = any(max(color) - min(color) > JPEG_NOISE_TOLERANCE for color in colors)
    return is_colored and 2 < len(indices) <= MAX_LABEL_COLORS and VOID_PALETTE_INDEX in indices


def _decode_colors(image: Image.Image, is_ground_truth: bool) -> Mask:
    """Decode an RGB image that is gray, or that has its objects in color on a black background."""
    rgb = np.asarray(image)
    red, green, blue = cv2.split(rgb)
    brightness = np.maximum(np.maximum(red, green), blue)
    is_colored = brightness - np.minimum(np.minimum(red, green), blue) > JPEG_NOISE_TOLERANCE
    is_foreground = brightness > JPEG_NOISE_TOLERANCE
    if not is_foreground.any():  # class IDs in one channel would round to 0 in a conversion to gray
        return _decode_array(brightness, is_ground_truth)
    label_colors = [color for _, color in image.getcolors(MAX_LABEL_COLORS) or ()]
    if VOC_VOID_COLOR in label_colors and len(label_colors) > 2 and not is_foreground.all():
        void = cv2.inRange(rgb, np.array(VOC_VOID_COLOR), np.array(VOC_VOID_COLOR)) > 0
        return Mask((is_foreground & ~void) * np.uint8(255), void)
    if label_colors and is_colored.any() and not is_foreground.all():
        return Mask(is_foreground * np.uint8(255))
    if np.count_nonzero(is_colored) <= 0.05 * np.count_nonzero(is_foreground):
        return _decode_array(np.asarray(image.convert("L")), is_ground_truth)
    plateau = np.median(brightness[is_foreground])
    is_plateau = np.abs(brightness - plateau) <= JPEG_NOISE_TOLERANCE / 2
    if np.mean(~is_foreground | is_plateau) > 0.9 and np.mean(~is_foreground) > 0.01:
        return Mask(cv2.convertScaleAbs(brightness, alpha=255 / plateau))  # one color with soft or JPEG edges
    raise ImageError("it is a color image, such as a photo or a heat map; save it in gray, the object white on black")
