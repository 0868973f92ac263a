"""Running a job's tasks on a Ray cluster that the user started, with a disk that all of its machines share.

Workers run the same code as a local job, and only stage their outputs. The driver alone publishes them, so a worker
may die, or run a task twice, at any point.
"""

import logging
import os
import pickle
import socket
import sys
import tempfile
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import cv2

from popout.batch.options import JobOptions
from popout.batch.tasks import Task, TaskResult
from popout.batch.worker import run_image_batch, run_video_task
from popout.errors import PopoutError, UsageError, require_extra
from popout.images import raise_pillow_pixel_limit
from popout.inference import Model, load

AUTO_ADDRESS = "auto"
MAX_CHUNK_SIZE = 32  # the images that a worker takes at a time, and that must be redone if it dies
MAX_ATTEMPTS = 3  # Ray retries without limit, so a file that kills this many workers is reported as failed
WORKERS_PER_GPU = 4  # decoding and encoding leave a GPU idle most of the time
CONNECT_TIMEOUT_SECONDS = 10
RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working directory
}


def run_on_ray(
    tasks: Sequence[Task], *, address: str, model_path: Path | None, options: JobOptions, device: str = "cpu"
) -> Generator[TaskResult, None, None]:
    """A `TaskExecutor` for the cluster at `address`: "HOST:PORT" or "auto". It sets Ray's environment variables."""
    with connect_to_ray(address) as ray:
        resources = ray.cluster_resources()
        if device == "cuda" and not resources.get("GPU"):
            raise UsageError("The device 'cuda' is not available: the cluster has no GPU.")
        cpu_count = resources.get("CPU", 1)
        worker_count = max(
            1, int(min(cpu_count, WORKERS_PER_GPU * resources["GPU"]) if device == "cuda" else cpu_count)
        )
        # Pickled, because Arrow refuses file names that are not UTF-8.
        chunks = [{"tasks": pickle.dumps(chunk)} for chunk in partition_tasks(tasks, worker_count)]
        attempt_counter = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(AttemptCounter).remote()
        model_reference = ray.put(model_path and model_path.read_bytes())
        rows = ray.data.from_items(chunks, override_num_blocks=len(chunks)).map(
            PredictionActor,
            fn_constructor_args=(model_reference, attempt_counter, device, options, Path.cwd()),
            compute=ray.data.ActorPoolStrategy(size=min(worker_count, len(chunks))),
            num_cpus=1,
            num_gpus=1 / WORKERS_PER_GPU if device == "cuda" else 0,
        )
        try:
            for row in rows.iter_rows():
                results = pickle.loads(row["results"])
                if isinstance(results, PopoutError):
                    raise results
                yield from results
        except ray.exceptions.RayError as error:
            raise PopoutError(f"The cluster failed; the same command resumes the job. Ray reports: {error}") from error
    for task in tasks:
        task.discard_staged_files()  # left by a retry of a task whose first result had already arrived


def partition_tasks(tasks: Sequence[Task], worker_count: int) -> list[list[Task]]:
    """Return each video alone and first, since it takes longest; then the images, in several chunks for each worker."""
    images = [task for task in tasks if not task.is_video]
    chunk_size = max(1, min(MAX_CHUNK_SIZE, len(images) // (4 * worker_count)))
    image_chunks = [images[start : start + chunk_size] for start in range(0, len(images), chunk_size)]
    return [[task] for task in tasks if task.is_video] + image_chunks


class AttemptCounter:
    """Counts the attempts at each chunk that started and never finished. It is a separate actor, to outlive workers."""

    def __init__(self) -> None:
        self._unfinished_attempts: Counter[tuple[Task, ...]] = Counter()

    def start_attempt(self, tasks: tuple[Task, ...]) -> int:
        """Return the number of this attempt, from 1."""
        self._unfinished_attempts[tasks] += 1
        return self._unfinished_attempts[tasks]

    def finish_attempt(self, tasks: tuple[Task, ...]) -> None:
        del self._unfinished_attempts[tasks]


class PredictionActor:
    """A Ray actor on one core. The model comes from the driver, so every worker has the same weights."""

    def __init__(
        self, model_reference: Any, attempt_counter: Any, device: str, options: JobOptions, working_directory: Path
    ) -> None:
        self._model_reference, self._attempt_counter = model_reference, attempt_counter
        self._device, self._options = device, options
        cv2.setNumThreads(1)
        raise_pillow_pixel_limit()
        with suppress(OSError):  # only relative paths need it
            os.chdir(working_directory)

    @cached_property
    def model(self) -> Model | None:
        import ray

        if (content := ray.get(self._model_reference)) is None:
            return None
        self._model_directory = tempfile.TemporaryDirectory()  # deleted with the actor
        path = Path(self._model_directory.name, "model.onnx")
        path.write_bytes(content)
        return load(path, device=self._device, threads=1)

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        """Return a chunk's pickled results, or the error that ends the whole job, such as a full disk."""
        try:
            return {"results": pickle.dumps(self._run_chunk(pickle.loads(row["tasks"])))}
        except PopoutError as error:
            return {"results": pickle.dumps(error)}

    def _run_chunk(self, tasks: list[Task]) -> list[TaskResult]:
        """Only a GPU's first attempt is batched. One task at a time identifies the file that kills a worker."""
        import ray

        attempt_number = ray.get(self._attempt_counter.start_attempt.remote(tuple(tasks)))
        if len(tasks) > 1 and (self._device == "cpu" or attempt_number > 1):
            return [result for task in tasks for result in self._run_chunk([task])]
        if attempt_number > MAX_ATTEMPTS:
            message = f"{tasks[0].input_path}: {MAX_ATTEMPTS} workers died while processing it, possibly out of memory."
            return [TaskResult(tasks[0], error=message)]
        if tasks[0].is_video:
            results = [run_video_task(tasks[0], self.model, self._options, worker_count=1)]
        else:
            results = run_image_batch(tasks, self.model, self._options)
        self._attempt_counter.finish_attempt.remote(tuple(tasks))
        return results


@contextmanager
def connect_to_ray(address: str) -> Iterator[ModuleType]:
    """Yield the `ray` module, connected and quiet. Ray reads its environment variables when it is first imported."""
    if address != AUTO_ADDRESS:
        _check_listener(address)
    os.environ.update(RAY_ENVIRONMENT)
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    with redirect_stdout(sys.stderr):  # Ray prints its messages to standard output
        with require_extra("ray"):
            import ray
            import ray.data
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
            raise PopoutError(f"Cannot use the Ray cluster {address!r}: {error}") from error
        try:
            logging.getLogger("ray.data").setLevel(logging.CRITICAL)
            ray.data.DataContext.get_current().enable_progress_bars = False
            yield ray
        finally:
            ray.shutdown()


def _check_listener(address: str) -> None:
    """Fail at once for a wrong address, which Ray would retry for minutes."""
    host, _, port = address.rpartition(":")
    if address == "local":
        raise UsageError(
            "popout does not start a Ray cluster. On one machine, leave --ray out. To try Ray, run "
            "`ray start --head --disable-usage-stats` and pass --ray auto."
        )
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise UsageError(f"A Ray address is HOST:PORT or {AUTO_ADDRESS}, not {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise PopoutError(f"No Ray cluster is listening at {address}: {error}.") from error
