"""The API key, host names and origins."""

import pytest


def test_api_key_is_required(start_server, image_bytes):
    client = start_server(api_key="secret")

    def get_status(**arguments):
        return client.post("/api/remove", files={"file": image_bytes}, **arguments).status_code

    assert get_status(headers={"Authorization": "Bearer secret"}) == get_status(headers={"X-API-Key": "secret"}) == 200
    assert get_status(auth=("anyone", "secret")) == 200
    assert get_status() == get_status(auth=("secret", "no")) == get_status(params={"key": "secret"}) == 401
    for header in (b"Bearer secre", b"Bearer \xe9", b"Basic \xe9", b"Basic a", b"secret"):
        assert get_status(headers={"Authorization": header}) == 401
    assert {client.get(path).status_code for path in ("/metrics", "/api/models")} == {401}
    assert {client.get(path).status_code for path in ("/", "/static/main.js", "/health", "/docs")} == {200}


def test_api_reference_declares_the_key_on_exactly_the_routes_that_require_it(start_server):
    client = start_server(api_key="secret")
    paths = client.get("/openapi.json").json()["paths"]
    assert "/metrics" in paths
    for path, operations in paths.items():
        for method, operation in operations.items():
            assert ("security" in operation) == (client.request(method, path).status_code == 401), path


@pytest.mark.parametrize(
    ("settings", "accepted_hosts", "rejected_hosts"),
    [
        ({}, ["localhost:1", "LOCALHOST", "[::1]:7000", "a.localhost"], ["a.test", "127.0.0.1.a.test:7000", "popout"]),
        ({"allowed_hosts": ("a.test",)}, ["a.test:443"], ["b.test", "localhost.a.test"]),
        (
            {"is_public": True},
            ["popout:7000", "nas.local", "popout.default.svc.cluster.local"],
            ["a.test", "local.a.test"],
        ),
        ({"is_public": True, "bind_host": "a.test"}, ["a.test", "popout"], ["b.test"]),
        ({"is_public": True, "api_key": "secret"}, ["a.test"], []),
        ({"is_public": True, "api_key": "secret", "allowed_hosts": ("a.test",)}, ["a.test"], ["b.test", "popout"]),
    ],
)
def test_host_header_is_checked(start_server, settings, accepted_hosts, rejected_hosts):
    client = start_server(**settings)
    statuses = {
        host: client.get("/health", headers={"Host": host}).status_code for host in accepted_hosts + rejected_hosts
    }
    assert statuses == dict.fromkeys(accepted_hosts, 200) | dict.fromkeys(rejected_hosts, 421)


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Origin": "https://a.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:1", "Host": "localhost:2"}, 403),
        ({"Origin": "http://localhost:1", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://localhost:2", "Host": "localhost:2"}, 200),
        ({"Origin": "https://proxy.test", "Sec-Fetch-Site": "same-origin"}, 200),
    ],
)
def test_cross_origin_requests_are_rejected(client, image_bytes, headers, expected_status):
    response = client.post("/api/remove", files={"file": image_bytes}, headers=headers)
    assert response.status_code == expected_status
    assert "access-control-allow-origin" not in response.headers


def test_allowed_origin_may_send_any_header(start_server, image_bytes):
    client = start_server(allowed_origins=("https://a.test",), api_key="secret")
    origin = {"Origin": "https://a.test", "Sec-Fetch-Site": "cross-site"}
    requested_headers = "x-api-key,x-requested-with,traceparent"
    preflight = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": requested_headers}
    response = client.options("/api/remove", headers=origin | preflight)
    assert (response.status_code, response.headers["access-control-allow-headers"]) == (200, requested_headers)
    for key, expected_status in (("secret", 200), ("wrong", 401)):
        response = client.post("/api/remove", files={"file": image_bytes}, headers=origin | {"X-API-Key": key})
        assert response.status_code == expected_status
        assert response.headers["access-control-allow-origin"] == "https://a.test"
    assert client.post("/api/remove", headers={"Origin": "https://b.test", "X-API-Key": "secret"}).status_code == 403
