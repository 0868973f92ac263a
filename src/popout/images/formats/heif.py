"""HEIC and AVIF, which are both HEIF containers."""

import io
import struct
from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL import Image

from popout.errors import require_extra
from popout.images.errors import ImageError
from popout.images.formats.common import ImageHeader, create_8_bit_image, is_hdr, open_still_image

HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")


def read_heic_header(file: IO[bytes]) -> ImageHeader:
    """Read the primary image. pillow-heif's Pillow plugin is not registered, because that is process-wide."""
    with require_extra("heic"):
        import pillow_heif

    container = pillow_heif.open_heif(file, convert_hdr_to_8bit=False)

    def decode() -> Image.Image:
        pixels = np.asarray(container)  # libheif has applied the crop, rotation and mirroring
        image = create_8_bit_image(pixels, container.info, (0, np.iinfo(pixels.dtype).max))
        if container.premultiplied_alpha and image.mode == "RGBA":
            image = Image.frombytes("RGBa", image.size, image.tobytes()).convert("RGBA")
            image.info = dict(container.info)
        pillow_heif.set_orientation(image.info)  # the EXIF tag only repeats that rotation
        return image

    return ImageHeader(container.size, decode, container.info.get("exif"))


def read_avif_header(file: IO[bytes]) -> ImageHeader:
    """Pillow reports neither the CICP codes nor the crop box, and decodes only to 8 bits."""
    content = file.read()
    stored_image = open_still_image(io.BytesIO(content), ("AVIF",))
    properties = _read_primary_properties(content)
    info, bit_depth = stored_image.info, 8
    for box_type, payload in properties:
        if box_type == b"colr" and payload.startswith(b"nclx"):
            primaries, transfer = struct.unpack_from(">HH", payload, 4)
            info["nclx_profile"] = {"color_primaries": primaries, "transfer_characteristics": transfer}
        elif box_type == b"pixi":
            bit_depth = payload[5]
        elif box_type == b"av1C":
            bit_depth = 12 if payload[2] & 0x20 else 10 if payload[2] & 0x40 else 8

    def decode() -> Image.Image:
        image = stored_image
        if is_hdr(info):
            import imagecodecs

            image = create_8_bit_image(imagecodecs.avif_decode(content), info, (0, (1 << bit_depth) - 1))
        for box_type, payload in properties:
            if box_type == b"clap":
                image = image.crop(_compute_crop_box(payload, image.size))
        return image

    return ImageHeader(stored_image.size, decode)


def _compute_crop_box(clean_aperture: bytes, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """A `clap` box holds four fractions: the width, the height, and the x and y offsets from the image's center."""
    terms = struct.unpack(">IIIIiIiI", clean_aperture)
    if not all(terms[1::2]):
        raise ImageError("its crop box has a denominator of 0")
    width, height, x_offset, y_offset = (terms[index] / terms[index + 1] for index in range(0, 8, 2))
    left, top = int((size[0] - width) / 2 + x_offset), int((size[1] - height) / 2 + y_offset)
    right, bottom = left + round(width), top + round(height)
    if not (0 <= left < right <= size[0] and 0 <= top < bottom <= size[1]):
        raise ImageError(f"its crop box {left, top, right, bottom} is outside its {size[0]} x {size[1]} pixels")
    return left, top, right, bottom


def _read_primary_properties(content: bytes) -> list[tuple[bytes, bytes]]:
    """Return the type and payload of each property box of the primary item (ISO/IEC 23008-12, section 9.3)."""
    meta = dict(_iterate_boxes(dict(_iterate_boxes(content)).get(b"meta", b"")[4:]))
    if b"pitm" not in meta:
        return []
    primary_id = int.from_bytes(meta[b"pitm"][4:])
    item_properties = dict(_iterate_boxes(meta[b"iprp"]))
    properties = list(_iterate_boxes(item_properties[b"ipco"]))
    associations = io.BytesIO(item_properties[b"ipma"])
    version, _, flags, item_count = struct.unpack(">BBHI", associations.read(8))
    id_bytes, index_bytes, index_mask = 4 if version else 2, *((2, 0x7FFF) if flags & 1 else (1, 0x7F))
    for _ in range(item_count):
        item_id, property_count = int.from_bytes(associations.read(id_bytes)), associations.read(1)[0]
        indices = [int.from_bytes(associations.read(index_bytes)) & index_mask for _ in range(property_count)]
        if item_id == primary_id:
            return [properties[index - 1] for index in indices if index]
    return []


def _iterate_boxes(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and payload of each ISO base media file format box."""
    start = 0
    while start + 8 <= len(content):
        (size, box_type), header_size = struct.unpack_from(">I4s", content, start), 8
        if size == 1:
            size, header_size = int.from_bytes(content[start + 8 : start + 16]), 16
        end = start + size if size >= header_size else len(content)
        yield box_type, content[start + header_size : end]
        start = end
