"""Recognizing an input across jobs, so that its output is never confused with that of another file of the same name."""

import os
import zlib
from contextlib import suppress
from hashlib import blake2s
from pathlib import Path

from msgspec import Struct

from popout.errors import PopoutError
from popout.images.decoding import read_capture_time

BLOCK_BYTES = 1 << 20
CAMERA_EXTENSIONS = (".jpg", ".jpeg", ".heic", ".heif", ".hif")


class InputIdentity(Struct, frozen=True):
    """Digests only, because the journal is copied along with the outputs and must not disclose paths or EXIF data."""

    location: str  # of the resolved path
    content: str | None  # of the size and checksum; None for a named pipe
    capture_time: str | None


def identify_input(path: Path) -> InputIdentity:
    return InputIdentity(compute_location_digest(path), compute_content_digest(path), compute_capture_digest(path))


def compute_fingerprint(*parts: object) -> str:
    """Return a digest that changes with any part. A `Path` stands for its file's content, which is not read.

    The inode change time catches an edit that keeps the size and restores the modification time.
    """
    stamps = [
        (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        for status in (part.stat() for part in parts if isinstance(part, Path))
    ]
    values = [part for part in parts if not isinstance(part, Path)]
    return blake2s(ascii((stamps, values)).encode(), digest_size=12).hexdigest()


def compute_location_digest(path: Path) -> str:
    return compute_fingerprint(os.path.normcase(os.path.realpath(path)))


def compute_content_digest(path: Path) -> str | None:
    with suppress(OSError):
        if path.is_file():
            return compute_fingerprint(path.stat().st_size, compute_checksum(path))
    return None


def compute_capture_digest(path: Path) -> str | None:
    """An edit keeps a photo's EXIF capture time, whereas a new photo on a reused memory card has a different one."""
    if path.suffix.lower() in CAMERA_EXTENSIONS and path.is_file():
        with suppress(PopoutError):
            if capture_time := read_capture_time(path):
                return compute_fingerprint(capture_time)
    return None


def compute_checksum(path: Path) -> int:
    """Return the CRC-32 of a file's content."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum
