"""The middleware that authorizes requests and bounds their number, size and duration."""

import asyncio
from contextlib import suppress
from time import perf_counter

from fastapi import HTTPException, Response
from python_multipart.multipart import parse_options_header
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from popout.server.auth import authorize_request
from popout.server.errors import CLIENT_CLOSED_REQUEST, make_error_response
from popout.server.metrics import ServerMetrics
from popout.server.settings import ARCHIVE_PATH, Settings

CHUNK_BYTES = 1 << 18  # of a response body, per socket write
DRAIN_TIMEOUT_SECONDS = 5  # for reading and discarding the rest of a rejected upload
MIN_UPLOAD_BYTES_PER_SECOND = 1000
BUSY_ERROR = (503, "The server is busy. Try again in a moment.", {"Retry-After": "1"})


class RequestQuota:
    """The pending POST requests, with the body bytes that each holds. Only the event loop accesses it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._reservations: dict[object, int] = {}
        self.byte_count = 0

    @property
    def request_count(self) -> int:
        return len(self._reservations)

    def reserve(self, request: object, byte_count: int) -> bool:
        """Set the reservation of `request` to `byte_count`, or return False if that would exceed a limit.

        A request that is alone always fits, because retrying it could never succeed.
        """
        other_count = self.request_count - (request in self._reservations)
        total = self.byte_count - self._reservations.get(request, 0) + byte_count
        if other_count >= self._settings.max_pending_requests:
            return False
        if other_count and total > max(self._settings.max_total_bytes, self.byte_count):
            return False
        self._reservations[request], self.byte_count = byte_count, total
        return True

    def release(self, request: object) -> None:
        self.byte_count -= self._reservations.pop(request, 0)


class RequestLimitMiddleware:
    """A POST request counts against the quota from its headers until the last byte of its response."""

    def __init__(self, app: ASGIApp, settings: Settings, metrics: ServerMetrics) -> None:
        self._app, self._settings, self._metrics = app, settings, metrics
        self._quota = RequestQuota(settings)
        metrics.pending_requests.set_function(lambda: self._quota.request_count)
        metrics.pending_bytes.set_function(lambda: self._quota.byte_count)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time = perf_counter()
        stream = RequestStream(scope, receive, send, self._settings, self._quota)
        try:
            handler = authorize_request(scope, self._settings) or stream.admit() or self._app
            await handler(scope, stream.receive, stream.send)
        finally:
            self._quota.release(stream)
            self._metrics.record_request(scope["path"], stream.status_code, perf_counter() - start_time)
        await stream.finish()


class RequestStream:
    """The ASGI `receive` and `send` of one request, with limits on its size and on stalls."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, settings: Settings, quota: RequestQuota) -> None:
        headers = Headers(scope=scope)
        self._scope, self._receive, self._send, self._quota = scope, receive, send, quota
        self._timeout = self._remaining_seconds = settings.io_timeout_seconds
        self._max_bytes = settings.max_archive_bytes if scope["path"] == ARCHIVE_PATH else settings.max_bytes
        self._declared_bytes = int(headers.get("content-length", 0))  # validated by the HTTP parser
        self._received_bytes = 0
        self._is_uploading = self._declared_bytes > 0 or "transfer-encoding" in headers
        self._boundary_scanner = ClosingBoundaryScanner(headers.get("content-type", ""))
        self._is_body_replaced = self._is_abandoned = False
        self.status_code = 500

    def admit(self) -> Response | None:
        """Reserve the declared body size of a POST request, or return the 413 or 503 response."""
        if self._scope["method"] != "POST":
            return None
        if self._declared_bytes > self._max_bytes:
            return make_error_response(413, self._format_size_error())
        return None if self._quota.reserve(self, self._declared_bytes) else make_error_response(*BUSY_ERROR)

    async def receive(self) -> Message:
        if not self._is_uploading:
            return await self._receive()
        message = await self._receive_with_timeout()
        self._is_uploading = message.get("more_body", False)
        if message["type"] == "http.disconnect":
            raise HTTPException(CLIENT_CLOSED_REQUEST, "The client disconnected during the upload.")
        body = message.get("body", b"")
        self._received_bytes += len(body)
        if self._received_bytes > self._max_bytes:
            raise HTTPException(413, self._format_size_error())
        if self._received_bytes > self._declared_bytes and not self._quota.reserve(self, self._received_bytes):
            raise HTTPException(*BUSY_ERROR)
        self._boundary_scanner.scan(body)
        if not self._is_uploading and not self._boundary_scanner.is_complete:
            raise HTTPException(400, "The multipart form is truncated: it has no closing boundary.")
        return message

    async def send(self, message: Message) -> None:
        """Send a body in chunks. Sent at once, it would wait for a slow client in the write buffer, uncounted."""
        if message["type"] == "http.response.start":
            return await self._start_response(message)
        body = b"" if self._is_body_replaced else message.get("body", b"")
        for start in range(0, len(body), CHUNK_BYTES):
            await self._write_body(body[start : start + CHUNK_BYTES], more_body=True)

    async def finish(self) -> None:
        """Drain a rejected upload first: most clients lose the response if the connection closes while they send."""
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_TIMEOUT_SECONDS):
                while self._is_uploading:
                    self._is_uploading = (await self._receive()).get("more_body", False)
        await self._write_body(b"", more_body=False)

    async def _receive_with_timeout(self) -> Message:
        """Waiting uses up the timeout and received bytes restore it, so a trickle times out as a stall does."""
        start_time = perf_counter()
        try:
            async with asyncio.timeout(self._remaining_seconds):
                message = await self._receive()
        except TimeoutError:
            self._is_uploading = False
            raise HTTPException(408, "The upload timed out.", {"Connection": "close"}) from None
        credit = len(message.get("body", b"")) / MIN_UPLOAD_BYTES_PER_SECOND - (perf_counter() - start_time)
        self._remaining_seconds = min(self._timeout, self._remaining_seconds + credit)
        return message

    async def _start_response(self, message: Message) -> None:
        """Reserve a successful response's size too, because a small upload can produce a large image."""
        if self._scope["method"] == "POST" and message["status"] == 200:
            response_bytes = int(Headers(scope=message).get("content-length", 0))
            if not self._quota.reserve(self, self._received_bytes + response_bytes):
                await make_error_response(*BUSY_ERROR)(self._scope, self._receive, self.send)
                self._is_body_replaced = True
                return
        self.status_code = message["status"]
        await self._send(message)

    async def _write_body(self, body: bytes, *, more_body: bool) -> None:
        if self._is_abandoned:
            return
        try:
            async with asyncio.timeout(self._timeout):
                await self._send({"type": "http.response.body", "body": body, "more_body": more_body})
        except TimeoutError:
            self._is_abandoned, self.status_code = True, CLIENT_CLOSED_REQUEST

    def _format_size_error(self) -> str:
        return f"The upload is over this server's limit of {self._max_bytes / 1e6:g} MB."


class ClosingBoundaryScanner:
    """Detects a truncated multipart body, whose last field the form parser would drop without an error."""

    def __init__(self, content_type: str) -> None:
        media_type, parameters = parse_options_header(content_type)
        self._delimiter = b"\r\n--%b--" % parameters.get(b"boundary", b"")
        self._tail = b"\r\n"
        self.is_complete = media_type != b"multipart/form-data"

    def scan(self, chunk: bytes) -> None:
        if not self.is_complete:
            data = self._tail + chunk
            self.is_complete, self._tail = self._delimiter in data, data[-len(self._delimiter) :]
