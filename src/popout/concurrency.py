"""A parallel map with bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

PENDING_PER_WORKER = 4


def map_bounded(
    function: Callable[[Item], Value],
    items: Iterable[Item],
    workers: int | Executor,
    max_pending: int | None = None,
) -> Generator[Value, None, None]:
    """Yield `function(item)` for each item, in order, and consume `items` only as results are consumed.

    An exception of `function` is raised at its item's position. Closing the generator cancels the calls that have not
    started.

    Args:
        function: Called with one item, on a worker.
        items: Any iterable, including an endless one. It is iterated on the calling thread.
        workers: The size of a thread pool that lasts as long as the generator, or an executor that the caller owns.
        max_pending: The maximum number of items that are submitted and not yet yielded. The default is
            `PENDING_PER_WORKER` for each thread, or `PENDING_PER_WORKER` in total for an executor.
    """
    if max_pending is None:
        max_pending = PENDING_PER_WORKER * (workers if isinstance(workers, int) else 1)
    pending: deque[Future[Value]] = deque()
    with ExitStack() as stack:
        executor = stack.enter_context(ThreadPoolExecutor(workers)) if isinstance(workers, int) else workers
        try:
            for item in items:
                pending.append(executor.submit(function, item))
                if len(pending) >= max_pending:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()
