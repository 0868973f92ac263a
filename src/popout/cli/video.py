"""The video options of `popout predict`, and its commands on pipes, cameras and image sequences."""

import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from popout import parsing
from popout.cli.output_paths import PIPE
from popout.errors import PopoutError, UsageError

if TYPE_CHECKING:
    from popout.batch.tasks import TaskResult
    from popout.rendering import RenderOptions
    from popout.video.inputs import VideoInput

CAMERA = re.compile(r"camera:([0-9]{1,3})")
VIDEO_SUFFIXES = (".webm", ".mkv", ".mov", ".mp4", ".m4v", ".gif", ".raw")  # outputs that are never a still image


@dataclass(frozen=True)
class VideoArguments:
    video_format: str | None = None
    temporal_smoothing: bool = True
    frame_size: tuple[int, int] | None = None
    frame_rate: str | None = None
    pixel_format: Any = None
    duration: float | None = None


OPTIONS = (
    click.option(
        "--video-format",
        type=click.Choice(["webm", "mkv", "mov", "mp4", "webp", "gif", "raw"], case_sensitive=False),
        help="The format of videos in a directory or on standard output.  [default: webm if transparent, else mp4; "
        "webp for an animation in a directory; raw for raw input]",
    ),
    click.option(
        "--temporal-smoothing/--no-temporal-smoothing",
        "--steady/--no-steady",
        default=True,
        help="Reduce flicker between the frames of a video.",
    ),
    click.option(
        "--frame-size",
        type=parsing.parse_size,
        metavar="WxH",
        help="Read raw frames of this size from standard input, or request this size from a camera.",
    ),
    click.option("--frame-rate", metavar="FPS", help="Of an image sequence, raw frames or a camera.  [default: 30]"),
    click.option(
        "--pixel-format",
        type=click.Choice(["rgb24", "bgr24", "rgba", "bgra"]),
        help="Of raw frames.  [default: rgb24]",
    ),
    click.option("--duration", type=float, metavar="SECONDS", help="Stop after this much of a video or a camera."),
)


def video_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the video options to a command, which receives them as one `video: VideoArguments` parameter."""

    @wraps(command)
    def wrapper(**parameters: Any) -> None:
        video = VideoArguments(**{field.name: parameters.pop(field.name) for field in fields(VideoArguments)})
        command(video=video, **parameters)

    decorated: Callable[..., None] = wrapper
    for option in reversed(OPTIONS):
        decorated = option(decorated)
    return decorated


def is_video_command(inputs: Sequence[str], output: str, format: str | None, video: VideoArguments) -> bool:
    """Whether the command reads or writes a stream or an image sequence, and so is not a file or directory job."""
    if any((video.frame_size, video.frame_rate, video.pixel_format, video.duration is not None)):
        return True
    if any(_parse_camera(name) is not None for name in inputs):
        return True
    from popout.video.formats import is_sequence_pattern, is_video_or_animation

    if any(is_sequence_pattern(Path(name)) for name in inputs):
        return True
    if list(inputs) == [PIPE]:
        is_video_name = Path(output).suffix.lower() in VIDEO_SUFFIXES or is_sequence_pattern(Path(output))
        return is_video_name or bool(video.video_format)
    is_frame_directory = bool(format) and not video.video_format and _is_directory(output)
    is_stream = output == PIPE or is_sequence_pattern(Path(output)) or is_frame_directory
    return is_stream and all(is_video_or_animation(Path(name)) for name in inputs)


def run_video_command(
    inputs: Sequence[str],
    output: str,
    options: "RenderOptions",
    video: VideoArguments,
    *,
    model_path: Path,
    device: str,
    format: str | None,
    quality: int | None,
    resegment: bool,
    overwrite: bool,
    quiet: bool,
) -> Iterator["TaskResult"]:
    """Check the arguments, then return an iterator that processes one input per step."""
    import cv2

    from popout.batch.tasks import Task, make_error_result, make_video_result
    from popout.cli.reporting import count_frames
    from popout.filesystem import check_not_input
    from popout.inference import load
    from popout.system import get_cpu_count
    from popout.video import predict_video
    from popout.video.outputs import resolve_output
    from popout.video.pipeline import MAX_DEFAULT_WORKERS

    sources = [_resolve_input(name, video) for name in inputs]
    destinations = _resolve_outputs(inputs, output, format, video)
    is_raw = inputs[0] == PIPE and video.frame_size is not None
    output_format = video.video_format or format or ("raw" if is_raw and output == PIPE else None)
    resolve_output(destinations[0], options, output_format, quality)
    if inputs[0] == PIPE and isinstance(destinations[0], Path):
        check_not_input(destinations[0], [Path("/dev/stdin")])
    is_live = is_raw or _parse_camera(inputs[0]) is not None

    def run_tasks() -> Iterator["TaskResult"]:
        thread_count = get_cpu_count() if is_live else max(1, get_cpu_count() - MAX_DEFAULT_WORKERS + 1)
        cv2.setNumThreads(thread_count)
        model = load(model_path, device=device, threads=thread_count)
        for name, source, destination in zip(inputs, sources, destinations, strict=True):
            task = Task(name, str(destination) if isinstance(destination, Path) else PIPE)
            try:
                with count_frames(quiet) as progress, _stop_on_interrupt(is_live or name == PIPE) as stop_event:
                    summary = predict_video(
                        model,
                        source,
                        destination,
                        options,
                        format=output_format,
                        quality=quality,
                        frame_rate=video.frame_rate,
                        duration=video.duration,
                        temporal_smoothing=video.temporal_smoothing,
                        resegment=resegment,
                        overwrite=overwrite,
                        progress=progress,
                        stop_event=stop_event,
                    )
            except (PopoutError, OSError, MemoryError) as error:
                if isinstance(error, BrokenPipeError) or (isinstance(error, UsageError) and len(inputs) == 1):
                    raise
                yield make_error_result(task, error)
                continue
            yield make_video_result(task, summary)

    return run_tasks()


def _parse_camera(name: str) -> int | None:
    match = CAMERA.fullmatch(name)
    return int(match[1]) if match and not os.path.lexists(name) else None


def _is_directory(output: str) -> bool:
    path = Path(output)
    return output != PIPE and (path.is_dir() or output.endswith(("/", os.sep)) or not (path.suffix or path.exists()))


def _resolve_input(name: str, video: VideoArguments) -> "VideoInput":
    from popout.video import Camera, RawVideo, is_video_or_animation
    from popout.video.formats import is_sequence_pattern

    camera_index, path = _parse_camera(name), Path(name)
    if video.pixel_format and not (name == PIPE and video.frame_size):
        raise UsageError("--pixel-format describes raw frames: use it with - as INPUT and a --frame-size.")
    if camera_index is not None:
        return Camera(camera_index, video.frame_size)
    if name == PIPE:
        if sys.stdin.isatty():
            raise UsageError("Standard input is a terminal. Pipe a video in, or name a file.")
        stdin = sys.stdin.buffer
        return RawVideo(stdin, video.frame_size, video.pixel_format or "rgb24") if video.frame_size else stdin
    if video.frame_size:
        raise UsageError("--frame-size is for raw frames on standard input, or a camera. To resize, use --max-size.")
    if not is_sequence_pattern(path):
        if not path.exists():
            raise UsageError(f"There is no file or directory {name!r}.")
        if path.is_dir() and not video.frame_rate:
            raise UsageError(f"To read the images in {name} as the frames of one video, set a --frame-rate.")
        if not path.is_dir() and not is_video_or_animation(path):
            raise UsageError(f"{name} is not a video, an animation or an image sequence.")
    return path


def _resolve_outputs(
    inputs: Sequence[str], output: str, format: str | None, video: VideoArguments
) -> list[Path | BinaryIO]:
    """A directory receives one image sequence per input, such as `clip-000001.png` for `clip.mp4`."""
    from popout.images import EncodeOptions
    from popout.video.formats import FRAME_NUMBER

    if not output:
        raise UsageError("OUTPUT is empty.")
    if not _is_directory(output):
        if len(inputs) > 1:
            raise UsageError(f"Several inputs need a directory as OUTPUT, not {output}.")
        if output == PIPE and sys.stdout.isatty():
            raise UsageError("Standard output is a terminal. Redirect it, or name a file.")
        if output == PIPE and format not in (None, "webp"):
            raise UsageError(f"A video cannot go to standard output as {format}. Set a --video-format instead.")
        return [sys.stdout.buffer if output == PIPE else Path(output)]
    if video.video_format:
        raise UsageError(f"With these options, OUTPUT must be a file such as output.{video.video_format}.")
    suffix, patterns = EncodeOptions(format or "png").suffix, []
    for name in inputs:
        is_named = name != PIPE and _parse_camera(name) is None
        prefix = FRAME_NUMBER.sub("", Path(name).resolve().stem if Path(name).is_dir() else Path(name).stem)
        patterns.append(Path(output, f"{prefix.rstrip('-_.') if is_named else ''}-%06d{suffix}".removeprefix("-")))
    if len({str(pattern).casefold() for pattern in patterns}) < len(patterns):
        raise UsageError("Two inputs have the same name, so their frames would collide. Process them separately.")
    return [*patterns]


@contextmanager
def _stop_on_interrupt(enabled: bool) -> Iterator[threading.Event]:
    """The first SIGINT or SIGTERM ends a recording and keeps its output. A second one has its usual effect."""
    event = threading.Event()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if enabled}

    def restore_handlers() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def request_stop(*_: object) -> None:
        event.set()
        restore_handlers()

    for number in handlers:
        signal.signal(number, request_stop)
    try:
        yield event
    finally:
        restore_handlers()
