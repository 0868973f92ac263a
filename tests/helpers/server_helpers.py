"""Helpers for tests that talk to a real server on the loopback interface."""

import io
import socket
import threading
from contextlib import contextmanager
from http.client import HTTPResponse

import httpx
import numpy as np
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from popout.server.runner import create_server, open_listener
from popout.server.settings import Settings
from tests.helpers import TIMEOUT_SECONDS

FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=boundary"}


@contextmanager
def run_test_server(registry, port=0, **settings):
    """Run a server in a thread, and yield an HTTP client for it."""
    server = create_server(registry, Settings(**settings))
    with open_listener("127.0.0.1", port) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with httpx.Client(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False, verify=False) as client:
                client.get("/health").raise_for_status()
                yield client
        finally:
            server.should_exit = True
            thread.join(TIMEOUT_SECONDS)


def decode_pixels(response):
    assert response.status_code == 200, response.text
    return np.asarray(Image.open(io.BytesIO(response.content)))


def encode_form(content, **fields):
    """Return a multipart body with the text `fields` first, and then `content` as the field `file`."""
    format_part = '--boundary\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n'.format
    head = "".join(f"{format_part(name, '')}{value}\r\n" for name, value in fields.items())
    return (head + format_part("file", '; filename="a"')).encode() + content + b"\r\n--boundary--\r\n"


def open_connection(client):
    """Return a socket to the client's server. Its small receive buffer makes an unread response block the server."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(TIMEOUT_SECONDS)
    connection.connect(("127.0.0.1", client.base_url.port))
    return connection


def start_request(client, content_length, body_prefix=b"", route="remove"):
    """Return a socket that has declared `content_length` body bytes and sent `body_prefix`."""
    connection = open_connection(client)
    head = f"POST /api/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {FORM_HEADERS['Content-Type']}\r\n"
    connection.sendall(f"{head}Content-Length: {content_length}\r\n\r\n".encode() + body_prefix)
    return connection


def read_status(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        response.read()
        return response.status


def get_metric(client, name, **labels):
    """Return the sum of the samples of a metric that have `labels`."""
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def make_two_disk_image(size=(200, 120)):
    """Return an RGB image with a large red disk at (50, 60) and a small one at (150, 60)."""
    y, x = np.mgrid[: size[1], : size[0]]
    image = np.stack([20 + x // 8, 110 + y // 2, 170 - x // 4], axis=-1).astype(np.uint8)
    image[(np.hypot(x - 50, y - 60) < 34) | (np.hypot(x - 150, y - 60) < 24)] = 220, 40, 40
    return image
