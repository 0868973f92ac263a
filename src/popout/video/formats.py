"""Which paths name a video, an animation or an image sequence, and what each output format can store."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from popout.errors import UsageError
from popout.images.errors import DECODER_ERRORS
from popout.rendering import RenderOptions

VIDEO_EXTENSIONS = frozenset(
    {".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".wmv", ".flv", ".3gp", ".mpg", ".mpeg", ".m2ts", ".mts", ".y4m"}
)
ANIMATION_FORMATS = ("PNG", "GIF", "WEBP", "AVIF")  # Pillow's names
FRAME_NUMBER = re.compile(r"%(0[1-9])?d")  # in the file name of an image sequence, as in FFmpeg


@dataclass(frozen=True)
class OutputFormat:
    muxer: str | None = None  # FFmpeg's name; None for the formats that are written without PyAV
    supports_alpha: bool = True


OUTPUT_FORMATS = {
    "webm": OutputFormat("webm"),
    "mkv": OutputFormat("matroska"),
    "mov": OutputFormat("mov"),
    "mp4": OutputFormat("mp4", supports_alpha=False),
    "m4v": OutputFormat("mp4", supports_alpha=False),
    "webp": OutputFormat(),
    "gif": OutputFormat(),
    "raw": OutputFormat(),
}


def is_video(path: Path) -> bool:
    """Whether `path` has the extension of a video container."""
    return path.suffix.lower() in VIDEO_EXTENSIONS


def is_video_or_animation(path: Path) -> bool:
    """Whether `path` is a video, by its extension, or an animated image, by its header."""
    if is_video(path):
        return True
    with suppress(*DECODER_ERRORS, Image.DecompressionBombError):  # reported when the file is read as an image
        if path.is_file():  # reading a named pipe would consume it
            with path.open("rb") as file:
                header = file.read(21)
                has_animation_flag = header[4:12] == b"ftypavis" or (header[8:16] == b"WEBPVP8X" and header[20] & 2)
                if has_animation_flag or header.startswith((b"GIF8", b"\x89PNG")):
                    return getattr(Image.open(file, formats=ANIMATION_FORMATS), "is_animated", False)
    return False


def is_sequence_pattern(path: Path) -> bool:
    """Whether `path` names an image sequence, such as `frames/%04d.png`, and not a file."""
    return bool(FRAME_NUMBER.search(path.stem)) and not is_video(path) and not path.is_file()


def get_output_suffix(input_path: Path, options: RenderOptions, video_format: str | None = None) -> str:
    """Return the extension of a video's or an animation's output in a directory job."""
    if video_format:
        return f".{video_format}"
    return f".{get_default_format(options)}" if is_video(input_path) else ".webp"


def get_default_format(options: RenderOptions) -> str:
    return "webm" if options.transparent else "mp4"


def check_output_format(name: str, options: RenderOptions, quality: int | None = None) -> None:
    """Raise `UsageError` unless the format `name`, such as "mp4", can store what `options` and `quality` request."""
    name = name.lower()
    if name not in OUTPUT_FORMATS:
        raise UsageError(
            f"The output of a video or an animation must end in one of .{', .'.join(OUTPUT_FORMATS)}, "
            "or be an image sequence such as frames/%04d.png."
        )
    if options.transparent and not OUTPUT_FORMATS[name].supports_alpha:
        raise UsageError(
            f"An .{name} file cannot store transparency. Write .webm or .mov, set a --background, or use --as alpha."
        )
    if quality is not None and not 1 <= quality <= 100:
        raise UsageError(f"quality must be from 1 to 100, not {quality}.")
    if quality and (name in ("gif", "raw") or (name == "mov" and options.transparent)):
        raise UsageError(f"{'ProRes 4444' if name == 'mov' else f'The {name} format'} has no quality setting.")
