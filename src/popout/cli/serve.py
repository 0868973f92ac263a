"""popout serve"""

import os
import re
import warnings
from ipaddress import ip_address
from typing import Any

import click

from popout.cli.options import POSITIVE, device_option
from popout.errors import UsageError, require_extra
from popout.server.settings import API_KEY_VARIABLE, Settings


def parse_origins(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    """Normalize origins as browsers send them: in lowercase, without a default port or a trailing slash."""
    for value in values:
        if not re.fullmatch(r"\*|[a-z][\w+.-]*://[^/\s*]+/?", value, re.IGNORECASE):
            raise click.BadParameter(f"{value!r} is not an origin. Write one as https://example.com, or * for any.")
    return tuple(re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", value.lower().rstrip("/")) for value in values)


def parse_hosts(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    for value in values:
        if not re.fullmatch(r"[\w.-]+", value):
            raise click.BadParameter(f"{value!r} is not a host name. Write one as popout.example.com, with no port.")
    return tuple(value.lower() for value in values)


def read_api_key() -> str | None:
    api_key = os.environ.get(API_KEY_VARIABLE)
    if api_key is not None and not re.fullmatch(r"[ -~]+", api_key := api_key.strip()):
        raise UsageError(f"{API_KEY_VARIABLE} is empty or not printable ASCII. Set it to a key, or unset it.")
    return api_key


@click.command(epilog=f"If the environment variable {API_KEY_VARIABLE} is set, clients must send that key.")
@click.option(
    "-m",
    "--model",
    "models",
    metavar="MODEL",
    multiple=True,
    help="A built-in name, a model file or a run directory. Repeat it to serve several; the first is the default.",
)
@click.option("--host", default="127.0.0.1", help="The address to listen on. 0.0.0.0 opens the server to the network.")
@click.option("-p", "--port", type=click.IntRange(0, 65535), default=7000, help="The port. 0 selects a free one.")
@device_option
@click.option(
    "--workers",
    "worker_count",
    type=click.IntRange(1),
    help="Images processed concurrently.  [default: one per core, up to 8]",
)
@click.option("--threads", type=click.IntRange(1), help="Inference threads per model.  [default: one per core]")
@click.option(
    "--queue",
    "max_pending_requests",
    type=click.IntRange(1),
    default=Settings.max_pending_requests,
    help="The maximum number of pending requests. Further requests get status 503.",
)
@click.option("--max-megabytes", type=POSITIVE, default=Settings.max_megabytes, help="The size limit of one request.")
@click.option(
    "--max-total-megabytes",
    type=POSITIVE,
    default=Settings.max_total_megabytes,
    help="The size limit of all pending uploads and responses together.",
)
@click.option(
    "--max-megapixels",
    type=click.FloatRange(0, 500, min_open=True),
    default=Settings.max_megapixels,
    help="The size limit of every uploaded, intermediate or output image.",
)
@click.option(
    "--cache-megabytes",
    type=click.FloatRange(0, 1e6),
    default=Settings.cache_megabytes,
    help="Memory for the features that make further clicks on an image fast. 0 disables the cache.",
)
@click.option(
    "--allow-origin",
    "allowed_origins",
    metavar="URL",
    multiple=True,
    callback=parse_origins,
    help="An origin whose web pages may call the API, or * for any. Repeatable.",
)
@click.option(
    "--allow-host",
    "allowed_hosts",
    metavar="NAME",
    multiple=True,
    callback=parse_hosts,
    help="A host name to accept, such as a reverse proxy's. Repeatable.",
)
@click.option("--allow-unauthenticated", is_flag=True, help="Listen on a non-loopback address without an API key.")
def command(
    models: tuple[str, ...],
    host: str,
    port: int,
    device: str,
    threads: int | None,
    allow_unauthenticated: bool,
    **options: Any,
) -> None:
    """Serve a web editor and an HTTP API, which includes rembg's endpoint."""
    api_key = read_api_key()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # BLAS is unused here, and its threads spin at startup
    with require_extra("serve"):
        import cv2

        from popout.images import raise_pillow_pixel_limit
        from popout.server.model_registry import ModelRegistry
        from popout.server.runner import create_server, open_listener, resolve_address, run_server

    address = resolve_address(host)
    is_public = not ip_address(address).is_loopback
    if is_public and not api_key and not allow_unauthenticated:
        raise UsageError(
            f"On {address}, anyone who can reach this machine could use the server. "
            f"Set {API_KEY_VARIABLE} to require a key, or pass --allow-unauthenticated."
        )
    settings = Settings(api_key=api_key, is_public=is_public, bind_host=host.lower(), **options)
    warnings.filterwarnings("ignore", module="PIL")  # warnings about dropped metadata and about rejected sizes
    raise_pillow_pixel_limit()  # --max-megapixels applies instead
    cv2.setNumThreads(1)  # OpenCV's threads would spin on the cores that other requests need
    registry = ModelRegistry(models, device, threads)
    server = create_server(registry, settings)
    with open_listener(address, port) as listener:
        url = f"http://{f'[{address}]' if ':' in address else address}:{listener.getsockname()[1]}"
        click.echo(f"Serving {registry.default_name} on {device} at {url} (API: /docs). Ctrl+C stops it.", err=True)
        run_server(server, listener)
