"""A run's progress, in steps or in training time, and the input size of each step."""

import math
from dataclasses import dataclass

from msgspec import Struct

from popout.training.recipe import Recipe

SUSPENSION_FACTOR = 5  # a step counts for at most this multiple of the previous step's duration
MIN_REFERENCE_SECONDS = 0.5  # on a GPU, a step that waits for the queued ones is far longer than the previous step


class TrainerState(Struct):
    """What a checkpoint stores besides tensors. `best` holds the best validation scores so far."""

    step: int = 0
    seconds: float = 0.0
    validated_step: int = 0
    validated_part: int = 0
    best: dict[str, float] = {}
    best_intervals: dict[str, tuple[float, float]] = {}


@dataclass
class Schedule:
    recipe: Recipe
    size: int
    steps_per_epoch: float
    state: TrainerState

    def __post_init__(self) -> None:
        self._last_duration = self.state.seconds / self.state.step if self.state.step else 0

    @property
    def step_count(self) -> int | None:
        """The run's total steps, or None if its duration is in minutes."""
        return math.ceil(self.recipe.epochs * self.steps_per_epoch) if self.recipe.epochs else self.recipe.steps

    @property
    def progress(self) -> float:
        """The completed fraction of the run, from 0 to 1."""
        if self.recipe.minutes:
            return min(1.0, self.state.seconds / 60 / self.recipe.minutes)
        return min(1.0, self.state.step / (self.step_count or 1))

    def get_input_size(self) -> int:
        """Return the next step's size. The progressive sizes and the final phase each take an equal part of the run."""
        phase = int(self.progress * (len(self.recipe.progressive_sizes) + 1))
        if phase < len(self.recipe.progressive_sizes):
            return self.recipe.progressive_sizes[phase]
        sizes = self.recipe.multi_scale_sizes or (self.size,)
        return sizes[self.state.step % len(sizes)]

    def advance(self, duration: float) -> None:
        """Count a step of `duration` seconds, excluding any time spent suspended."""
        self._last_duration = min(duration, SUSPENSION_FACTOR * max(self._last_duration, MIN_REFERENCE_SECONDS))
        self.state.seconds += self._last_duration
        self.state.step += 1
