"""Access control. Every decision uses only the request headers, so a rejected request's body is never parsed."""

import re
from base64 import b64decode
from hmac import compare_digest
from ipaddress import ip_address

from fastapi import Response
from starlette.datastructures import Headers
from starlette.types import Scope

from popout.server.errors import make_error_response
from popout.server.settings import Settings

PROTECTED_PATH_PREFIXES = ("/api/", "/metrics")
PRIVATE_DOMAIN_SUFFIXES = (".local", ".internal", ".home.arpa")  # reserved, so that no website can register them


def authorize_request(scope: Scope, settings: Settings) -> Response | None:
    """Return the error response (421, 403 or 401) for a request that is not allowed, or None if it is allowed."""
    headers = Headers(scope=scope)
    host = re.sub(r":\d*$", "", headers.get("host", "localhost")).strip("[]").lower()
    if not _is_host_allowed(host, settings):
        return make_error_response(421, f"The host name {host!r} is not allowed. Add it with --allow-host.")
    if scope["method"] in ("GET", "HEAD") and not scope["path"].startswith(PROTECTED_PATH_PREFIXES):
        return None
    if _is_cross_origin(headers) and not {"*", headers.get("origin")} & set(settings.allowed_origins):
        return make_error_response(403, "Cross-origin requests are not allowed. Add the origin with --allow-origin.")
    if settings.api_key and not compare_digest(extract_api_key(headers), settings.api_key.encode()):
        detail = "The API key is missing or wrong. Send it in the header 'Authorization: Bearer KEY'."
        return make_error_response(401, detail, {"WWW-Authenticate": "Bearer"})
    return None


def extract_api_key(headers: Headers) -> bytes:
    """Return the key from X-API-Key, a bearer token or a basic authentication password, or b"" if there is none.

    Basic authentication serves clients in which only the URL is configurable: http://user:KEY@host.
    """
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if "x-api-key" in headers:
        return headers["x-api-key"].encode("latin-1")
    if scheme.lower() == "basic":
        try:
            return b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


def _is_host_allowed(host: str, settings: Settings) -> bool:
    """Prevent DNS rebinding, in which a website points its own domain at this server to become same-origin with it."""
    if (
        host in (settings.bind_host, *settings.allowed_hosts)
        or host.rpartition(".")[2] == "localhost"
        or _is_ip_address(host)
    ):
        return True
    if not settings.is_public or settings.allowed_hosts:
        return False
    # A rebound page does not know the key, and cannot own a container's name or a private domain.
    return bool(settings.api_key) or "." not in host or host.endswith(PRIVATE_DOMAIN_SUFFIXES)


def _is_ip_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def _is_cross_origin(headers: Headers) -> bool:
    """CORS alone would only hide the response, because a browser sends a form POST without a preflight request."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
