"""A run directory: the run's settings, its checkpoint, and at the end its model."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import tomli_w
from filelock import FileLock, Timeout
from msgspec import Struct

from popout.errors import PopoutError, UsageError
from popout.filesystem import write_atomically
from popout.inference.registry import RUN_MODEL_NAME
from popout.training.plan import TrainingPlan, compute_file_digest
from popout.training.recipe import read_recipe

RUN_FORMAT_VERSION = 2


class RunSignature(Struct, frozen=True, kw_only=True):
    """What must be equal, besides the recipe, for a command to resume a run. Data and models are content digests."""

    format: int = RUN_FORMAT_VERSION
    data: str
    unlabelled: str | None = None
    start: str | None
    teacher_file: str | None = None
    backbone_file: str | None = None
    processes: int


def create_signature(plan: TrainingPlan, world_size: int) -> RunSignature:
    """Return the signature of `plan` when `world_size` processes run it."""
    start, teacher_file, backbone_file = (
        compute_file_digest(path) if path else None
        for path in (plan.initial_model_path, plan.teacher_path, plan.backbone_path)
    )
    return RunSignature(
        data=plan.data_digest,
        unlabelled=plan.unlabelled_digest,
        start=start,
        teacher_file=teacher_file,
        backbone_file=backbone_file,
        processes=world_size,
    )


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.signature_path = path / "run.json"
        self.recipe_path = path / "recipe.toml"
        self.checkpoint_path = path / "checkpoint.safetensors"
        self.model_path = path / RUN_MODEL_NAME
        self.log_directory = path / "log"
        self.preview_directory = path / "previews"

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create the directory if necessary, and keep other processes from training in it."""
        if self.path.is_file():
            raise UsageError(f"{self.path} is a file. Name a new or empty directory.")
        self.path.mkdir(parents=True, exist_ok=True)
        if not self.signature_path.exists() and any(not path.name.startswith(".") for path in self.path.iterdir()):
            raise UsageError(f"{self.path} has other files and is not a run. Name a new or empty directory.")
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise PopoutError(f"Another process is training in {self.path}.") from error
        with lock:
            yield

    def can_resume(self, plan: TrainingPlan, world_size: int, overwrite: bool) -> bool:
        """Return whether the directory has a checkpoint of `plan`. Other work raises, unless `overwrite` is set."""
        if self.checkpoint_path.exists():
            if not (changed_keys := self.diff_settings(plan, world_size)):
                return True
            conflict = (
                f"an unfinished run with other settings ({', '.join(changed_keys)}). To resume it, use the same data "
                f"and --recipe {self.recipe_path}"
            )
        elif self.model_path.exists():
            conflict = "a finished run"
        else:
            return False
        if not overwrite:
            raise UsageError(f"{self.path} has {conflict}. Name another directory, or pass --overwrite to replace it.")
        return False

    def initialize(self, plan: TrainingPlan, world_size: int) -> None:
        """Start a new run. An earlier run's model stays until the new one replaces it."""
        self.checkpoint_path.unlink(missing_ok=True)
        for directory in (self.log_directory, self.preview_directory):
            shutil.rmtree(directory, ignore_errors=True)
        write_atomically(self.signature_path, msgspec.json.encode(create_signature(plan, world_size)))
        write_atomically(self.recipe_path, tomli_w.dumps(plan.recipe.to_dict()).encode())

    def diff_settings(self, plan: TrainingPlan, world_size: int) -> list[str]:
        """Return the keys in which the stored run differs from `plan`. The description does not affect training."""
        stored = self._read_signature(plan) | read_recipe(self.recipe_path).to_dict()
        requested = msgspec.to_builtins(create_signature(plan, world_size)) | plan.recipe.to_dict()
        keys = (stored.keys() | requested.keys()) - {"description"}
        return sorted(key for key in keys if stored.get(key) != requested.get(key))

    def _read_signature(self, plan: TrainingPlan) -> dict[str, Any]:
        signature = msgspec.json.decode(self.signature_path.read_bytes())
        if signature["format"] > RUN_FORMAT_VERSION:
            raise PopoutError(
                f"{self.path} has run format {signature['format']}; this popout reads up to {RUN_FORMAT_VERSION}."
            )
        if signature["format"] == 1:  # it identifies the data by names and file sizes
            listing = [(pair.name, pair.image.stat().st_size, pair.mask.stat().st_size) for pair in plan.training]
            if signature["data"] == hashlib.sha256(ascii(listing).encode()).hexdigest():
                signature["data"] = plan.data_digest
        return signature
