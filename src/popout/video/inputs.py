"""Opening any kind of video input as a `VideoSource`."""

import os
from contextlib import AbstractContextManager, nullcontext
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

from popout.errors import UsageError, require_extra
from popout.video.animations import open_animation
from popout.video.formats import is_sequence_pattern, is_video, is_video_or_animation
from popout.video.live import Camera, RawVideo, open_camera, open_raw_video
from popout.video.sequences import open_sequence
from popout.video.source import DEFAULT_FRAME_RATE, VideoSource

VideoInput = str | os.PathLike[str] | BinaryIO | Camera | RawVideo


def open_source(
    video: VideoInput, *, frame_rate: Fraction | None = None, prefer_yuv: bool = False, read_audio: bool = False
) -> AbstractContextManager[VideoSource]:
    """Open `video`. `frame_rate` is for the inputs that have no timestamps; see `open_video` for the other options."""
    if isinstance(video, Camera):
        return open_camera(video, frame_rate)
    if isinstance(video, RawVideo):
        return nullcontext(open_raw_video(video, frame_rate or DEFAULT_FRAME_RATE))
    file = Path(video) if isinstance(video, str | os.PathLike) else video
    if not isinstance(file, Path) and not hasattr(file, "read"):
        raise UsageError(f"A video must be a path or a binary file, not {type(file).__name__}. See predict_frames.")
    if isinstance(file, Path) and (file.is_dir() or is_sequence_pattern(file)):
        return nullcontext(open_sequence(file, frame_rate or DEFAULT_FRAME_RATE))
    if frame_rate:
        raise UsageError("A frame rate applies only to an image sequence, raw frames or a camera. A video has its own.")
    if isinstance(file, Path) and not is_video(file) and (file.suffix.lower() == ".gif" or is_video_or_animation(file)):
        return open_animation(file)
    with require_extra("video"):
        from popout.video.decoding import open_video
    return open_video(file, prefer_yuv=prefer_yuv, read_audio=read_audio)
