"""A progress bar for work that reports (completed count, total count)."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yield the progress callback, or None if stderr is not a terminal. The bar appears at the first call."""
    with ExitStack() as stack:

        @cache
        def get_bar(total_count: int) -> Any:
            from tqdm import tqdm

            return stack.enter_context(tqdm(desc=description, total=total_count, unit="image", leave=False))

        def update_bar(completed_count: int, total_count: int) -> None:
            bar = get_bar(total_count)
            bar.update(completed_count - bar.n)

        yield update_bar if sys.stderr.isatty() else None
