"""Scoring of many images on every core, with the same result for any number of cores."""

import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TypeAlias, TypeVar

import cv2

from popout.concurrency import map_bounded
from popout.datasets.index import format_multiline_list
from popout.errors import PopoutError
from popout.images import ImageError
from popout.metrics.accumulator import Accumulator
from popout.system import get_cpu_count

Item = TypeVar("Item")
Progress: TypeAlias = Callable[[int, int], None]  # called with (completed count, total count)


def score_all(
    update: Callable[[Accumulator, Item], object],
    items: Sequence[Item],
    executor: Executor,
    chunk_size: int,
    progress: Progress | None = None,
    metrics: Sequence[str] | None = None,
) -> Accumulator:
    """Call `update(accumulator, item)` for each item, `chunk_size` items per task, and merge the results in order.

    Raises:
        PopoutError: Some items raised an `ImageError`. The message lists all of them.
    """
    total, failures = Accumulator(metrics), []
    chunks = (items[start : start + chunk_size] for start in range(0, len(items), chunk_size))
    score_chunk = partial(_score_chunk, update, total.metrics)
    for accumulator, chunk_failures in map_bounded(score_chunk, chunks, executor, 4 * get_cpu_count()):
        total.merge(accumulator)
        failures += chunk_failures
        if progress:
            progress(len(total) + len(failures), len(items))
    if failures:
        raise PopoutError(format_multiline_list("Images that could not be scored", failures))
    return total


@contextmanager
def create_executor(worker_count: int, use_processes: bool = False) -> Iterator[Executor]:
    """Yield a pool of threads, or with `use_processes` one of forked processes, which share no interpreter lock.

    Processes are used only on Linux, from a main process with a single Python thread.
    """
    can_fork = sys.platform == "linux" and threading.active_count() == 1 and multiprocessing.parent_process() is None
    with ExitStack() as stack:
        executor: Executor
        if use_processes and can_fork and worker_count > 1:
            # A forked worker can deadlock on the locks of OpenCV's thread pool, so the pool is stopped meanwhile.
            stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(0)
            executor = ProcessPoolExecutor(worker_count, multiprocessing.get_context("fork"), _initialize_worker)
        else:
            executor = ThreadPoolExecutor(worker_count)
        stack.callback(executor.shutdown, cancel_futures=True)
        try:
            yield executor
        except BrokenExecutor as error:
            message = f"A scoring worker was killed ({worker_count} workers), possibly out of memory."
            raise PopoutError(message) from error


def _initialize_worker() -> None:
    """Leave SIGINT to the parent process, and exit when the parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        signal.raise_signal(signal.SIGKILL)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _score_chunk(
    update: Callable[[Accumulator, Item], object], metrics: Sequence[str], items: Sequence[Item]
) -> tuple[Accumulator, list[str]]:
    accumulator, failures = Accumulator(metrics), []
    for item in items:
        try:
            update(accumulator, item)
        except ImageError as error:
            failures.append(str(error))
    return accumulator, failures
