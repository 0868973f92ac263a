"""The video pipeline: decode, predict, track, render and encode, with a bounded number of frames in memory."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Unpack

from popout.concurrency import map_bounded
from popout.errors import UsageError
from popout.filesystem import check_not_input
from popout.inference import Model
from popout.rendering import RenderKeywords, RenderOptions
from popout.system import get_cpu_count
from popout.video.backgrounds import BackgroundVideo
from popout.video.formats import is_video_or_animation
from popout.video.frame_rendering import FrameRenderer, can_render_yuv
from popout.video.inputs import VideoInput, open_source
from popout.video.live import RawVideo
from popout.video.outputs import VideoOutput, resolve_output, write_frames
from popout.video.prediction import FramePrediction, predict_maps
from popout.video.source import Frame, VideoError, VideoSource, VideoWarning, parse_frame_rate
from popout.video.tracking import assign_windows, get_output_size

MAX_DEFAULT_WORKERS = 8
GPU_BATCH_SIZE = 16


@dataclass
class VideoSummary:
    """What `predict_video` processed.

    Attributes:
        size: The (width, height) of the first input frame, upright.
        frames: The number of frames.
        frames_with_subject: The number of frames that have a salient object.
        warnings: What the input has and the output lacks, such as audio in a GIF.
    """

    size: tuple[int, int] = (0, 0)
    frames: int = 0
    frames_with_subject: int = 0
    warnings: list[str] = field(default_factory=list)


def predict_video(
    model: Model,
    input_path: VideoInput,
    output_path: str | os.PathLike[str] | BinaryIO,
    options: RenderOptions | None = None,
    *,
    format: str | None = None,
    quality: int | None = None,
    frame_rate: float | Fraction | str | None = None,
    duration: float | None = None,
    temporal_smoothing: bool = True,
    resegment: bool = False,
    overwrite: bool = False,
    worker_count: int | None = None,
    progress: Callable[[int, int | None], None] | None = None,
    stop_event: threading.Event | None = None,
    **keywords: Unpack[RenderKeywords],
) -> VideoSummary:
    """Segment and render every frame of a video. An output file appears only once it is complete.

    Args:
        model: A model from `popout.load`.
        input_path: A video, an animated image, an image sequence (a pattern such as `frames/%04d.png`, or a
            directory), a binary file object, a `Camera` or a `RawVideo`.
        output_path: A file whose extension sets the format, an image sequence pattern, or a binary file object.
        options: How to render each frame. A crop or a canvas follows the object; the background may be the `Path`
            of a video.
        format: For a file object: "webm", "mkv", "mov", "mp4", "gif", "webp" or "raw". The default is "webm" if the
            output is transparent, otherwise "mp4".
        quality: 1 to 100, for the lossy formats.
        frame_rate: Frames per second of an image sequence or a `RawVideo` (default 30), or to request from a camera.
        duration: Stop after this many seconds of the input.
        temporal_smoothing: Whether to average each map with the previous ones along the optical flow.
        resegment: Whether to segment frames that are already cut-outs. By default they keep their alpha.
        overwrite: Whether to replace an existing image sequence. A single output file is always replaced.
        worker_count: Threads for inference and rendering. The default is one per CPU core, up to 8.
        progress: Called after each frame with the number of frames done and the total, or None if that is unknown.
        stop_event: When this is set, reading stops and the output is completed normally.
        **keywords: Fields of `RenderOptions`, such as `background="white"`, which override `options`.

    Raises:
        UsageError: The arguments conflict, the format cannot store the result, or the output is an input.
        VideoError: The input cannot be decoded, or the output cannot be encoded.
        OSError: The output cannot be written.

    Warns:
        VideoWarning: For each of `VideoSummary.warnings`.
    """
    options = (options or RenderOptions()).replace(**keywords)
    output = resolve_output(output_path, options, format, quality)
    if duration is not None and not 0 < duration < float("inf"):
        raise UsageError(f"duration must be a positive number of seconds, not {duration}.")
    if worker_count is not None and worker_count < 1:
        raise UsageError(f"worker_count must be at least 1, not {worker_count}.")
    if isinstance(output.file, Path):
        check_not_input(output.file, [input_path, options.background])
    worker_count = worker_count or min(get_cpu_count(), MAX_DEFAULT_WORKERS)
    end_time = None if duration is None else Fraction(duration).limit_denominator(10**6)
    rate = None if frame_rate is None else parse_frame_rate(frame_rate)
    prefer_yuv = _is_yuv420(output, options) and can_render_yuv(options)

    with ExitStack() as stack:
        source = stack.enter_context(
            open_source(input_path, frame_rate=rate, prefer_yuv=prefer_yuv, read_audio=bool(output.muxer))
        )
        if isinstance(options.background, Path):
            source = replace(source, paths=[*source.paths, options.background])
        background = None
        if isinstance(options.background, Path) and is_video_or_animation(options.background):
            background = stack.enter_context(closing(BackgroundVideo(options.background, prefer_yuv)))
        executor = None if source.is_live else stack.enter_context(ThreadPoolExecutor(worker_count))
        is_batched = model.device != "cpu" and not source.is_live
        predictions = predict_maps(
            model,
            _read_until(source, end_time, stop_event or threading.Event()),
            temporal_smoothing=temporal_smoothing,
            resegment=resegment,
            batch_size=GPU_BATCH_SIZE if is_batched else 1,
            executor=executor,
            max_pending=2 if is_batched else worker_count + 1,
        )
        summary = VideoSummary(warnings=source.warnings)

        def count_frame(prediction: FramePrediction) -> FramePrediction:
            summary.frames += 1
            summary.frames_with_subject += prediction.has_subject
            if progress:
                progress(summary.frames, None if end_time else source.frame_count)
            return prediction

        def render_frames() -> Iterator[Frame]:
            first = next(predictions, None)
            if first is None:
                raise VideoError(f"Cannot read {source.name}: it has no frames.")
            summary.size = first.frame.size
            size = get_output_size(summary.size, options, even=bool(output.muxer))
            renderer = FrameRenderer(options, size, output.supports_alpha and first.frame.pixels.shape[2] == 4)
            counted = map(count_frame, chain([first], predictions))
            items = (
                (prediction, window, background.get_pixels(prediction.frame.time) if background else None)
                for prediction, window in assign_windows(counted, options, size, is_live=source.is_live)
            )
            if executor is None:
                yield from (renderer.render_frame(*item) for item in items)
            else:
                yield from map_bounded(lambda item: renderer.render_frame(*item), items, executor, worker_count + 1)

        frames = stack.enter_context(closing(render_frames()))  # type: ignore[type-var]
        is_bgr = isinstance(input_path, RawVideo) and input_path.is_bgr
        write_frames(
            source, frames, output, overwrite=overwrite, worker_count=worker_count, end_time=end_time, is_bgr=is_bgr
        )
    for message in summary.warnings:
        warnings.warn(message, VideoWarning, stacklevel=2)
    return summary


def _is_yuv420(output: VideoOutput, options: RenderOptions) -> bool:
    return output.muxer is not None and not (output.muxer == "mov" and options.transparent)  # ProRes is 4:4:4


def _read_until(source: VideoSource, end_time: Fraction | None, stop_event: threading.Event) -> Iterator[Frame]:
    try:
        for frame in source.frames:
            if end_time is not None and frame.time >= end_time:
                return
            yield frame
            if stop_event.is_set():
                return
    except VideoError:
        if not stop_event.is_set():  # Ctrl-C also interrupts the process that writes to a pipe, within a frame
            raise
