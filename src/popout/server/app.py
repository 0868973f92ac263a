"""The ASGI application: the API, the web page and the monitoring endpoints, behind the middleware."""

import asyncio
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, RedirectResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from popout.server.api import create_router, create_support_router
from popout.server.errors import CLIENT_ERRORS, handle_client_error, handle_validation_error
from popout.server.feature_cache import FeatureCache
from popout.server.inference_pool import InferencePool
from popout.server.metrics import ServerMetrics
from popout.server.middleware import RequestLimitMiddleware
from popout.server.model_registry import ModelRegistry
from popout.server.response_headers import ResponseHeadersMiddleware
from popout.server.segmentation import Segmenter
from popout.server.settings import Settings

STATIC_DIRECTORY = Path(__file__).parent / "static"
CONTENT_SECURITY_POLICY = "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'"
EXPOSED_HEADERS = (
    "Content-Disposition",
    "Retry-After",
    "Server-Timing",
    "X-Popout-Cutout",
    "X-Popout-Model",
    "X-Popout-Size",
    "X-Popout-Subject",
)


def create_app(registry: ModelRegistry, settings: Settings) -> FastAPI:
    metrics = ServerMetrics()
    cache = FeatureCache(round(settings.cache_megabytes * 1e6), metrics)
    pool = InferencePool(registry, settings, metrics)

    @asynccontextmanager
    async def run_cache_expiry(app: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(cache.expire_periodically())
        yield
        task.cancel()

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="fastapi_offline")  # it passes parameters that FastAPI deprecates
        app = FastAPIOffline(
            title="popout",
            summary="Salient object detection and background removal.",
            version=version("popout"),
            redoc_url=None,
            swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": -1},
            form_limits={"max_files": 5, "max_fields": 256, "max_part_size": 1 << 14},
            exception_handlers={
                RequestValidationError: handle_validation_error,
                **dict.fromkeys(CLIENT_ERRORS, handle_client_error),
            },
            lifespan=run_cache_expiry,
        )
    # The middleware checks the key. This dependency only makes "Authorize" at /docs send it.
    security = [Depends(HTTPBearer(auto_error=False))] if settings.api_key else []
    segmenter = Segmenter(registry, cache, settings.max_pixels)
    app.include_router(create_router(registry, segmenter, pool, settings), prefix="/api", dependencies=security)
    app.include_router(create_support_router(registry, pool, settings), prefix="/api", dependencies=security)
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))

    @app.get("/health", tags=["Monitoring"])
    @app.head("/health", include_in_schema=False)
    async def get_health() -> dict[str, str]:
        """Respond once the default model is ready. It requires no key and does not wait in the queue."""
        return {"status": "ok", "model": registry.default_name, "device": registry.device}

    @app.get("/metrics", tags=["Monitoring"], response_class=Response, dependencies=security)
    async def get_metrics() -> Response:
        """Return the metrics in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def get_page() -> Response:
        headers = {"Content-Security-Policy": CONTENT_SECURITY_POLICY}
        return FileResponse(STATIC_DIRECTORY / "index.html", headers=headers, media_type="text/html")

    @app.get("/api", include_in_schema=False)
    async def redirect_to_docs() -> Response:
        """rembg serves its API reference at this path."""
        return RedirectResponse("docs")

    # The last middleware added is the outermost, so error responses get the security and CORS headers too.
    app.add_middleware(RequestLimitMiddleware, settings=settings, metrics=metrics)
    app.add_middleware(ResponseHeadersMiddleware)
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=("GET", "POST"),
            allow_headers=("*",),
            expose_headers=EXPOSED_HEADERS,
        )
    return app
