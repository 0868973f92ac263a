"""Opening a video container, and rejecting one that is truncated."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer

from popout.video.source import VideoError

# FFmpeg detects a format by its content, so a playlist that is named like a video could open other files and URLs.
DEMUXER_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,asf,flv,mpeg,mpegts,mpegvideo,h264,hevc,nut,yuv4mpegpipe,gif",
}


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert FFmpeg's errors to a `VideoError` that names the input."""
    try:
        yield
    except av.FFmpegError as error:
        cause = error.strerror if isinstance(error, OSError) else "it is corrupt, truncated or not a video"
        raise VideoError(f"Cannot read {name}: {cause}.") from error


def open_container(file: Path | BinaryIO) -> InputContainer:
    return av.open(f"file:{file}" if isinstance(file, Path) else file, "r", container_options=DEMUXER_OPTIONS)


@contextmanager
def spool_if_index_is_last(file: Path | BinaryIO) -> Iterator[Path | BinaryIO]:
    """Yield `file`, or a temporary copy if it is a pipe that carries an MP4 whose index follows the frames."""
    header = file.peek() if isinstance(file, io.BufferedReader) and not file.seekable() else b""
    if isinstance(file, Path) or header[4:8] != b"ftyp" or b"moov" in header:
        yield file
        return
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "input.mp4")
        with path.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        yield path


def check_not_truncated(container: InputContainer, path: Path, name: str) -> None:
    """Raise `VideoError` if the file is shorter than its header states. FFmpeg would read it as a shorter video."""
    with path.open("rb") as file:
        if "matroska" in container.format.name:
            expected_size = _read_segment_end(file)
        elif container.format.name == "avi":
            expected_size = int.from_bytes(file.read(8)[4:], "little") % 0xFFFFFFFF  # all ones if it was streamed
        else:
            entries = [stream.index_entries[-1] for stream in container.streams if len(stream.index_entries)]
            expected_size = max((entry.pos + entry.size for entry in entries), default=0)
    size = path.stat().st_size
    if size < expected_size:
        raise VideoError(f"Cannot read {name}: it is truncated, at {size:,} of {expected_size:,} bytes.")


def _read_segment_end(file: BinaryIO) -> int:
    """Return the end offset of a Matroska file's second element, the segment, or 0 if a streaming muxer omitted it.

    PyAV does not expose this size. The stated duration is no substitute: in a complete file that was written to a
    pipe it is an estimate, and may exceed the last timestamp.
    """
    for _ in range(2):
        first_byte = int.from_bytes(file.read(5)[4:])  # after a 4-byte ID; its leading zeros give the size's length
        byte_count = 9 - first_byte.bit_length()
        unknown_size = 2 ** (7 * byte_count) - 1
        size = int.from_bytes(bytes([first_byte]) + file.read(byte_count - 1)) & unknown_size
        if size == unknown_size:
            return 0
        file.seek(size, 1)
    return file.tell()
