"""Reading uploaded files. An error names the form field whose file is at fault."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import BinaryIO

from fastapi import UploadFile

from popout.images import DecodedImage, ImageError, read_image, read_image_size


@contextmanager
def open_upload(upload: UploadFile, field_name: str) -> Iterator[BinaryIO]:
    """Yield the upload's file, rewound, and put `field_name` into the message of an `ImageError` from the block."""
    upload.file.seek(0)
    try:
        yield upload.file
    except ImageError as error:
        if field_name == "file":
            raise
        raise type(error)(str(error).replace("the image", f"the {field_name} image", 1)) from None


def check_image_headers(uploads: Mapping[str, UploadFile], max_pixels: int) -> None:
    """Raise `ImageError` for the first upload that is not an image or exceeds `max_pixels`, without decoding any."""
    for field_name, upload in uploads.items():
        with open_upload(upload, field_name) as file:
            read_image_size(file, max_pixels)


def decode_upload(upload: UploadFile, field_name: str, max_pixels: int) -> DecodedImage:
    with open_upload(upload, field_name) as file:
        return read_image(file, max_pixels=max_pixels)


def compute_upload_digest(upload: UploadFile | None) -> bytes | None:
    """Return the SHA-256 digest of the upload's content, or None if there is no upload."""
    if upload is None:
        return None
    upload.file.seek(0)
    return hashlib.sha256(upload.file.read()).digest()
