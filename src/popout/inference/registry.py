"""Resolving a built-in name, a model file or a run directory to a model file."""

import os
from pathlib import Path

from popout.errors import UsageError, make_unknown_name_error
from popout.model_card import Card, parse_card
from popout.rembg_models import reject_rembg_model
from popout.runtime.session import read_metadata

BUILTIN_DIRECTORY = Path(__file__).parents[1] / "models"
BUILTIN_PREFIX = "builtin:"
DEFAULT_MODEL = "accurate"
RUN_MODEL_NAME = "model.onnx"


def list_builtin_models() -> list[str]:
    """Return the names of the built-in models, sorted."""
    return sorted(path.stem for path in BUILTIN_DIRECTORY.glob("*.onnx"))


def get_builtin_path(name: str) -> Path:
    """Return the file of the built-in model `name`, whatever the working directory holds."""
    if name not in list_builtin_models():
        raise make_unknown_name_error("built-in model", name, list_builtin_models())
    return BUILTIN_DIRECTORY / f"{name}.onnx"


def resolve_model_path(model: str | os.PathLike[str] | None = None) -> Path:
    """Return the model file for a built-in name, `builtin:NAME`, a model file or a run directory.

    Raises:
        UsageError: There is no such model, or a built-in name is also the name of a run in the working directory.
    """
    if model is None:
        return get_builtin_path(DEFAULT_MODEL)
    if not isinstance(model, str | os.PathLike):
        raise UsageError(f"A model is a built-in name or a path, not {type(model).__name__}.")
    if isinstance(model, str) and model.startswith(BUILTIN_PREFIX):
        return get_builtin_path(model.removeprefix(BUILTIN_PREFIX))
    path = Path(model)
    if isinstance(model, str) and model in list_builtin_models():
        if (path / RUN_MODEL_NAME).is_file():
            raise UsageError(
                f"{model!r} is ambiguous: it names a built-in model and a run in the working directory. "
                f"Use ./{model} for the run, or {BUILTIN_PREFIX}{model} for the built-in model."
            )
        return get_builtin_path(model)
    if path.is_file():
        return path
    if (path / RUN_MODEL_NAME).is_file():
        return path / RUN_MODEL_NAME
    if path.is_dir():
        raise UsageError(f"{model} has no {RUN_MODEL_NAME}. If it is an unfinished run, its train command resumes it.")
    reject_rembg_model(str(model))
    raise make_unknown_name_error("model, file or run", str(model), list_builtin_models())


def read_card(path: Path) -> Card:
    """Return the card of a model file without preparing the model for inference."""
    return parse_card(read_metadata(path), path)
