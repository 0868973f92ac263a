"""What the format readers share."""

from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from popout.images.conversion import UINT16_RANGE, convert_to_uint8, create_image, split_alpha
from popout.images.errors import AnimationError
from popout.images.hdr import HDR_TRANSFERS, convert_hdr_to_sdr


class ImageHeader(NamedTuple):
    """An image whose size is known, and whose pixels have not been decoded."""

    size: tuple[int, int]  # (width, height), as stored
    decode: Callable[[], Image.Image]  # Pillow may defer the work further, to `Image.load`
    exif: bytes | None = None  # given only for the formats of cameras


def open_still_image(file: IO[bytes], formats: tuple[str, ...]) -> Image.Image:
    """Open a file of one of Pillow's `formats`, or raise `AnimationError` if it has several frames."""
    image = Image.open(file, formats=formats)
    if getattr(image, "is_animated", False):
        raise AnimationError("it is an animation, not a still image")
    return image


def is_hdr(info: Mapping[Any, Any]) -> bool:
    """Return whether a PIL image's `info` has the CICP code of an HDR transfer function."""
    return info.get("nclx_profile", {}).get("transfer_characteristics") in HDR_TRANSFERS


def create_8_bit_image(
    pixels: np.ndarray, info: Mapping[Any, Any], value_range: tuple[float, float] | None
) -> Image.Image:
    """Return decoded pixels as an 8-bit PIL image with the metadata `info`. HDR is converted to sRGB.

    Args:
        pixels: uint8 or uint16 (H, W) or (H, W, C), where C is 1 to 4.
        info: Pillow's metadata.
        value_range: The values of black and white, or None to infer them.
    """
    color, alpha = split_alpha(pixels)
    info = {key: value for key, value in info.items() if key != "transparency"}  # already part of `alpha`
    if is_hdr(info):
        black, white = value_range or UINT16_RANGE
        table = np.interp(np.arange(65536), (black, white), UINT16_RANGE).round().astype(np.uint16)
        signal = table[color if color.ndim == 3 else np.dstack([color] * 3)]
        codes = info.pop("nclx_profile")
        color = convert_hdr_to_sdr(signal, codes["transfer_characteristics"], codes["color_primaries"])
        info |= {"icc_profile": None, "srgb": 0}
    else:
        color = convert_to_uint8(color, value_range)
    if alpha is not None:
        is_full_range = value_range is not None and value_range[0] == 0
        alpha = convert_to_uint8(alpha, value_range if is_full_range else (0, np.iinfo(alpha.dtype).max))
    image = create_image(color, alpha)
    image.info = info
    return image
