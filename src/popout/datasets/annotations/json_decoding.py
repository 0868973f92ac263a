"""Typed JSON decoding for the annotation readers."""

from pathlib import Path
from typing import Any

import msgspec


def decode_json(content: bytes | str, document_type: Any) -> Any:
    """Decode `content` as `document_type`, or raise `ValueError`. Integers may be written as strings or floats."""
    try:
        return msgspec.json.decode(content, type=document_type, strict=False)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error


def read_json(path: Path, document_type: Any) -> Any:
    """Decode the UTF-8 file at `path` with `decode_json`."""
    return decode_json(path.read_text("utf-8-sig"), document_type)
