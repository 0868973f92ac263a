"""The Python API for directories."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Unpack

from popout.batch.local_executor import LocalExecutor
from popout.batch.options import Detail, JobOptions, Objects
from popout.batch.planner import DirectoryPlanner
from popout.batch.tasks import TaskResult
from popout.errors import PopoutError, UsageError
from popout.inference import Model
from popout.inference.registry import resolve_model_path
from popout.parsing import parse_box, parse_point
from popout.rendering import RenderKeywords, RenderOptions

MAX_LISTED_ERRORS = 20

PathLike = str | os.PathLike[str]


class BatchError(PopoutError):
    """Some inputs of a directory failed. All the others were processed.

    Attributes:
        results: The result for every input, including those that succeeded.
    """

    def __init__(self, results: list[TaskResult]) -> None:
        super().__init__(results)
        self.results = results

    def __str__(self) -> str:
        errors = [result.error for result in self.results if result.error]
        return "\n  ".join([f"{len(errors)} of {len(self.results)} inputs failed:", *errors[:MAX_LISTED_ERRORS]])


def predict_directory(
    model: Model | PathLike | None,
    input_directory: PathLike,
    output_directory: PathLike,
    options: RenderOptions | None = None,
    *,
    format: str = "png",
    quality: int | None = None,
    detail: Detail = "standard",
    keep: Sequence[tuple[float, float]] = (),
    remove: Sequence[tuple[float, float]] = (),
    box: tuple[float, float, float, float] | None = None,
    objects: Objects = "all",
    mask: PathLike | None = None,
    depth: PathLike | None = None,
    resegment: bool = False,
    pair_directory: PathLike | None = None,
    video_format: str | None = None,
    temporal_smoothing: bool = True,
    overwrite: bool = False,
    worker_count: int | None = None,
    progress: Callable[[int, int], object] | None = None,
    raise_on_error: bool = True,
    **keywords: Unpack[RenderKeywords],
) -> list[TaskResult]:
    """Process every image and video under a directory, as `popout predict` does.

    The tree is mirrored in `output_directory`. A second call processes only what is missing or out of date, and never
    replaces an edited file or another input's result. While another job uses `output_directory`, the call waits.

    Args:
        model: A loaded model, or anything that `popout.load` takes.
        input_directory: Searched recursively, without hidden files.
        output_directory: Created if it is missing.
        options: What to render. `keywords` are its fields, and override it.
        format: Of still images: "png", "webp", "jpeg", "tiff" or "avif".
        quality: 1 to 100, for lossy formats and video.
        detail: As in `Model.predict`, as are `keep`, `remove`, `box` and `resegment`. They apply to every image.
        keep: (x, y) points on objects to keep.
        remove: (x, y) points on objects to remove.
        box: (left, top, right, bottom) around the object to keep.
        objects: "all", "largest", or "each" to write `x-1.png`, `x-2.png` and so on, largest first.
        mask: A mask or cut-out to use instead of the network, or a directory with one named after each input.
        depth: A depth map for an RGB-D model, or a directory with one named after each input.
        resegment: Whether to run the network on an image that is already a cut-out.
        pair_directory: A dataset directory to which each image and its mask are added, for fine-tuning.
        video_format: Of videos and animations: "webm", "mov", "mp4", "webp" or "gif".
        temporal_smoothing: Whether to reduce flicker between the frames of a video.
        overwrite: Whether to process every input again, and replace any file in the way that is not an input.
        worker_count: The number of threads. The default is one for each core, up to 8.
        progress: Receives the number of finished inputs and the total, after each input.
        raise_on_error: Whether failed inputs raise `BatchError`. Otherwise their results have an `error`.

    Returns:
        One result for each input, sorted by input path.

    Raises:
        BatchError: Some inputs failed. It is raised after all the others were processed.
        UsageError: An argument is invalid.
        PopoutError: The directory holds no image or video, or the disk is full.
    """
    if not Path(input_directory).is_dir():
        raise UsageError(f"There is no directory {os.fspath(input_directory)!r}.")
    if worker_count is not None and not (isinstance(worker_count, int) and worker_count >= 1):
        raise UsageError(f"worker_count must be a positive integer, not {worker_count!r}.")
    if not isinstance(options, RenderOptions | None):
        raise UsageError(f"options must be a RenderOptions, not {type(options).__name__}.")
    job_options = JobOptions(
        render=(options or RenderOptions()).replace(**keywords),
        format=format,
        quality=quality,
        detail=detail,
        keep=tuple(map(parse_point, keep)),
        remove=tuple(map(parse_point, remove)),
        box=None if box is None else parse_box(box),
        objects=objects,
        mask=_to_path(mask),
        depth=_to_path(depth),
        resegment=resegment,
        pair_directory=_to_path(pair_directory),
        video_format=video_format,
        temporal_smoothing=temporal_smoothing,
    )
    model_or_path = None if mask else model if isinstance(model, Model) else resolve_model_path(model)
    model_path = model_or_path.path if isinstance(model_or_path, Model) else model_or_path
    planner = DirectoryPlanner(
        [Path(input_directory)], Path(output_directory), model_path, job_options, overwrite=overwrite
    )
    executor = LocalExecutor(model_or_path, job_options, worker_count=worker_count)
    results = []
    with planner.open_job() as job, closing(job.run(executor)) as job_results:
        for result in job_results:
            results.append(result)
            if progress:
                progress(len(results), job.input_count)
    results.sort(key=lambda result: result.input_path)
    if raise_on_error and any(result.error for result in results):
        raise BatchError(results)
    return results


def _to_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)
