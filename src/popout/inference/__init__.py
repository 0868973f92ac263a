"""Prediction on ONNX Runtime, without torch."""

from importlib import import_module
from typing import TYPE_CHECKING

_LAZY_IMPORTS = {"Features": "model", "Model": "model", "Result": "result", "load": "model"}

__all__ = ["Features", "Model", "Result", "load"]

if TYPE_CHECKING:
    from popout.inference.model import Features, Model, load
    from popout.inference.result import Result
else:

    def __getattr__(name: str) -> object:
        """Import on first use, so that a command can resolve a model's path before it loads OpenCV and Pillow."""
        if name not in _LAZY_IMPORTS:
            raise AttributeError(f"module 'popout.inference' has no attribute {name!r}")
        return getattr(import_module(f"popout.inference.{_LAZY_IMPORTS[name]}"), name)
