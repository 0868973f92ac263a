"""Interpreting the OUTPUT of `popout predict`: a directory, a file or a pipe, and in which format."""

import os
from collections.abc import Sequence
from pathlib import Path

from popout.errors import UsageError

PIPE = "-"
VIDEO_SUFFIXES = (".gif", ".webm", ".mkv", ".mov", ".mp4", ".m4v")


def is_output_directory(output: str, inputs: Sequence[str]) -> bool:
    """Return whether `output` names a directory. Raise `UsageError` if it cannot take these inputs."""
    from popout.images.encoding import FORMATS_BY_SUFFIX

    for name in inputs:
        if name != PIPE and not (name and os.path.lexists(name)):
            raise UsageError(f"There is no file or directory {name!r}.")
    if not output:
        raise UsageError("OUTPUT is empty.")
    path = Path(output)
    has_several_inputs = len(inputs) > 1 or (inputs[0] != PIPE and Path(inputs[0]).is_dir())
    if output != PIPE and (path.is_dir() or output.endswith(("/", os.sep))):
        is_directory = True
    elif output == PIPE or path.exists():
        is_directory = False
    elif has_several_inputs:
        is_directory = path.suffix.lower() not in (*FORMATS_BY_SUFFIX, *VIDEO_SUFFIXES)
    else:
        is_directory = not path.suffix
    if PIPE in inputs and (has_several_inputs or is_directory):
        raise UsageError("Standard input must be the only INPUT, with a file such as cutout.png, or -, as OUTPUT.")
    if has_several_inputs and not is_directory:
        raise UsageError(f"A directory or several inputs need a directory as OUTPUT, not {output}.")
    return is_directory


def resolve_image_format(option: str | None, output_file: str) -> str:
    """Return the format of an image file from its name, which `--format` must not contradict."""
    from popout.images import EncodeOptions, get_image_format

    image_format = get_image_format(output_file)
    if option and EncodeOptions(option).format != image_format:
        raise UsageError(f"--format {option} conflicts with the name {output_file}.")
    return image_format


def resolve_video_format(option: str | None, output_file: str) -> str:
    """Return the format of a video file from its name, which `--video-format` or `--format` must not contradict."""
    video_format = Path(output_file).suffix.lower().removeprefix(".")
    if option and option != video_format:
        raise UsageError(f"The format {option} conflicts with the name {output_file}.")
    return video_format
