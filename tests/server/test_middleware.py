"""Limits on the number, size and duration of requests."""

import select
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from popout.server.middleware import ClosingBoundaryScanner
from tests.helpers import TIMEOUT_SECONDS, encode_image, wait_until
from tests.helpers.server_helpers import (
    FORM_HEADERS,
    decode_pixels,
    encode_form,
    get_metric,
    open_connection,
    read_status,
    start_request,
)


@pytest.fixture(scope="module")
def large_response_form():
    """A request whose 8.7 MB response fits in no socket buffer."""
    noise = np.random.default_rng(0).integers(0, 255, (1700, 1700, 3), np.uint8)
    noise[..., 0] //= 3  # not red, so that the crop is the whole image
    noise[..., 1] |= 128
    return encode_form(encode_image(noise, "BMP"), kind="crop")


def test_request_size_is_limited(start_server):
    client = start_server(max_megabytes=0.1)
    with start_request(client, 10**12) as connection:
        assert read_status(connection) == 413  # before any of the body is sent
    body = encode_form(bytes(8_000_000))
    chunked = client.post("/api/remove", content=iter([body]), headers=FORM_HEADERS)
    assert (chunked.status_code, chunked.json()["detail"]) == (413, "The upload is over this server's limit of 0.1 MB.")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # urllib sends "Connection: close"
    with pytest.raises(urllib.error.HTTPError, match="413"):
        opener.open(urllib.request.Request(str(client.base_url.join("/api/remove")), body, FORM_HEADERS))


def test_total_size_of_pending_uploads_is_limited(start_server, image_bytes):
    client, body = start_server(max_total_megabytes=0.25), encode_form(image_bytes.ljust(100_000, b"\0"))
    with start_request(client, len(body), body[:-9]) as first, start_request(client, len(body), body[:-9]):
        wait_until(lambda: get_metric(client, "popout_queue_bytes") == 2 * len(body))
        for content in (body, iter([body])):  # with Content-Length, and chunked
            response = client.post("/api/remove", content=content, headers=FORM_HEADERS)
            assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        first.sendall(body[-9:])
        assert read_status(first) == 200
    wait_until(lambda: get_metric(client, "popout_queue_bytes") == 0)
    assert client.post("/api/remove", content=body, headers=FORM_HEADERS).status_code == 200


def test_responses_count_against_the_total_size(start_server, image_bytes):
    client = start_server(max_total_megabytes=0.05)
    request = {"files": {"file": image_bytes}, "data": {"canvas": "900x900", "background": "blur"}}
    assert len(client.post("/api/predict", **request).content) > 50_000  # a request that is alone always fits
    with start_request(client, 1000):
        wait_until(lambda: get_metric(client, "popout_queue_bytes") == 1000)
        assert client.post("/api/describe", files={"file": image_bytes}).status_code == 200
        response = client.post("/api/predict", **request)
        assert (response.status_code, "busy" in response.json()["detail"]) == (503, True)


def test_malformed_form_is_rejected(client):
    for body, headers in ((b"nonsense", FORM_HEADERS), (b"x", {"Content-Type": "multipart/form-data"})):
        assert client.post("/api/remove", content=body, headers=headers).status_code == 400


@pytest.mark.parametrize(
    "parameters", ["", ";", "; boundary", '; boundary="', "; boundary*=a; boundary*0=b", "; =;=\\"]
)
def test_malformed_content_type_is_rejected(client, parameters):
    headers = {"Content-Type": f"multipart/form-data{parameters}"}
    assert client.post("/api/remove", content=encode_form(b"x"), headers=headers).status_code == 400


def test_form_without_a_closing_boundary_is_rejected(client, image_bytes):
    last_field = b'\r\nContent-Disposition: form-data; name="kind"\r\n\r\nmask'
    body = encode_form(image_bytes).removesuffix(b"--\r\n") + last_field
    response = client.post("/api/predict", content=body, headers=FORM_HEADERS)
    assert (response.status_code, "closing boundary" in response.json()["detail"]) == (400, True)
    response = client.post("/api/predict", content=body + b"\r\n--boundary--", headers=FORM_HEADERS)
    assert decode_pixels(response).ndim == 2


@given(st.integers(1, 40), st.integers(0, 20))
def test_closing_boundary_is_found_across_chunks(chunk_size, missing_bytes):
    body, scanner = encode_form(b"content"), ClosingBoundaryScanner(FORM_HEADERS["Content-Type"])
    body = body[: len(body) - missing_bytes]
    for start in range(0, len(body), chunk_size):
        scanner.scan(body[start : start + chunk_size])
    assert scanner.is_complete == (missing_bytes <= len(b"\r\n"))


def test_full_queue_rejects_and_recovers(start_server, image_bytes):
    client, body = start_server(max_pending_requests=2), encode_form(image_bytes)
    with start_request(client, len(body)) as slow_client, start_request(client, len(body), body[:200]) as disconnecting:
        wait_until(lambda: get_metric(client, "popout_queue_requests") == 2)
        response = client.post("/api/remove", files={"file": image_bytes})
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert client.get("/health").json()["status"] == "ok"
        disconnecting.close()
        slow_client.sendall(body)
        assert read_status(slow_client) == 200
    wait_until(lambda: get_metric(client, "popout_queue_requests") == 0)
    for status in ("200", "499", "503"):
        assert get_metric(client, "popout_requests_total", route="/api/remove", status=status) == 1
    assert client.post("/api/remove", files={"file": image_bytes}).status_code == 200


def test_stalled_headers_time_out(start_server):
    client, request = start_server(io_timeout_seconds=0.5), b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with open_connection(client) as silent, open_connection(client) as partial, open_connection(client) as reused:
        partial.sendall(request[:-2])
        reused.sendall(request)
        assert read_status(reused) == 200
        reused.sendall(request[:10])
        assert (read_status(partial), read_status(reused), silent.recv(1)) == (408, 408, b"")


def test_oversized_headers_are_rejected(client):
    with open_connection(client) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nCookie: ")
        with suppress(ConnectionError):
            while not select.select([connection], [], [], 0.01)[0]:
                connection.sendall(b"a" * 10_000)
        assert read_status(connection) == 431


@pytest.mark.parametrize("chunk", [b"", b"-"], ids=["stalled", "trickling"])
def test_slow_upload_times_out(start_server, chunk):
    with start_request(start_server(io_timeout_seconds=0.5), 100_000, encode_form(b"")[:-20]) as connection:
        wait_until(lambda: select.select([connection], [], [], 0.05)[0] or connection.sendall(chunk))
        assert read_status(connection) == 408


def test_client_that_stops_reading_is_disconnected(start_server, large_response_form):
    client = start_server(io_timeout_seconds=1)
    with start_request(client, len(large_response_form), large_response_form, "predict") as connection:
        wait_until(lambda: get_metric(client, "popout_requests_total", route="/api/predict"))
        assert get_metric(client, "popout_requests_total", status="499") == 1
        assert get_metric(client, "popout_queue_bytes") == 0
        address = connection.getsockname()
        wait_until(lambda: all(entry.raddr != address for entry in psutil.Process().net_connections("tcp4")))


def test_busy_workers_delay_no_rejection_and_skip_disconnected_clients(
    start_server, registry, image_bytes, monkeypatch
):
    started, released, model = threading.Event(), threading.Event(), registry.get_model("tiny")
    predict = model.predict

    def predict_when_released(image):
        started.set()
        released.wait(TIMEOUT_SECONDS)
        return predict(image)

    monkeypatch.setattr(model, "predict", predict_when_released)
    client, body = start_server(worker_count=1), encode_form(image_bytes)
    with start_request(client, len(body), body) as first:
        assert started.wait(TIMEOUT_SECONDS)
        with start_request(client, len(body), body):
            assert client.post("/api/remove", files={"file": b"text"}).status_code == 415
        assert get_metric(client, "popout_queue_requests") == 2
        released.set()
        assert read_status(first) == 200
    wait_until(lambda: get_metric(client, "popout_queue_requests") == 0)
    assert get_metric(client, "popout_work_seconds_count", model="tiny") == 1


def test_concurrent_requests_get_their_own_responses(client, make_sample):
    def get_response_width(width):
        content = encode_image(make_sample(width, (width, 30))[0])
        return decode_pixels(client.post("/api/remove", files={"file": content})).shape[1]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(get_response_width, range(30, 62))) == list(range(30, 62))
