"""Running a job's tasks on this machine."""

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path

import cv2

from popout.batch.options import JobOptions
from popout.batch.tasks import Task, TaskResult
from popout.batch.worker import FrameProgress, run_image_batch, run_video_task
from popout.inference import Model, load
from popout.system import get_cpu_count

MAX_WORKERS = 8  # more threads only wait for the interpreter lock, so further cores go to the network
MAX_GPU_BATCH_SIZE = 32


class LocalExecutor:
    """A `TaskExecutor` on threads: the still images in parallel, then each video with all the workers.

    Each thread takes its images from decoding to encoding, so those steps overlap with other threads' inference.

    Args:
        model: A loaded model, the path of one to load for the first task, or None if masks replace the network.
        options: What to make of each input.
        device: Where to load a model that is given as a path.
        worker_count: The number of threads. The default is one for each core, up to `MAX_WORKERS`.
        count_frames: Creates the context that receives a video's progress.
        owns_process: Whether to set OpenCV's process-wide thread count, which only a command may do.
    """

    def __init__(
        self,
        model: Model | Path | None,
        options: JobOptions,
        *,
        device: str = "cpu",
        worker_count: int | None = None,
        count_frames: Callable[[], AbstractContextManager[FrameProgress | None]] = nullcontext,
        owns_process: bool = False,
    ) -> None:
        self._model, self._options, self._device = model, options, device
        self._worker_count = worker_count or min(get_cpu_count(), MAX_WORKERS)
        self._count_frames, self._owns_process = count_frames, owns_process

    def __call__(self, tasks: Sequence[Task]) -> Generator[TaskResult, None, None]:
        images = [task for task in tasks if not task.is_video]
        videos = [task for task in tasks if task.is_video]
        worker_count = self._worker_count if videos else min(self._worker_count, len(images))
        thread_count = max(1, get_cpu_count() - worker_count + 1)
        if self._owns_process:
            cv2.setNumThreads(thread_count)
        if isinstance(self._model, Path):
            self._model = load(self._model, device=self._device, threads=thread_count)
        model = self._model

        is_batched = model is not None and model.device != "cpu"  # a CPU gains nothing from a batch
        batch_size = max(1, min(MAX_GPU_BATCH_SIZE, len(images) // worker_count)) if is_batched else 1
        batches = (images[start : start + batch_size] for start in range(0, len(images), batch_size))
        run_batch = partial(run_image_batch, model=model, options=self._options)
        if len(images) == 1:  # a one-image command does not wait for a thread pool's imports
            yield from run_batch(images)
        elif images:
            from popout.concurrency import map_bounded

            with closing(map_bounded(run_batch, batches, worker_count)) as batch_results:
                for results in batch_results:
                    yield from results
        for task in videos:
            with self._count_frames() as progress:
                result = run_video_task(task, model, self._options, worker_count, progress)
            yield result
