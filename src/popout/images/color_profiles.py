"""ICC profiles. An image stays in its own RGB space, and whatever is composited with it is converted to that space."""

import io
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image

from popout.images.errors import DECODER_ERRORS

BT709_PRIMARIES = 1
D65 = (0.3127, 0.3290)
# By ITU-T H.273 code: the x and y of white, red, green and blue, in the order of PNG's cHRM chunk.
CHROMATICITIES: dict[int, tuple[float, ...]] = {
    BT709_PRIMARIES: (*D65, 0.640, 0.330, 0.300, 0.600, 0.150, 0.060),
    4: (0.310, 0.316, 0.670, 0.330, 0.210, 0.710, 0.140, 0.080),  # BT.470 System M
    5: (*D65, 0.640, 0.330, 0.290, 0.600, 0.150, 0.060),  # BT.601, 625 lines
    6: (*D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070),  # BT.601, 525 lines
    7: (*D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070),  # SMPTE 240M
    9: (*D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),  # BT.2020
    11: (0.314, 0.351, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),  # DCI-P3
    12: (*D65, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),  # Display P3
}
SRGB_CHROMATICITIES = CHROMATICITIES[BT709_PRIMARIES]
ADOBE_RGB_CHROMATICITIES = (*D65, 0.640, 0.330, 0.210, 0.710, 0.150, 0.060)
ADOBE_RGB_GAMMA = 563 / 256
TRANSFER_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}  # by H.273 code; viewers show the other SDR codes as sRGB
EXIF_SRGB, EXIF_ADOBE_RGB = 1, 2
ICC_DATE_BYTES = slice(24, 36)


def get_color_space(profile: object) -> str | None:
    """Return the color space of an ICC profile ("RGB", "GRAY", "CMYK", ...), or None if `profile` is not one."""
    if isinstance(profile, bytes) and profile[36:40] == b"acsp":
        return profile[16:20].decode("latin-1").strip()
    return None


def convert_colors(image: Image.Image, source: bytes | None, target: bytes | None) -> Image.Image:
    """Convert `image` from the ICC profile `source` to RGB in the profile `target`. None stands for sRGB."""
    if source != target:
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):  # viewers also ignore a damaged profile
            source_profile, target_profile = (
                io.BytesIO(profile) if profile else ImageCms.createProfile("sRGB") for profile in (source, target)
            )
            image = ImageCms.profileToProfile(image, source_profile, target_profile, outputMode="RGB") or image
    return image if image.mode == "RGB" else image.convert("RGB")


def find_color_profile(image: Image.Image) -> bytes | None:
    """Return the image's ICC profile, or one that is equivalent to its other color tags. None stands for sRGB.

    The other tags are CICP codes (`info["nclx_profile"]`, as pillow-heif names them), PNG's gAMA and cHRM chunks, and
    the EXIF tags with which cameras mark Adobe RGB.
    """
    info = image.info
    if get_color_space(info.get("icc_profile")):
        return info["icc_profile"]
    if codes := info.get("nclx_profile"):
        chromaticities = CHROMATICITIES.get(codes["color_primaries"], SRGB_CHROMATICITIES)
        return create_rgb_profile(chromaticities, TRANSFER_GAMMAS.get(codes["transfer_characteristics"]))
    if "srgb" in info:
        return None
    if info.get("gamma") or "chromaticity" in info:
        gamma = 1 / info["gamma"] if info.get("gamma") else None
        return create_rgb_profile(tuple(info.get("chromaticity", SRGB_CHROMATICITIES)), gamma)
    return create_rgb_profile(ADOBE_RGB_CHROMATICITIES, ADOBE_RGB_GAMMA) if _is_adobe_rgb(image) else None


@lru_cache(maxsize=16)
def create_rgb_profile(chromaticities: tuple[float, ...], gamma: float | None = None) -> bytes | None:
    """Return the ICC profile of an RGB space, or None if the space is sRGB or its parameters are invalid.

    Args:
        chromaticities: The x and y of white, red, green and blue.
        gamma: The exponent of the transfer function, or None for sRGB's curve.
    """
    if len(chromaticities) != 8 or not all(0 < y < 1 for y in chromaticities[1::2]) or not 0.1 < (gamma or 1) < 10:
        return None
    if np.allclose(chromaticities, SRGB_CHROMATICITIES, atol=0.005) and (gamma is None or abs(gamma - 2.2) < 0.05):
        return None
    import imagecodecs

    signal = np.linspace(0, 1, 256)
    light = signal**gamma if gamma else np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    points = [(x, y, 1.0) for x, y in zip(chromaticities[::2], chromaticities[1::2], strict=True)]
    try:
        profile = bytearray(
            imagecodecs.cms_profile(
                "rgb",
                whitepoint=points[0],
                primaries=[value for point in points[1:] for value in point],
                transferfunction=np.rint(65535 * light).astype(np.uint16),
            )
        )
    except imagecodecs.CmsError:  # collinear primaries
        return None
    profile[ICC_DATE_BYTES] = bytes.fromhex("07d000010001000000000000")  # constant, for reproducible output files
    return bytes(profile)


def _is_adobe_rgb(image: Image.Image) -> bool:
    """DCF marks Adobe RGB as an uncalibrated color space with the interoperability index R03."""
    with suppress(*DECODER_ERRORS):
        exif = image.getexif()
        color_space = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace)
        if color_space in (EXIF_SRGB, EXIF_ADOBE_RGB):
            return color_space == EXIF_ADOBE_RGB
        return exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03"
    return False
