"""Opening the listening socket, and serving the application on it until a signal arrives."""

import logging
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import uvicorn

from popout.errors import PopoutError
from popout.server.app import create_app
from popout.server.model_registry import ModelRegistry
from popout.server.protocol import TimeoutProtocol
from popout.server.settings import Settings

SHUTDOWN_TIMEOUT_SECONDS = 120  # for the requests in progress to finish


def resolve_address(host: str) -> str:
    """Return the IP address to listen on for `host`, or raise `PopoutError`. An empty `host` means all interfaces."""
    with _translate_socket_errors(host):
        return str(socket.getaddrinfo(host or "0.0.0.0", None, _get_family(host))[0][4][0])


def open_listener(address: str, port: int) -> socket.socket:
    """Return a listening socket on an IP address, or raise `PopoutError`. Port 0 selects a free port."""
    with _translate_socket_errors(f"{address}, port {port}"):
        listener = socket.create_server((address, port), family=_get_family(address), backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets this only on its own sockets
    return listener


def create_server(registry: ModelRegistry, settings: Settings) -> uvicorn.Server:
    """Return a server without an access log: the metrics count the requests."""
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # a malformed form is reported to its client
    protocol: Any = partial(TimeoutProtocol, timeout_seconds=settings.io_timeout_seconds)
    config = uvicorn.Config(
        create_app(registry, settings),
        http=protocol,
        ws="none",
        log_level="warning",
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    return uvicorn.Server(config)


def run_server(server: uvicorn.Server, listener: socket.socket) -> None:
    """Serve until SIGTERM or SIGINT, and return once the requests in progress have finished."""
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        # Uvicorn re-raises the signal after its shutdown, and the default handler would then kill the process.
        signal.signal(signal_number, server.handle_exit)
    server.run([listener])


def _get_family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


@contextmanager
def _translate_socket_errors(location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (")[0]
        raise PopoutError(f"Cannot listen on {location}: {cause}. Try another --host or --port.") from error
