"""Finding the images in a directory."""

import os
from pathlib import Path

from popout.filesystem import walk_files

EXTENSIONS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"}
    | {".tif", ".tiff", ".bmp", ".gif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"}
)


def list_images(directory: str | os.PathLike) -> list[Path]:
    """Return the sorted paths of all images under `directory`, without hidden files and system directories."""
    return sorted(walk_files(Path(directory), EXTENSIONS))
