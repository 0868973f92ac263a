import os
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from popout.server import runner
from tests.helpers import TIMEOUT_SECONDS, run_cli, wait_until
from tests.helpers.server_helpers import encode_form, get_metric, read_status, start_request


@pytest.fixture(autouse=True)
def unset_api_key(monkeypatch):
    monkeypatch.delenv("POPOUT_API_KEY", raising=False)


def is_port_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.skipif(sys.platform == "win32", reason="requires SIGTERM")
def test_sigterm_finishes_pending_requests(tiny_model, image_bytes):
    command = [sys.executable, "-m", "popout", "serve", "--model", tiny_model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ) as process:
        try:
            url = next(word for word in process.stderr.readline().split() if word.startswith("http://127.0.0.1:"))
            body = encode_form(image_bytes)
            with (
                httpx.Client(base_url=url, trust_env=False, timeout=TIMEOUT_SECONDS) as client,
                start_request(client, len(body)) as slow_client,
            ):
                assert client.get("/health", headers={"Host": "a.test"}).status_code == 421
                wait_until(lambda: get_metric(client, "popout_queue_requests") == 1)
                process.send_signal(signal.SIGTERM)
                wait_until(lambda: is_port_closed(client.base_url.port))
                slow_client.sendall(body)
                assert read_status(slow_client) == 200
            assert (process.wait(TIMEOUT_SECONDS), process.stderr.read()) == (0, "")
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("arguments", "api_key", "expected_status"),
    [
        (["--host", "0.0.0.0"], None, 2),
        (["--host", ""], None, 2),
        (["--host", "0.0.0.0", "--allow-unauthenticated"], None, 0),
        (["--host", "0.0.0.0"], "secret", 0),
        (["--host", "localhost"], None, 0),
    ],
)
def test_public_address_requires_a_key_or_the_option(tiny_model, monkeypatch, arguments, api_key, expected_status):
    open_listener = runner.open_listener
    monkeypatch.setattr(runner, "open_listener", lambda address, port: open_listener("127.0.0.1", 0))
    monkeypatch.setattr(runner, "run_server", lambda server, listener: None)
    if api_key:
        monkeypatch.setenv("POPOUT_API_KEY", api_key)
    result = run_cli("serve", "-m", tiny_model, *arguments)
    assert result.exit_code == expected_status
    assert ("--allow-unauthenticated" if expected_status else "Serving tiny") in result.stderr


def test_errors_have_a_message_and_an_exit_status(tiny_model, client, monkeypatch):
    for arguments, expected_status, message in (
        (["--port", client.base_url.port], 1, "Cannot listen on 127.0.0.1"),
        (["--allow-origin", "a.test"], 2, "not an origin"),
        (["--allow-host", "https://a.test"], 2, "not a host name"),
        (["-m", "missing"], 2, "Unknown model"),
    ):
        result = run_cli("serve", "-m", tiny_model, *arguments)
        assert (result.exit_code, message in result.stderr) == (expected_status, True)
    monkeypatch.setenv("POPOUT_API_KEY", " ")
    result = run_cli("serve")
    assert (result.exit_code, "POPOUT_API_KEY is empty" in result.stderr) == (2, True)
