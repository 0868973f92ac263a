"""Opening a session in the background, so that a short command can import its other modules in the meantime.

ONNX Runtime releases the interpreter lock while it loads a model, which takes about as long as those imports.
"""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from popout.errors import PopoutError

_prefetches: dict[Hashable, tuple[threading.Thread, list[Any]]] = {}


def start_prefetch(key: Hashable, open_session: Callable[[], Any]) -> None:
    """Call `open_session` on a new thread, and keep the session for `take_prefetched(key)`."""
    sessions: list[Any] = []

    def prefetch() -> None:
        with suppress(PopoutError):  # raised again when the session is opened in the foreground
            sessions.append(open_session())

    thread = threading.Thread(target=prefetch)
    _prefetches[key] = thread, sessions
    thread.start()


def take_prefetched(key: Hashable) -> Any | None:
    """Wait for the session that was prefetched under `key` and return it, once. Return None if there is none."""
    if not _prefetches or key not in _prefetches or _prefetches[key][0] is threading.current_thread():
        return None
    thread, sessions = _prefetches.pop(key)
    thread.join()
    return sessions[0] if sessions else None
