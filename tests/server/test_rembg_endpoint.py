import numpy as np
import pytest

import popout
from tests.helpers.server_helpers import decode_pixels


@pytest.mark.parametrize(
    ("form", "query", "options"),
    [
        ({}, {}, {}),
        ({"model": "u2net", "a": "True", "af": "200", "ab": "5", "ae": "3", "dc": "1", "other": "x"}, {}, {}),
        ({"model": "birefnet-general-lite", "vm": "true", "ppm": "true"}, {}, {}),
        ({"om": "true"}, {"bgc": "1,2,3,255"}, {"kind": "map"}),
        ({"om": "true", "ppm": "true"}, {}, {"kind": "mask"}),
        ({"ppm": "true", "model": "tiny"}, {"bgc": ""}, {"threshold": 0.5}),
        ({}, {"bgc": "0,0,255,128"}, {"background": "0,0,255,128"}),
    ],
)
def test_rembg_options_match_the_library(client, tiny_model, image_bytes, form, query, options):
    response = client.post("/api/remove", files={"file": image_bytes}, data=form, params=query)
    expected = popout.load(tiny_model, threads=1).predict(image_bytes).render(**options)
    np.testing.assert_array_equal(decode_pixels(response), expected)
    assert (response.headers["content-type"], response.headers["x-popout-model"]) == ("image/png", "tiny")


@pytest.mark.parametrize("color", ["0,0,255,255", "0, 0, 255"])
def test_opaque_background_keeps_four_channels(client, image_bytes, color):
    rgba = decode_pixels(client.post("/api/remove", files={"file": image_bytes}, params={"bgc": color}))
    assert rgba[0, 0].tolist() == [0, 0, 255, 255]
    assert rgba[..., 3].min() == 255


@pytest.mark.parametrize(
    ("form", "query", "message"),
    [
        ({"model": "sam"}, {}, "sam"),
        ({"model": "u2net_cloth_seg"}, {}, "u2net_cloth_seg"),
        ({"model": "birefnet-cod"}, {}, "birefnet-cod"),
        ({}, {"bgc": "blur"}, "bgc"),
        ({}, {"bgc": "300,0,0,255"}, "not a color"),
        ({"af": "999"}, {}, "af: "),
    ],
)
def test_other_tasks_and_invalid_options_are_rejected(client, image_bytes, form, query, message):
    response = client.post("/api/remove", files={"file": image_bytes}, data=form, params=query)
    assert response.status_code == 422
    assert message in response.json()["detail"]


def test_url_input_is_rejected(client):
    response = client.get("/api/remove", params={"url": str(client.base_url.join("/health"))})
    assert response.status_code == 405
    assert "fetches no URLs" in response.json()["detail"]
