"""Any supported image as upright 8-bit RGB."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import ExifTags, Image

from popout.errors import make_unknown_name_error
from popout.images.color_profiles import convert_colors, find_color_profile, get_color_space
from popout.images.conversion import UINT16_RANGE, convert_to_uint8
from popout.images.decoding import MAX_PIXELS, ImageSource, apply_exif_orientation, get_exif_orientation, open_image
from popout.images.errors import DECODER_ERRORS
from popout.images.transparency import is_cutout_alpha

CHANNEL_ORDERS = ("rgb", "bgr")
STRIP_PIXELS = 1 << 17
TRANSPARENT_FILL_VALUE = 128  # replaces whatever color a file stores in its fully transparent pixels


@dataclass(frozen=True, eq=False)
class DecodedImage:
    """A decoded input image. Of the file's metadata it keeps only the color profile and the resolution.

    Attributes:
        rgb: uint8 (H, W, 3), upright.
        alpha: uint8 (H, W), or None if the image is opaque.
        profile: The ICC profile of `rgb`, or None for sRGB.
        dpi: The horizontal and vertical resolution, if the file states it.
        full_size: The file's (width, height), set only if `rgb` was decoded at a reduced scale.
    """

    rgb: np.ndarray
    alpha: np.ndarray | None = None
    profile: bytes | None = None
    dpi: tuple[float, float] | None = None
    full_size: tuple[int, int] | None = None

    @property
    def size(self) -> tuple[int, int]:
        """The upright (width, height) at full scale."""
        return self.full_size or (self.rgb.shape[1], self.rgb.shape[0])

    @cached_property
    def is_cutout(self) -> bool:
        """Whether `alpha` already outlines an object. Rounded corners or a transparent border do not count."""
        return self.alpha is not None and is_cutout_alpha(self.alpha)


def read_image(
    source: ImageSource | DecodedImage,
    *,
    max_pixels: int = MAX_PIXELS,
    min_size: int | None = None,
    channel_order: str = "rgb",
) -> DecodedImage:
    """Decode an image.

    Args:
        source: A path, a file's bytes, a binary file object, a PIL image, an (H, W) or (H, W, C) array, or a tensor,
            which may also be (C, H, W). Arrays and tensors hold integers from 0 to 255, uint16, or floats from 0 to 1.
        max_pixels: A larger image is refused from its header.
        min_size: Allows a JPEG file to be decoded at 1/2, 1/4 or 1/8 scale, which is several times faster, as long as
            both sides keep this many pixels.
        channel_order: The order of an array's or a tensor's channels: "rgb", or "bgr" for OpenCV's.

    Raises:
        ImageError: The source cannot be decoded. The message names it and the cause.
        UsageError: `channel_order` is unknown.
    """
    if channel_order not in CHANNEL_ORDERS:
        raise make_unknown_name_error("channel order", str(channel_order), CHANNEL_ORDERS)
    if isinstance(source, DecodedImage):
        return source
    with open_image(source, max_pixels, channel_order) as stored_image:
        stored_size, full_size = stored_image.size, None
        if min_size and stored_image is not source and stored_image.format in ("JPEG", "MPO"):
            stored_image.draft(None, (min_size, min_size))
            if stored_image.size != stored_size:
                full_size = stored_size if get_exif_orientation(stored_image) <= 4 else stored_size[::-1]
        image = _convert_gray_to_8_bits(apply_exif_orientation(stored_image))
        profile, dpi = find_color_profile(stored_image), _get_dpi(stored_image)
        alpha = None
        if image.has_transparency_data:
            image = image.convert("LA" if image.mode in ("1", "L", "LA", "La") else "RGBA")
            alpha_channel = image.getchannel("A")
            alpha = None if alpha_channel.getextrema() == (255, 255) else np.array(alpha_channel)
        color_space = get_color_space(profile)
        if (color_space, image.mode) in (("CMYK", "CMYK"), ("GRAY", "L"), ("GRAY", "LA")):
            image = convert_colors(image.convert(image.mode.removesuffix("A")), profile, None)
        rgb = _copy_to_array(image if image.mode == "RGB" else image.convert("RGB"))
    if alpha is not None:
        rgb[alpha == 0] = TRANSPARENT_FILL_VALUE
    return DecodedImage(rgb, alpha, profile if color_space == "RGB" else None, dpi, full_size)


def _convert_gray_to_8_bits(image: Image.Image) -> Image.Image:
    """Scale a 16-bit, 32-bit or float gray image, which `Image.convert` would clip. Other modes pass through."""
    if image.mode[0] not in "IF":
        return image
    values, value_range = np.asarray(image), image.info.get("value_range")
    if value_range is None and image.mode.startswith("I;16") and image.info.get("icc_profile"):
        value_range = UINT16_RANGE  # color management implies the data type's full range
    gray_image = Image.fromarray(convert_to_uint8(values, value_range))
    if "transparency" in image.info:
        gray_image.putalpha(Image.fromarray(values != image.info["transparency"]))
    return gray_image


def _copy_to_array(image: Image.Image) -> np.ndarray:
    """Copy in strips that fit in the CPU cache, because `np.array(image)` makes three full copies."""
    rgb = np.empty((image.height, image.width, 3), np.uint8)
    row_count = max(1, STRIP_PIXELS // image.width)
    for top in range(0, image.height, row_count):
        rgb[top : top + row_count] = np.asarray(image.crop((0, top, image.width, min(top + row_count, image.height))))
    return rgb


def _get_dpi(image: Image.Image) -> tuple[float, float] | None:
    try:
        horizontal, vertical = map(float, image.info.get("dpi") or _get_exif_dpi(image.getexif()))
    except DECODER_ERRORS:
        return None
    if not all(math.isfinite(value) and 1 < value < 65536 for value in (horizontal, vertical)):
        return None
    return (vertical, horizontal) if get_exif_orientation(image) > 4 else (horizontal, vertical)


def _get_exif_dpi(exif: Image.Exif) -> list[float]:
    """WebP, AVIF and HEIC store the resolution only in EXIF."""
    tags = ExifTags.Base
    units_per_inch = {2: 1, 3: 2.54}.get(exif.get(tags.ResolutionUnit, 2), 0)
    return [units_per_inch * float(exif.get(tag, 0)) for tag in (tags.XResolution, tags.YResolution)]
