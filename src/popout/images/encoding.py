"""Encoding rendered pixels as PNG, WebP, JPEG, TIFF or AVIF."""

import io
import os
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from popout.errors import UsageError, make_unknown_name_error
from popout.images.compositing import flatten_alpha
from popout.images.errors import ImageError
from popout.images.png import encode_png

# By format. The first suffix is the one that popout writes.
SUFFIXES = {
    "png": (".png",),
    "webp": (".webp",),
    "jpeg": (".jpg", ".jpeg"),
    "tiff": (".tif", ".tiff"),
    "avif": (".avif",),
}
FORMATS_BY_SUFFIX = {suffix: name for name, suffixes in SUFFIXES.items() for suffix in suffixes}
MAX_SIDE = {"webp": 16383, "jpeg": 65500, "avif": 16384}
DEFAULT_QUALITY = {"webp": 92, "jpeg": 92, "avif": 80}  # the other formats are lossless
MIN_FULL_CHROMA_QUALITY = {"jpeg": 90, "avif": 80}
AVIF_SPEED = 8  # of 0 to 10
TIFF_HORIZONTAL_PREDICTOR = 2


@dataclass(frozen=True, eq=False)
class RenderedImage:
    """An output image. These fields are all that reaches a file: no location, camera data or thumbnail.

    Attributes:
        pixels: uint8 (H, W) gray, (H, W, 3) RGB, or (H, W, 4) RGB with straight alpha.
        profile: The ICC profile, or None for sRGB.
        dpi: The horizontal and vertical resolution.
    """

    pixels: np.ndarray
    profile: bytes | None = None
    dpi: tuple[float, float] | None = None

    def to_pil(self) -> Image.Image:
        """Return a PIL image with the profile and resolution in its `info`."""
        image = Image.fromarray(self.pixels)
        image.info.update({key: value for key, value in (("icc_profile", self.profile), ("dpi", self.dpi)) if value})
        return image


@dataclass(frozen=True)
class EncodeOptions:
    """How an image is encoded. An invalid value raises `UsageError`.

    Attributes:
        format: "png", "webp", "jpeg", "tiff" or "avif", in any case. "jpg" and "tif" are accepted too.
        quality: 1 to 100, for WebP, JPEG and AVIF. Without it, gray WebP and AVIF, and WebP with alpha, are lossless.
    """

    format: str = "png"
    quality: int | None = None

    def __post_init__(self) -> None:
        name = FORMATS_BY_SUFFIX.get(f".{self.format}".lower())
        if name is None:
            raise make_unknown_name_error("format", str(self.format), SUFFIXES)
        object.__setattr__(self, "format", name)
        if self.quality is None:
            return
        if not isinstance(self.quality, Integral) or isinstance(self.quality, bool) or not 1 <= self.quality <= 100:
            raise UsageError(f"The quality must be an integer from 1 to 100, not {self.quality!r}.")
        if name not in DEFAULT_QUALITY:
            raise UsageError(f"{name.upper()} is lossless. A quality needs the format webp, jpeg or avif.")
        object.__setattr__(self, "quality", int(self.quality))

    @property
    def suffix(self) -> str:
        """The file extension, with the dot."""
        return SUFFIXES[self.format][0]

    @property
    def media_type(self) -> str:
        """The value of an HTTP Content-Type header."""
        return f"image/{self.format}"


def get_image_format(path: str | os.PathLike) -> str:
    """Return the format that the extension of `path` selects, or raise `UsageError`."""
    if name := FORMATS_BY_SUFFIX.get(Path(path).suffix.lower()):
        return name
    known_suffixes = ", ".join(suffixes[0] for suffixes in SUFFIXES.values())
    raise UsageError(f"Cannot write {path}: an image's name must end in one of {known_suffixes}.")


def encode_image(image: RenderedImage, options: EncodeOptions | None = None) -> bytes:
    """Return the bytes of an image file, a PNG by default. JPEG has no alpha, so it is composited over white.

    Raises:
        ImageError: The image is larger than the format allows.
    """
    options, pixels = options or EncodeOptions(), image.pixels
    if options.format == "png":
        return encode_png(pixels, image.profile, image.dpi)
    if options.format in MAX_SIDE and max(pixels.shape[:2]) > MAX_SIDE[options.format]:
        raise ImageError(
            f"The format {options.format} holds at most {MAX_SIDE[options.format]} pixels a side, but the image is "
            f"{pixels.shape[1]} x {pixels.shape[0]}. Write a PNG, or set a maximum size."
        )
    file = io.BytesIO()
    pil_image = Image.fromarray(flatten_alpha(pixels) if options.format == "jpeg" else pixels)
    pil_image.save(file, options.format, **_get_save_parameters(image, options))
    return file.getvalue()


def _get_save_parameters(image: RenderedImage, options: EncodeOptions) -> dict[str, Any]:
    """Return the keyword arguments of `PIL.Image.Image.save`."""
    parameters: dict[str, Any] = {"icc_profile": image.profile}
    if image.dpi:
        is_in_exif = options.format in ("webp", "avif")  # these formats have no field for the resolution
        parameters |= {"exif": _create_resolution_exif(image.dpi)} if is_in_exif else {"dpi": image.dpi}
    if options.format == "tiff":
        return parameters | {
            "compression": "tiff_lzw",
            "tiffinfo": {ExifTags.Base.Predictor: TIFF_HORIZONTAL_PREDICTOR},
        }
    quality = options.quality or DEFAULT_QUALITY[options.format]
    if options.format == "webp":
        if options.quality is None and image.pixels.shape[2:] != (3,):
            return parameters | {"lossless": True, "exact": True, "method": 1, "quality": 0}  # quality means effort
        return parameters | {"quality": quality}
    subsampling = "4:4:4" if quality >= MIN_FULL_CHROMA_QUALITY[options.format] else "4:2:0"
    if options.format == "avif":
        parameters["speed"] = AVIF_SPEED
        if image.pixels.ndim == 2:
            quality, subsampling = options.quality or 100, "4:0:0"
    return parameters | {"quality": quality, "subsampling": subsampling}


def _create_resolution_exif(dpi: tuple[float, float]) -> Image.Exif:
    exif = Image.Exif()
    exif.update({ExifTags.Base.XResolution: dpi[0], ExifTags.Base.YResolution: dpi[1], ExifTags.Base.ResolutionUnit: 2})
    return exif
