"""Connection-level limits that Uvicorn lacks. They apply before a request reaches the middleware, and after it."""

import asyncio
from http import HTTPStatus
from typing import Any

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 1 << 16


class TimeoutProtocol(HttpToolsProtocol):
    """Closes a connection whose request headers are late or oversized, or whose client has stopped reading."""

    def __init__(self, *args: Any, timeout_seconds: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._timeout_seconds = timeout_seconds
        self._header_timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None
        self._is_reading_headers = False
        self._header_bytes = 0  # after the chunk in which the request began
        self._first_chunk_size = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_header_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel_timer(self._header_timer)
        _cancel_timer(self._write_timer)
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._is_reading_headers:
            self._header_bytes += len(data)
        else:
            self._first_chunk_size = len(data)
        super().data_received(data)
        if self._is_reading_headers and self._header_bytes > MAX_HEADER_BYTES:
            self._reject_oversized_headers()

    def send_400_response(self, msg: str) -> None:
        """Uvicorn 1.0 has the same limit on headers, but reports it as a malformed request."""
        if self._is_reading_headers and self._first_chunk_size + self._header_bytes > MAX_HEADER_BYTES:
            self._reject_oversized_headers()
        else:
            super().send_400_response(msg)

    def on_message_begin(self) -> None:
        self._is_reading_headers, self._header_bytes = True, 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._is_reading_headers = False
        _cancel_timer(self._header_timer)
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete and self in self.connections:  # no pipelined request is in progress
            self._start_header_timer()

    def pause_writing(self) -> None:
        """Closing a transport waits for its write buffer to drain, so abort it once the middleware has given up."""
        super().pause_writing()
        self._write_timer = self.loop.call_later(2 * self._timeout_seconds, self.transport.abort)

    def resume_writing(self) -> None:
        _cancel_timer(self._write_timer)
        super().resume_writing()

    def _start_header_timer(self) -> None:
        _cancel_timer(self._header_timer)
        self._header_timer = self.loop.call_later(
            self._timeout_seconds, self._reject, HTTPStatus.REQUEST_TIMEOUT, "The request headers timed out."
        )

    def _reject_oversized_headers(self) -> None:
        self._reject(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "The request headers are too large.")

    def _reject(self, status: HTTPStatus, detail: str) -> None:
        is_idle = self.cycle is None or self.cycle.response_complete
        if self._is_reading_headers and is_idle and not self.transport.is_closing():
            body = msgspec.json.encode({"detail": detail})
            head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: application/json\r\n"
            self.transport.write(f"{head}Content-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body)
        self.transport.abort()


def _cancel_timer(timer: asyncio.TimerHandle | None) -> None:
    if timer is not None:
        timer.cancel()
