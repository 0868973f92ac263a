"""Tracing, quantizing and writing model files. Requires the `train` extra."""

from popout.errors import require_extra

with require_extra("train"):
    from popout.export.exporter import export_model
    from popout.export.model_file import save_model

__all__ = ["export_model", "save_model"]
