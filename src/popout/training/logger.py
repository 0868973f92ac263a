"""A run's output while it trains: a progress bar, a TensorBoard log and preview images."""

import sys
from collections.abc import Mapping, Sequence
from typing import Self

from PIL import Image
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from popout.filesystem import replace_atomically
from popout.training.device import DeviceContext
from popout.training.optimizer import get_lr_factor
from popout.training.run_directory import RunDirectory
from popout.training.schedule import Schedule
from popout.training.validation import AGREEMENT_PREFIX, ValidationResult

LOSS_SMOOTHING = 0.98


class TrainingLogger:
    """Logs in the main process, and does nothing in the others."""

    def __init__(self, run: RunDirectory, schedule: Schedule, context: DeviceContext) -> None:
        self.run, self.schedule, self.state = run, schedule, schedule.state
        self.writer: SummaryWriter | None = None
        if context.is_main_process:
            self.writer = SummaryWriter(str(run.log_directory), purge_step=self.state.step + 1, flush_secs=20)
        self.smoothed_loss: float | None = None
        action = f"Resuming at step {self.state.step}" if self.state.step else "Training"
        self.log_message(f"{action} on {context.describe_hardware()}")
        self.progress_bar = tqdm(
            total=1.0,
            initial=schedule.progress,
            bar_format="{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}",
            mininterval=0.2 if sys.stderr.isatty() else 30,
            miniters=0,
            disable=not context.is_main_process,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.progress_bar.close()
        if self.writer:
            self.writer.close()

    def log_message(self, message: str) -> None:
        if self.writer:
            tqdm.write(message, file=sys.stderr)

    def log_steps(self, losses: Sequence[float], images_per_second: float) -> None:
        """Log the `losses` of the latest steps."""
        if not self.writer:
            return
        step, progress, config = self.state.step, self.schedule.progress, self.schedule.recipe.optimizer
        for loss_step, loss in enumerate(losses, step + 1 - len(losses)):
            self.writer.add_scalar("train/loss", loss, loss_step)
            previous = loss if self.smoothed_loss is None else self.smoothed_loss
            self.smoothed_loss = LOSS_SMOOTHING * previous + (1 - LOSS_SMOOTHING) * loss
        self.writer.add_scalar("train/rate", config.learning_rate * get_lr_factor(config, progress), step)
        self.writer.add_scalar("train/photos_per_second", images_per_second, step)
        status = f"step {step}, loss {self.smoothed_loss:.3f}, {images_per_second:.1f} images/s"
        self.progress_bar.set_postfix_str(status, refresh=False)
        self.progress_bar.update(progress - self.progress_bar.n)

    def log_validation(self, result: ValidationResult, is_best: bool) -> None:
        if not self.writer:
            return
        step = self.state.step
        for name, score in result.scores.items():
            self.writer.add_scalar(f"validation/{name}", score, step)
        self.writer.add_image("validation/predictions", result.preview, step, dataformats="HWC")
        with replace_atomically(self.run.preview_directory / f"step-{step:07}.jpg") as temporary_path:
            Image.fromarray(result.preview).save(temporary_path, "JPEG", quality=90)
        self.log_message(f"Step {step}: {format_scores(result.scores, result.intervals)}{' (best so far)' * is_best}")


def format_scores(scores: Mapping[str, float], intervals: Mapping[str, tuple[float, float]]) -> str:
    """Return one line of validation scores, with the 95 % intervals of weighted F."""

    def format_weighted_f(key: str) -> str:
        bounds = " [{:.3f}, {:.3f}]".format(*intervals[key]) if key in intervals else ""
        return f"weighted F {scores[key]:.4f}{bounds}"

    text, agreement_key = (
        f"validation MAE {scores['mae']:.4f}, {format_weighted_f('weighted_f')}",
        f"{AGREEMENT_PREFIX}weighted_f",
    )
    return f"{text}; against the teacher, {format_weighted_f(agreement_key)}" if agreement_key in scores else text
