"""TIFF. tifffile reads the page structure and the samples that Pillow has no mode for."""

from typing import IO, Any

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from popout.images.color_profiles import convert_colors
from popout.images.conversion import convert_to_uint8, create_image, infer_value_range
from popout.images.errors import ImageError
from popout.images.formats.common import ImageHeader

COLOR_CHANNEL_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
JPEG_COMPRESSIONS = (tifffile.COMPRESSION.OJPEG, tifffile.COMPRESSION.JPEG)
MAX_SAMPLES_PER_PIXEL = 8
MAX_THUMBNAIL_SIDE = 256
PREVIEW_GRID = (8, 8)
MIN_PREVIEW_CORRELATION = 0.9


def read_tiff_header(file: IO[bytes], max_pixels: int) -> ImageHeader:
    """Read the only full-resolution page. `max_pixels` limits the pages that are decoded to identify previews."""
    pages = [page for page in (each.aspage() for each in tifffile.TiffFile(file).pages) if not page.is_mask]
    if not pages:
        raise ImageError("it is a truncated or empty TIFF")
    page = max(pages, key=lambda page: (not page.is_reduced, page.imagewidth * page.imagelength))
    if page.is_dng or page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):
        raise ImageError("it is a camera RAW file; export it as a JPEG, PNG or TIFF")
    if page.samplesperpixel > MAX_SAMPLES_PER_PIXEL:
        raise ImageError(f"it has {page.samplesperpixel} channels, over the limit of {MAX_SAMPLES_PER_PIXEL}")
    for each_page in pages:  # a small file can declare tiles or strips that would be allocated before they are read
        tile_pixel_count = each_page.tilewidth * each_page.tilelength * each_page.tiledepth
        if tile_pixel_count > max_pixels or max(each_page.databytecounts, default=0) > page.parent.filehandle.size:
            raise ImageError("it is damaged or truncated (its tiles are larger than the file or the pixel limit)")
    is_within_limit = page.imagewidth * page.imagelength <= max_pixels
    is_stack = page.imagedepth > 1 or (page.parent.imagej_metadata or {}).get("images", 1) > 1
    if is_stack or (is_within_limit and not all(other is page or _is_preview(other, page) for other in pages)):
        raise ImageError("it is a TIFF of several pages; save each page as its own file")
    return ImageHeader((page.imagewidth, page.imagelength), lambda: _decode_page(page, file))


def _is_preview(page: Any, main_page: Any) -> bool:
    """A preview is flagged as one, or is a smaller page that shows the same picture."""
    if page.is_reduced:
        return True
    if 2 * page.imagewidth * page.imagelength > main_page.imagewidth * main_page.imagelength:
        return False
    has_same_shape = abs(page.imagewidth * main_page.imagelength / main_page.imagewidth - page.imagelength) <= 2
    if not has_same_shape and max(page.imagewidth, page.imagelength) > MAX_THUMBNAIL_SIDE:
        return False
    preview, main = (_compute_brightness_grid(each_page) for each_page in (page, main_page))
    return bool(preview @ main >= MIN_PREVIEW_CORRELATION * np.linalg.norm(preview) * np.linalg.norm(main))


def _compute_brightness_grid(page: Any) -> np.ndarray:
    image = _decode_page(page, page.parent.filehandle)
    image = image.convert("F" if image.mode[0] in "IF" else "L")
    grid = np.nan_to_num(np.asarray(image.resize(PREVIEW_GRID, Image.Resampling.BOX), np.float64)).ravel()
    return grid - grid.mean()


def _decode_page(page: Any, file: IO[bytes]) -> Image.Image:
    if page.photometric not in COLOR_CHANNEL_COUNTS or page.bitspersample == 1 or page.compression in JPEG_COMPRESSIONS:
        pillow_image = Image.open(file, formats=("TIFF",))  # palette, YCbCr, bilevel or JPEG-compressed
        pillow_image.seek(page.index)
        return pillow_image
    samples = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, H, W, interleaved samples)
    samples = np.moveaxis(samples, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    channel_count = COLOR_CHANNEL_COUNTS[page.photometric]
    if channel_count == 1 and samples.shape[2] == 3 and not any(page.extrasamples):
        channel_count = 3  # RGB that a scientific writer labeled as three gray samples
    color, alpha = samples[..., :channel_count], None
    alpha_type = (page.extrasamples or (EXTRASAMPLE.UNASSALPHA,))[0]
    if samples.shape[2] > channel_count and alpha_type != EXTRASAMPLE.UNSPECIFIED:
        alpha = convert_to_uint8(samples[..., channel_count], _get_value_range(page, samples[..., channel_count]))
    image = _create_color_image(page, color, keep_depth=alpha is None)
    _copy_metadata(page, image)
    return image if alpha is None else _attach_alpha(image, alpha, alpha_type == EXTRASAMPLE.ASSOCALPHA)


def _get_value_range(page: Any, samples: np.ndarray) -> tuple[float, float]:
    """Return the values of black and white: from the tags where they determine them, else from the samples."""
    if samples.dtype.kind != "u":
        return infer_value_range(samples)
    type_maximum = (1 << page.bitspersample) - 1
    declared_maximum = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    if declared_maximum in (1023, 4095, 16383) and samples.max() <= declared_maximum:
        return 0, declared_maximum
    if page.bitspersample not in (16, 32, 64) or page.iccprofile or page.photometric == PHOTOMETRIC.SEPARATED:
        return 0, type_maximum
    return infer_value_range(samples)


def _create_color_image(page: Any, color: np.ndarray, keep_depth: bool) -> Image.Image:
    """With `keep_depth`, gray samples keep their stored values, which masks and depth maps need."""
    size = page.imagewidth, page.imagelength
    if page.photometric == PHOTOMETRIC.CIELAB:  # lightness is unsigned and the other two are signed, as in Pillow
        high_bytes = (color >> page.bitspersample - 8).astype(np.uint8)
        return Image.frombytes("LAB", size, high_bytes.tobytes()).convert("RGB")
    value_range = _get_value_range(page, color)
    if keep_depth and color.shape[2] == 1 and page.photometric == PHOTOMETRIC.MINISBLACK and page.bitspersample > 8:
        fits_int32 = color.dtype.kind != "f" and color.min() >= -(2**31) and color.max() < 2**31
        stored_type = np.uint16 if color.dtype == np.uint16 else np.int32 if fits_int32 else np.float32
        image = Image.fromarray(color[..., 0].astype(stored_type))
        image.info["value_range"] = value_range
        return image
    color = convert_to_uint8(color, value_range)
    if page.photometric == PHOTOMETRIC.SEPARATED:
        return Image.frombytes("CMYK", size, color.tobytes())
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        color = 255 - color
    return create_image(color[..., 0] if color.shape[2] == 1 else color)


def _attach_alpha(image: Image.Image, alpha: np.ndarray, is_premultiplied: bool) -> Image.Image:
    info = image.info
    if image.mode == "CMYK":
        image = convert_colors(image, info.pop("icc_profile", None), None)
    straight_mode = f"{image.mode}A"
    mode = f"{image.mode}a" if is_premultiplied else straight_mode
    image = Image.merge(mode, (*image.split(), Image.fromarray(alpha))).convert(straight_mode)
    image.info = info
    return image


def _copy_metadata(page: Any, image: Image.Image) -> None:
    tags, exif = page.tags, Image.Exif()
    exif[ExifTags.Base.Orientation] = int(tags.valueof("Orientation", 1))
    image.info["exif"] = exif.tobytes()
    if page.iccprofile:
        image.info["icc_profile"] = page.iccprofile
    if "XResolution" in tags and page.resolutionunit != tifffile.RESUNIT.NONE:
        image.info["dpi"] = page.get_resolution(tifffile.RESUNIT.INCH)
    fractions = (*tags.valueof("WhitePoint", ()), *tags.valueof("PrimaryChromaticities", ()))
    if len(fractions) == 16 and all(fractions[1::2]):
        image.info["chromaticity"] = tuple(np.divide(fractions[::2], fractions[1::2]).tolist())
