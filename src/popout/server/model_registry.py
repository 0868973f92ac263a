"""The models that a request can select."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from threading import Lock

import numpy as np

from popout.errors import make_unknown_name_error
from popout.inference.model import Model
from popout.inference.registry import get_builtin_path, list_builtin_models, resolve_model_path

NO_MODEL = "none"  # the model name reported for a request that runs no network


class ModelRegistry:
    """The models given at startup, of which the first is the default, and the built-in ones, which load on first use.

    A name from a request is only looked up in this table, so it never reaches the file system.
    """

    def __init__(self, models: Sequence[str | Path] = (), device: str = "cpu", threads: int | None = None) -> None:
        self.device, self._threads = device, threads
        self._paths = {name: get_builtin_path(name) for name in list_builtin_models()}
        self._loaded_models: dict[str, Model] = {}
        self._load_lock = Lock()
        paths = [resolve_model_path(model) for model in models] or [resolve_model_path(None)]
        self.default_name, *_ = [self._register_model(path) for path in dict.fromkeys(paths)]

    @property
    def names(self) -> list[str]:
        """All model names, the default first."""
        return [self.default_name, *sorted(self._paths.keys() - {self.default_name})]

    @property
    def depth_model_names(self) -> list[str]:
        """The models that require a depth map. No built-in model does."""
        return [name for name, model in self._loaded_models.copy().items() if model.requires_depth]

    def resolve_name(self, name: str | None) -> str:
        """Return `name`, or the default model's name for None. Raise `UsageError` for an unknown name."""
        if name is not None and name not in self._paths:
            raise make_unknown_name_error("model", name[:100], self.names)
        return name or self.default_name

    def get_model(self, name: str) -> Model:
        """Return the model for a resolved name, loading it if necessary. Thread-safe."""
        if name not in self._loaded_models:
            with self._load_lock:
                if name not in self._loaded_models:
                    self._loaded_models[name] = self._load_model(self._paths[name])
        return self._loaded_models[name]

    def _register_model(self, path: Path) -> str:
        """Load a model and return its name: the one on its card, with a numeric suffix if that is taken."""
        model = self._load_model(path)
        candidates = (model.name if number == 1 else f"{model.name}-{number}" for number in count(1))
        name = next(name for name in candidates if name != NO_MODEL and self._paths.setdefault(name, path) == path)
        self._loaded_models[name] = model
        return name

    def _load_model(self, path: Path) -> Model:
        model = Model(path, self.device, self._threads)
        depths = [np.zeros((8, 8), np.uint8)] if model.requires_depth else None
        model.predict_probabilities([np.zeros((8, 8, 3), np.uint8)], depths)  # warm-up: the first run is slow
        return model
