"""Salient object detection: saliency maps, masks and cut-outs of images and video.

import popout

result = popout.load().predict("photo.jpg")
result.save("cutout.png")
"""

from importlib import import_module
from typing import TYPE_CHECKING

from popout.errors import PopoutError, UsageError

_LAZY_IMPORTS = {
    "Accumulator": "metrics",
    "BatchError": "batch",
    "Box": "rendering",
    "Features": "inference",
    "ImageError": "images",
    "Model": "inference",
    "RenderKeywords": "rendering",
    "RenderOptions": "rendering",
    "Result": "inference",
    "Scores": "metrics",
    "VideoError": "video",
    "VideoSummary": "video",
    "TaskResult": "batch",
    "evaluate": "metrics",
    "load": "inference",
    "predict_directory": "batch",
    "predict_frames": "video",
    "predict_video": "video",
}
_SUBPACKAGES = (
    *("batch", "datasets", "evaluation", "export", "images", "inference", "metrics"),
    *("networks", "rembg", "rendering", "reports", "server", "training", "video"),
)

__all__ = [
    "Accumulator",
    "BatchError",
    "Box",
    "Features",
    "ImageError",
    "Model",
    "PopoutError",
    "RenderKeywords",
    "RenderOptions",
    "Result",
    "Scores",
    "TaskResult",
    "UsageError",
    "VideoError",
    "VideoSummary",
    "__version__",
    "evaluate",
    "load",
    "predict_directory",
    "predict_frames",
    "predict_video",
]

if TYPE_CHECKING:
    from popout import batch as batch
    from popout import datasets as datasets
    from popout import evaluation as evaluation
    from popout import export as export
    from popout import images as images
    from popout import inference as inference
    from popout import metrics as metrics
    from popout import networks as networks
    from popout import rembg as rembg
    from popout import rendering as rendering
    from popout import reports as reports
    from popout import server as server
    from popout import training as training
    from popout import video as video
    from popout.batch import BatchError, TaskResult, predict_directory
    from popout.images import ImageError
    from popout.inference import Features, Model, Result, load
    from popout.metrics import Accumulator, Scores, evaluate
    from popout.rendering import Box, RenderKeywords, RenderOptions
    from popout.video import VideoError, VideoSummary, predict_frames, predict_video

    __version__: str
else:  # a type checker that saw `__getattr__` would accept any misspelled attribute

    def __getattr__(name: str) -> object:
        """Import on first use, so that `popout --help` loads neither NumPy nor ONNX Runtime."""
        if name in _SUBPACKAGES:
            return import_module(f"popout.{name}")
        if name == "__version__":
            return import_module("importlib.metadata").version("popout")
        if name not in _LAZY_IMPORTS:
            raise AttributeError(f"module 'popout' has no attribute {name!r}")
        return getattr(import_module(f"popout.{_LAZY_IMPORTS[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
