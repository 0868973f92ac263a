"""Videos, animations, image sequences and live streams. Only video containers need PyAV."""

from importlib import import_module
from typing import TYPE_CHECKING

from popout.video.formats import is_video_or_animation

_LAZY_IMPORTS = {
    "Camera": "live",
    "RawVideo": "live",
    "VideoError": "source",
    "VideoSummary": "pipeline",
    "VideoWarning": "source",
    "predict_frames": "prediction",
    "predict_video": "pipeline",
}

__all__ = [
    "Camera",
    "RawVideo",
    "VideoError",
    "VideoSummary",
    "VideoWarning",
    "is_video_or_animation",
    "predict_frames",
    "predict_video",
]

if TYPE_CHECKING:
    from popout.video.live import Camera, RawVideo
    from popout.video.pipeline import VideoSummary, predict_video
    from popout.video.prediction import predict_frames
    from popout.video.source import VideoError, VideoWarning
else:

    def __getattr__(name: str) -> object:
        """Import on first use, so that a command on still images loads only `formats`."""
        if name not in _LAZY_IMPORTS:
            raise AttributeError(f"module 'popout.video' has no attribute {name!r}")
        return getattr(import_module(f"popout.video.{_LAZY_IMPORTS[name]}"), name)
