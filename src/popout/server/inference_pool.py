"""The worker threads that decode, predict and render, so that the event loop only does I/O."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import TypeVar
from urllib.parse import quote

from fastapi import Request, Response, UploadFile

from popout.server.errors import CLIENT_CLOSED_REQUEST, CLIENT_ERRORS, map_exception_to_response
from popout.server.metrics import ServerMetrics
from popout.server.model_registry import NO_MODEL, ModelRegistry
from popout.server.settings import Settings
from popout.server.uploads import check_image_headers
from popout.system import get_cpu_count

MAX_DEFAULT_WORKERS = 8

T = TypeVar("T")


class InferencePool:
    """A queued upload stays in its temporary file, so only the images in progress are decoded in memory."""

    def __init__(self, registry: ModelRegistry, settings: Settings, metrics: ServerMetrics) -> None:
        self._registry, self._max_pixels, self._metrics = registry, settings.max_pixels, metrics
        worker_count = settings.worker_count or min(get_cpu_count(), MAX_DEFAULT_WORKERS)
        self._semaphore = asyncio.Semaphore(worker_count)
        self._workers = ThreadPoolExecutor(worker_count, "popout-worker")
        self._header_checker = ThreadPoolExecutor(1, "popout-header-checker")

    async def handle_request(
        self, request: Request, model_name: str, images: Mapping[str, UploadFile], make_response: Callable[[], Response]
    ) -> Response:
        """Return `make_response()`, called on a worker thread, or the response for its client error.

        `images` maps field names to uploads. A bad image header is rejected without waiting for a worker, and no work
        is done for a client that disconnected in the queue.
        """
        error_response = await _run_task(self._header_checker, lambda: check_image_headers(images, self._max_pixels))
        if error_response is not None:
            return error_response
        async with self._semaphore:
            if await request.is_disconnected():
                return Response(status_code=CLIENT_CLOSED_REQUEST)
            return await _run_task(self._workers, lambda: self._make_timed_response(model_name, make_response))

    def _make_timed_response(self, model_name: str, make_response: Callable[[], Response]) -> Response:
        if model_name != NO_MODEL:
            self._registry.get_model(model_name)  # keeps a first use's loading time out of the measurement
        start_time = perf_counter()
        response = make_response()
        seconds = perf_counter() - start_time
        self._metrics.work_seconds.labels(model_name).observe(seconds)
        response.headers["X-Popout-Model"] = quote(model_name)
        response.headers["Server-Timing"] = f"work;dur={1000 * seconds:.1f}"
        return response


async def _run_task(executor: ThreadPoolExecutor, task: Callable[[], T]) -> T | Response:
    def run_and_map_errors() -> T | Response:
        try:
            return task()
        except CLIENT_ERRORS as error:  # stored in a future, its traceback would keep the pixels until the next GC
            return map_exception_to_response(error)

    return await asyncio.get_running_loop().run_in_executor(executor, run_and_map_errors)
