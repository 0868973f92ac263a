"""JPEG, including files that lack their end marker."""

import io
from typing import IO

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from popout.images.errors import ImageError
from popout.images.formats.common import ImageHeader

END_MARKER = b"\xff\xd9"
FILLER = bytes(range(1, 255))
# Arbitrary entropy-coded data, repeated after each restart marker so that it also follows a complete restart interval.
PADDING = FILLER + b"".join(bytes([0xFF, marker]) + FILLER for marker in range(0xD0, 0xD8))


def read_jpeg_header(file: IO[bytes]) -> ImageHeader:
    """Further frames of a multi-picture file are previews, depth maps or a second view, and are ignored."""
    image = JpegImageFile(file)  # `Image.open` would first import four other plugins

    def decode() -> Image.Image:
        file.seek(-len(END_MARKER), io.SEEK_END)
        if file.read() == END_MARKER:
            return image
        file.seek(0)
        content = file.read()
        header = io.BytesIO(content)
        JpegImageFile(header)  # stops at the first scan, past the markers of any thumbnail
        if content.find(END_MARKER, header.tell()) >= 0:  # followed by a trailer, such as a motion photo's video
            return image
        return _restore_end_marker(content.removesuffix(END_MARKER[:1]))

    return ImageHeader(image.size, decode, image.info.get("exif"))


def _restore_end_marker(content: bytes) -> Image.Image:
    """libjpeg silently fills in missing data. None is missing if padding the data does not change the pixels."""
    image, padded_image = (JpegImageFile(io.BytesIO(content + padding + END_MARKER)) for padding in (b"", PADDING))
    if image.tobytes() != padded_image.tobytes():
        raise ImageError("it is truncated")
    return image
