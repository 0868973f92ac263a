"""Readers for the annotation files that labeling tools export. Each module has a `read_annotations` function."""

from importlib import import_module
from pathlib import Path

from popout.datasets.annotations.shapes import Annotation

__all__ = ["Annotation", "detect_format", "read_annotations"]

# The format, its extension, and byte strings that its files contain. A truncated file still reaches its reader.
SIGNATURES = (
    ("labelme", ".json", (b'"shapes"', b'"imagePath"')),
    ("coco", ".json", (b'"images"', b'"file_name"')),
    ("label_studio", ".json", (b'"data"', b'"annotations"')),
    ("label_studio", ".json", (b'"annotation_id"', b'"annotator"')),
    ("labelme", ".json", (b'"shapes"', b'"points"')),
    ("cvat", ".xml", (b"<annotations",)),
)


def detect_format(path: Path) -> str | None:
    """Return the annotation format of the JSON or XML file at `path`, or None if it is not a known one."""
    candidates = [(name, markers) for name, extension, markers in SIGNATURES if path.suffix.lower() == extension]
    content = path.read_bytes() if candidates else b""
    return next((name for name, markers in candidates if all(marker in content for marker in markers)), None)


def read_annotations(path: Path, format_name: str) -> list[Annotation]:
    """Return one annotation for each image in the file at `path`. The format's module is imported on first use.

    Raises:
        PopoutError: The file is malformed.
    """
    return import_module(f"{__name__}.{format_name}").read_annotations(path)
