"""The picklable values that a job exchanges with its workers."""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from hashlib import blake2s
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, field

from popout.batch.identity import InputIdentity
from popout.errors import PopoutError, UsageError
from popout.filesystem import get_temporary_path

if TYPE_CHECKING:
    from popout.video import VideoSummary

JOB_ENDING_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


class Task(Struct, frozen=True):
    """One input and the planned path of its output."""

    input_path: str
    output_path: str
    input_name: str = ""  # the input's relative path in the mirrored tree
    is_video: bool = False  # or an animation
    mask_path: Path | None = None
    depth_path: Path | None = None

    def get_staged_path(self, index: int = 0) -> Path:
        """Return the hidden file that a worker writes output `index` to. A retry replaces it, as its name is fixed."""
        output_path = Path(self.output_path)
        digest = blake2s(os.fsencode(output_path.name), digest_size=8).hexdigest()
        return output_path.with_name(f".{digest}{f'-{index}' if index else ''}.staged{output_path.suffix}")

    def discard_staged_files(self) -> None:
        """Delete whatever a failed or killed attempt left behind."""
        for path in reversed(list(self._iterate_staged_files())):
            with suppress(OSError):
                path.unlink()

    def _iterate_staged_files(self) -> Iterator[Path]:
        for index in count():
            staged_path = self.get_staged_path(index)
            paths = [path for path in (staged_path, get_temporary_path(staged_path)) if os.path.lexists(path)]
            if not paths:
                return
            yield from paths


class PredictionSummary(Struct, frozen=True):
    """What was found in an input, in its upright pixels. A video has only the first three fields.

    Attributes:
        width: Of the input.
        height: Of the input.
        has_subject: Whether anything was found.
        box: (left, top, right, bottom), the last two exclusive.
        area: The fraction of the input that the mask covers.
        confidence: 0 to 1; see `Result.confidence`.
    """

    width: int
    height: int
    has_subject: bool = field(name="subject")
    box: tuple[int, int, int, int] | None = None
    area: float | None = None
    confidence: float | None = None


class OutputFile(Struct, frozen=True):
    """The path of one output, and what it shows."""

    path: str
    summary: PredictionSummary


class TaskResult(Struct, frozen=True):
    """The outcome for one input.

    Attributes:
        task: The input and its planned output path.
        outputs: One file, or one for each object, largest first. Empty if the input failed.
        error: The message that names the input and the cause, if it failed.
        is_usage_error: Whether the cause is an option that does not suit this input, such as a point outside it.
        warnings: Messages for the user, such as that an output got a longer name.
        is_up_to_date: Whether an earlier job had written the outputs.
        input_identity: What the journal records of the input.
    """

    task: Task
    outputs: tuple[OutputFile, ...] = ()
    error: str | None = None
    is_usage_error: bool = False
    warnings: tuple[str, ...] = ()
    is_up_to_date: bool = False
    input_identity: InputIdentity | None = None

    @property
    def input_path(self) -> str:
        """The input, as it was given or found."""
        return self.task.input_path


def make_video_result(task: Task, video_summary: "VideoSummary") -> TaskResult:
    summary = PredictionSummary(*video_summary.size, has_subject=video_summary.frames_with_subject > 0)
    return TaskResult(task, (OutputFile(task.output_path, summary),), warnings=tuple(video_summary.warnings))


def make_error_result(task: Task, error: Exception) -> TaskResult:
    """Return a failed result whose message names the task's file.

    Raises:
        PopoutError: Every later task would fail too, because the disk is full or read-only.
    """
    if isinstance(error, OSError):
        message = f"Cannot write {task.output_path}: {error.strerror or error}."
        if error.errno in JOB_ENDING_ERRNOS:
            raise PopoutError(f"{message} Once that is fixed, the same command finishes the job.") from error
    else:
        message = "Out of memory." if isinstance(error, MemoryError) else str(error)
        if task.input_path not in message:
            message = f"{task.input_path}: {message}"
    return TaskResult(task, error=message, is_usage_error=isinstance(error, UsageError))
