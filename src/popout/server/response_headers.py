"""The middleware that sets the security headers of every response, and the media types of static files."""

from pathlib import PurePosixPath

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SECURITY_HEADERS = {"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}
# Starlette asks `mimetypes`, which on Windows reads the registry, where .js is often text/plain. Browsers reject that.
MEDIA_TYPES = {".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8", ".svg": "image/svg+xml"}


class ResponseHeadersMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(SECURITY_HEADERS)
                headers.setdefault("Cache-Control", "no-store" if scope["method"] == "POST" else "no-cache")
                if message["status"] == 200 and (media_type := MEDIA_TYPES.get(PurePosixPath(scope["path"]).suffix)):
                    headers["Content-Type"] = media_type
            await send(message)

        await self._app(scope, receive, send_with_headers)
