"""Image sequences: one numbered image file per frame."""

import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from itertools import count
from pathlib import Path

from popout.concurrency import map_bounded
from popout.errors import UsageError
from popout.filesystem import check_not_input, get_temporary_path, lock_directory, write_atomically
from popout.images import EncodeOptions, RenderedImage, encode_image, read_image
from popout.images.listing import EXTENSIONS
from popout.video.formats import FRAME_NUMBER
from popout.video.source import Frame, VideoError, VideoSource, convert_to_srgb_array


def open_sequence(path: Path, frame_rate: Fraction) -> VideoSource:
    """Read the files that match a pattern such as `frames/%04d.png`, or a directory's images, in numeric order."""
    numbered_paths = {} if path.is_dir() else find_frames(path)
    paths = _list_directory(path) if path.is_dir() else list(numbered_paths.values())
    if not paths:
        raise VideoError(f"Cannot read {path}: there are no such images.")
    frames = (
        Frame(convert_to_srgb_array(read_image(frame_path)), index / frame_rate, 1 / frame_rate)
        for index, frame_path in enumerate(paths)
    )
    return VideoSource(
        frames=frames,
        frame_rate=frame_rate,
        time_base=1 / frame_rate,
        name=str(path),
        frame_count=len(paths),
        paths=paths,
        frame_numbers=list(numbered_paths) or None,
    )


def find_frames(pattern: Path) -> dict[int, Path]:
    """Return the existing files that match `pattern`, by increasing frame number."""
    prefix, _, suffix = _split_pattern(pattern)
    expression = re.compile(f"{re.escape(prefix)}([0-9]+){re.escape(suffix)}")
    matches = (expression.fullmatch(path.name) for path in pattern.parent.glob("*"))
    paths = {number: get_frame_path(pattern, number) for number in sorted(int(match[1]) for match in matches if match)}
    return {number: path for number, path in paths.items() if path.exists()}


def get_frame_path(pattern: Path, number: int) -> Path:
    prefix, digit_count, suffix = _split_pattern(pattern)
    return pattern.with_name(f"{prefix}{number:0{digit_count}}{suffix}")


def _split_pattern(pattern: Path) -> tuple[str, int, str]:
    *_, match = FRAME_NUMBER.finditer(pattern.name)
    return pattern.name[: match.start()], int(match[1] or 1), pattern.name[match.end() :]


def _list_directory(directory: Path) -> list[Path]:
    """Natural order, in which `9.png` precedes `10.png`."""
    paths = [path for path in directory.glob("[!.]*") if path.suffix.lower() in EXTENSIONS and path.is_file()]
    return sorted(paths, key=lambda path: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), path.name))


def write_sequence(
    source: VideoSource,
    frames: Iterator[Frame],
    pattern: Path,
    encode_options: EncodeOptions,
    *,
    overwrite: bool,
    worker_count: int,
) -> None:
    """Write one file per frame, numbered as the input is or from 1.

    The files of a live source appear one by one; otherwise all appear at the end. If files match `pattern` already,
    this raises `UsageError`, or, with `overwrite`, replaces all of them, so that two sequences are never mixed.
    """
    staging_directory = get_temporary_path(pattern)

    def check_existing_frames() -> set[Path]:
        paths = list(find_frames(pattern).values())
        input_paths = {path.resolve(): path for path in source.paths}
        for path in paths:
            check_not_input(path, [input_paths.get(path.resolve())])
        if paths and not overwrite:
            raise UsageError(f"{paths[0]} already exists. Choose another directory, or set --overwrite.")
        return set(paths)

    def write_frame(item: tuple[int, Frame]) -> Path:
        path = get_frame_path(pattern, item[0])
        content = encode_image(RenderedImage(item[1].pixels), encode_options)  # type: ignore[arg-type]
        write_atomically(path if source.is_live else staging_directory / path.name, content)
        return path

    with lock_directory(pattern.parent), ExitStack() as stack:
        stack.callback(shutil.rmtree, staging_directory, ignore_errors=True)
        stale_paths = check_existing_frames()
        items = zip(source.frame_numbers or count(1), frames, strict=False)
        paths = list(map(write_frame, items) if source.is_live else map_bounded(write_frame, items, worker_count))
        if not source.is_live:
            stale_paths = check_existing_frames()  # a file may have been saved since the first check
            for path in paths:
                (staging_directory / path.name).replace(path)
        for path in stale_paths.difference(paths):
            path.unlink(missing_ok=True)
