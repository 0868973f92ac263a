"""The names of downloaded files."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PureWindowsPath
from urllib.parse import quote, unquote

MAX_STEM_BYTES = 200  # in UTF-8; most file systems allow 255 for the whole name


def get_safe_stem(upload_name: str | None) -> str:
    """Return the stem of an uploaded file's name, without directories and characters that file systems reject."""
    return _sanitize_name(PureWindowsPath(_unescape_name(upload_name)).stem) or "photo"


def make_unique_names(upload_names: Iterable[str | None]) -> Iterator[str]:
    """Yield a safe name for each upload. Names that collide, ignoring case, get the suffixes -2, -3 and so on."""
    used_names: set[str] = set()
    for upload_name in upload_names:
        extension = _sanitize_name(PureWindowsPath(_unescape_name(upload_name)).suffix[:10])
        stem, suffix = get_safe_stem(upload_name), f".{extension}" if extension else ""
        name, number = stem + suffix, 1
        while name.casefold() in used_names:
            number += 1
            name = f"{stem}-{number}{suffix}"
        used_names.add(name.casefold())
        yield name


def format_content_disposition(name: str, disposition_type: str = "inline") -> str:
    """Return an RFC 6266 header value, with an ASCII fallback for a non-ASCII `name`."""
    ascii_name = re.sub(r"[^\w .()-]", "_", name, flags=re.ASCII)
    value = f'{disposition_type}; filename="{ascii_name}"'
    return value if ascii_name == name else f"{value}; filename*=UTF-8''{quote(name, safe='')}"


def _unescape_name(upload_name: str | None) -> str:
    """Browsers and curl percent-encode these three characters, and no others, in a multipart file name."""
    return re.sub("%22|%0D|%0A", lambda match: unquote(match[0]), upload_name or "")


def _sanitize_name(name: str) -> str:
    name = name.replace('"', "'")
    name = "".join(character if character.isprintable() and character not in "<>:|?*" else "_" for character in name)
    return name.encode()[:MAX_STEM_BYTES].decode(errors="ignore").strip(". ")
