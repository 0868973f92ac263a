"""Indexing of files by name, matching of names across directories, and lists of files for error messages."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from popout.errors import PopoutError
from popout.filesystem import walk_files
from popout.images.listing import EXTENSIONS

MAX_LISTED = 20
JPEG_EXTENSIONS = (".jpg", ".jpeg")
MASK_SUFFIX = re.compile(r"[-_. ](masks?|gt|seg|segmentation|labels?|alpha|matte)$", re.IGNORECASE)
OTHER_SUFFIX = re.compile(r"[-_. ](depth|images?|img|rgb)$", re.IGNORECASE)
PREFIX = re.compile(r"(?<![^/])(mask|gt|label|depth|image|img)[-_]", re.IGNORECASE)
INNER_EXTENSION = re.compile(f"({'|'.join(map(re.escape, sorted(EXTENSIONS)))})$", re.IGNORECASE)

Source = TypeVar("Source")


def index_images(
    directory: Path, *, skip: Path | None = None, extensions: Collection[str] = EXTENSIONS
) -> dict[str, list[Path]]:
    """Return the files under `directory`, outside `skip`, sorted by name.

    A name is the relative path without its extension, so `a.png` and `a.jpg` share one.
    """
    files, depth = defaultdict(list), len(directory.parts)
    for file in walk_files(directory, extensions, skip=skip):
        files[normalize_name("/".join(file.parts[depth:]).rpartition(os.extsep)[0])].append(file)
    return dict(sorted(files.items()))


def index_masks(directory: Path, *, skip: Path | None = None) -> dict[str, list[Path]]:
    """Return `index_images(directory)` without the JPEG files that have a lossless file of the same name."""
    return {
        name: [file for file in files if not is_jpeg(file)] or files
        for name, files in index_images(directory, skip=skip).items()
    }


def is_jpeg(file: Path) -> bool:
    return file.suffix.lower() in JPEG_EXTENSIONS


def normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC, because macOS and Linux encode accents differently."""
    return unicodedata.normalize("NFC", name)


def require_unique_stems(sources: Mapping[str, Sequence[Source]]) -> dict[str, Source]:
    """Return the only source of each name, or raise a `PopoutError` that lists the name collisions."""
    if collisions := [" and ".join(map(str, group)) for group in sources.values() if len(group) > 1]:
        raise PopoutError(format_multiline_list("These files share a name, so the choice is ambiguous", collisions))
    return {name: group[0] for name, group in sources.items()}


def rename_to_match(sources: Mapping[str, Source], names: Collection[str]) -> dict[str, Source]:
    """Return `sources` with each key replaced by the one of `names` that it corresponds to. Other keys are unchanged.

    Equal names match first. The rest match without a role affix or an inner extension (`x_mask`, `x.jpg`), where that
    is unambiguous. If nothing matches, one suffix that the keys share (`x_sal_fuse`) is removed.
    """
    unmatched_names = _group_by_base_name([name for name in names if name not in sources])
    renames = {}
    for base_name, keys in _group_by_base_name([key for key in sources if key not in names]).items():
        if len(keys) == len(unmatched_names.get(base_name, ())) == 1:
            renames[keys[0]] = unmatched_names[base_name][0]
    if not renames and not any(name in sources for name in names):
        renames = _match_common_suffix(sources, unmatched_names)
    return {renames.get(key, key): source for key, source in sources.items()}


def _group_by_base_name(names: Sequence[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        base_name = name
        for affix in (MASK_SUFFIX, INNER_EXTENSION, OTHER_SUFFIX, PREFIX):
            base_name = affix.sub("", base_name)
        groups[base_name].append(name)
    return groups


def _match_common_suffix(keys: Collection[str], names: Mapping[str, list[str]]) -> dict[str, str]:
    """Return {key: name} for the suffix that matches the most keys. It starts with a separator and has a letter."""
    matches: dict[str, dict[str, str]] = defaultdict(dict)
    for key in keys:
        for separator in re.finditer(r"[-_. ](?=[^/]*[^\W\d_][^/]*$)", key):
            (base_name,) = _group_by_base_name([key[: separator.start()]])
            if len(names.get(base_name, ())) == 1:
                matches[key[separator.start() :]][key] = names[base_name][0]
    best_count = max(map(len, matches.values()), default=0)
    suffixes = [suffix for suffix, renames in matches.items() if len(renames) == best_count]
    if len(suffixes) > 1:
        raise PopoutError(
            f"The file names have several suffixes ({format_inline_list(suffixes)}), so the choice is ambiguous. "
            "Keep the files of one suffix in a directory of their own."
        )
    return matches[suffixes[0]] if suffixes else {}


def format_inline_list(items: Sequence[object]) -> str:
    """Return the first `MAX_LISTED` items, separated by commas, and a count of the rest."""
    return ", ".join(_truncate_list(items))


def format_multiline_list(heading: str, items: Sequence[object]) -> str:
    """Return `heading` with the item count, then the first `MAX_LISTED` items on indented lines."""
    return "\n  ".join([f"{heading} ({len(items)}):", *_truncate_list(items)])


def _truncate_list(items: Sequence[object]) -> list[str]:
    remainder = [f"and {len(items) - MAX_LISTED} more"] if len(items) > MAX_LISTED else []
    return [*map(str, items[:MAX_LISTED]), *remainder]
