"""Writing frames to any kind of video output."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

from popout.errors import UsageError, require_extra
from popout.filesystem import check_not_input, replace_atomically
from popout.images import EncodeOptions
from popout.rendering import RenderOptions
from popout.video.animations import write_gif, write_webp
from popout.video.formats import OUTPUT_FORMATS, check_output_format, get_default_format, is_sequence_pattern
from popout.video.live import write_raw_frames
from popout.video.sequences import write_sequence
from popout.video.source import Frame, VideoSource


@dataclass(frozen=True)
class VideoOutput:
    """A validated destination."""

    file: Path | BinaryIO
    format: str  # a key of OUTPUT_FORMATS, or the image format of a sequence
    quality: int | None = None
    is_sequence: bool = False

    @property
    def muxer(self) -> str | None:
        return None if self.is_sequence else OUTPUT_FORMATS[self.format].muxer

    @property
    def supports_alpha(self) -> bool:
        return self.is_sequence or OUTPUT_FORMATS[self.format].supports_alpha


def resolve_output(
    output: str | os.PathLike[str] | BinaryIO, options: RenderOptions, format: str | None, quality: int | None
) -> VideoOutput:
    """Determine the format of `output`. Raises `UsageError` if that format cannot store what is requested."""
    if not isinstance(output, str | os.PathLike):
        if not hasattr(output, "write"):
            raise UsageError(f"The output must be a path or a binary file, not {type(output).__name__}.")
        format = (format or get_default_format(options)).lower()
        check_output_format(format, options, quality)
        if format == "webp" and not output.seekable():
            raise UsageError("An animated WebP cannot be written to a pipe. Name a file, or use another format.")
        return VideoOutput(output, format, quality)
    path = Path(output)
    is_sequence, extension = is_sequence_pattern(path), path.suffix.lower().removeprefix(".")
    if is_sequence:
        extension, format = EncodeOptions(extension, quality).format, format and EncodeOptions(format).format
    else:
        check_output_format(extension, options, quality)
    if format and format.lower() != extension:
        raise UsageError(f"The format {format} conflicts with the name {path}.")
    return VideoOutput(path, extension, quality, is_sequence)


def write_frames(
    source: VideoSource,
    frames: Iterator[Frame],
    output: VideoOutput,
    *,
    overwrite: bool = False,
    worker_count: int = 1,
    end_time: Fraction | None = None,
    is_bgr: bool = False,
) -> None:
    """Write `frames` with the timing and audio of `source`. A file appears only once it is complete."""
    file = output.file
    if source.audio and not output.muxer:
        kind = "an image sequence" if output.is_sequence else f"the {output.format} format"
        source.warnings.append(f"The output lacks the audio of {source.name}, which {kind} cannot store.")
    if output.is_sequence and isinstance(file, Path):
        encode_options = EncodeOptions(output.format, output.quality)
        return write_sequence(source, frames, file, encode_options, overwrite=overwrite, worker_count=worker_count)
    with ExitStack() as stack:
        if isinstance(file, Path):
            check_not_input(file, source.paths)
            file = stack.enter_context(replace_atomically(file))
        if output.muxer:
            with require_extra("video"):
                from popout.video.encoding import write_video
            return write_video(source, frames, file, output.muxer, output.quality, end_time)
        if isinstance(file, Path):
            file = stack.enter_context(file.open("wb"))
        if output.format == "gif":
            write_gif(frames, file, source.loop_count)
        elif output.format == "webp":
            write_webp(frames, file, source.loop_count, output.quality)
        else:
            write_raw_frames(frames, file, is_bgr)
