"""The one decoder: from a path, bytes, file object, PIL image, array or tensor to a validated PIL image."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Protocol, TypeAlias

from PIL import ExifTags, Image, UnidentifiedImageError

from popout.images.conversion import convert_array_to_image
from popout.images.errors import DECODER_ERRORS, ImageError, TooLargeError
from popout.images.formats.common import ImageHeader, open_still_image


class SupportsArray(Protocol):
    """A NumPy array or a torch tensor."""

    def __array__(self) -> Any: ...


ImageSource: TypeAlias = str | os.PathLike | bytes | bytearray | memoryview | IO[bytes] | Image.Image | SupportsArray

MAX_PIXELS = 500_000_000  # pixel-shift cameras reach 400 megapixels
EXIF_TRANSPOSE_METHODS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@contextmanager
def open_image(source: ImageSource, max_pixels: int = MAX_PIXELS, channel_order: str = "rgb") -> Iterator[Image.Image]:
    """Yield one still image in its stored orientation. Load its pixels inside the block.

    Palette indices and gray values of any bit depth are as stored. Color has 8 bits, and HDR is converted to sRGB.

    Args:
        source: A file's format is detected from its content. `convert_array_to_image` describes arrays and tensors.
        max_pixels: A larger image is refused from its header.
        channel_order: The order of an array's or a tensor's channels: "rgb" or "bgr".

    Raises:
        ImageError: The source cannot be decoded, here or inside the block. The message names it and the cause.
    """
    with _open_header(source, max_pixels, channel_order) as header:
        yield header.decode()


def read_image_size(source: ImageSource, max_pixels: int = MAX_PIXELS) -> tuple[int, int]:
    """Validate an image's header as `open_image` does, and return its stored (width, height) without decoding it."""
    with _open_header(source, max_pixels) as header:
        return header.size


def read_capture_time(source: ImageSource) -> str | None:
    """Return the EXIF capture time of a JPEG or HEIC file, if it has one, without decoding it."""
    with _open_header(source, MAX_PIXELS) as header:
        exif = Image.Exif()
        exif.load(header.exif or b"")
        return exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)


def raise_pillow_pixel_limit() -> None:
    """Raise Pillow's process-wide decompression bomb limit to `MAX_PIXELS`. Only commands call this."""
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS


def get_exif_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, 1 to 8, that remains to be applied to a loaded image. Damaged EXIF gives 1."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except DECODER_ERRORS:
        return 1
    return int(value) if value in EXIF_TRANSPOSE_METHODS else 1


def apply_exif_orientation(image: Image.Image) -> Image.Image:
    """Load the image and return it upright, as a viewer shows it."""
    image.load()  # Pillow's TIFF decoder applies the orientation itself, and removes the tag
    method = EXIF_TRANSPOSE_METHODS.get(get_exif_orientation(image))
    return image if method is None else image.transpose(method)


@contextmanager
def _open_header(source: ImageSource, max_pixels: int, channel_order: str = "rgb") -> Iterator[ImageHeader]:
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
    limit = f"the limit of {max_pixels / 1e6:g} megapixels"
    try:
        with ExitStack() as stack:
            if isinstance(source, Image.Image) or hasattr(source, "__array__"):
                image = source if isinstance(source, Image.Image) else convert_array_to_image(source, channel_order)
                header = ImageHeader(image.size, lambda: image)
            else:
                header = _read_header(_open_file(source, stack), max_pixels)
            width, height = header.size
            if width * height > max_pixels:
                raise TooLargeError(f"{width} x {height} pixels is over {limit}")
            if not width * height:
                raise ImageError("it has no pixels")
            yield header
    except ImageError as error:
        raise type(error)(f"Cannot read {name}: {error}.") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        if 2 * (Image.MAX_IMAGE_PIXELS or max_pixels) < max_pixels:
            limit = f"this program's PIL.Image.MAX_IMAGE_PIXELS; raise that to read up to {limit}"
        raise TooLargeError(f"Cannot read {name}: it is over {limit}.") from error
    except UnidentifiedImageError as error:
        raise ImageError(f"Cannot read {name}: it is not an image in a known format.") from error
    except (*DECODER_ERRORS, ArithmeticError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or truncated ({str(error).strip()})"
        raise ImageError(f"Cannot read {name}: {cause}.") from error


def _open_file(source: Any, stack: ExitStack) -> IO[bytes]:
    """Return a seekable binary file at offset 0."""
    if isinstance(source, str | os.PathLike):
        file = stack.enter_context(Path(source).open("rb"))  # noqa: SIM115
        return file if file.seekable() else io.BytesIO(file.read())
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if isinstance(source, io.TextIOBase):
        raise ImageError("the file object is in text mode; open it with 'rb'")
    if hasattr(source, "read"):
        return io.BytesIO(source.read())
    raise ImageError(
        f"expected a path, bytes, a file object, a PIL image, an array or a tensor, but got {type(source).__name__}"
    )


def _read_header(file: IO[bytes], max_pixels: int) -> ImageHeader:
    """Select the reader by the file's signature. Each is imported on first use, to keep start-up short."""
    signature = file.read(32)
    file.seek(0)
    if not signature:
        raise ImageError("it is empty")
    if signature.startswith(b"\xff\xd8\xff"):
        from popout.images.formats.jpeg import read_jpeg_header

        return read_jpeg_header(file)
    if signature.startswith(b"\x89PNG"):
        from popout.images.formats.png import read_png_header

        return read_png_header(file)
    if signature.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        from popout.images.formats.tiff import read_tiff_header

        return read_tiff_header(file, max_pixels)
    if signature[4:8] == b"ftyp":
        from popout.images.formats.heif import HEIC_BRANDS, read_avif_header, read_heic_header

        is_heic = any(brand in signature for brand in HEIC_BRANDS)
        return read_heic_header(file) if is_heic else read_avif_header(file)
    image = open_still_image(file, ("BMP", "GIF", "PPM", "WEBP", "JPEG2000"))
    return ImageHeader(image.size, lambda: image)
