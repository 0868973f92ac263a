"""Prediction jobs over many files: planning, execution on threads or a cluster, and the output journal."""

from importlib import import_module
from typing import TYPE_CHECKING

_LAZY_IMPORTS = {
    "BatchError": "api",
    "OutputFile": "tasks",
    "PredictionSummary": "tasks",
    "TaskResult": "tasks",
    "predict_directory": "api",
}

__all__ = ["BatchError", "OutputFile", "PredictionSummary", "TaskResult", "predict_directory"]

if TYPE_CHECKING:
    from popout.batch.api import BatchError, predict_directory
    from popout.batch.tasks import OutputFile, PredictionSummary, TaskResult
else:

    def __getattr__(name: str) -> object:
        """Import on first use, so that a command on one image does not load the directory planner."""
        if name not in _LAZY_IMPORTS:
            raise AttributeError(f"module 'popout.batch' has no attribute {name!r}")
        return getattr(import_module(f"popout.batch.{_LAZY_IMPORTS[name]}"), name)
