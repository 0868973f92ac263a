"""Rendering options, formats, errors and the API reference."""

import io
import mimetypes
import re
import tracemalloc
from dataclasses import fields

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import popout
from popout.server.model_registry import ModelRegistry
from tests.helpers import encode_image
from tests.helpers.server_helpers import decode_pixels

RENDER_FIELDS = [field.name for field in fields(popout.RenderOptions)]
TEXT_FIELDS = [*RENDER_FIELDS, "format", "quality", "model", "box", "objects", "detail", "resegment"]


@pytest.fixture(scope="module")
def result(tiny_model, image_bytes):
    return popout.load(tiny_model, threads=1).predict(image_bytes)


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ({}, {}),
        ({"kind": "map"}, {"kind": "map"}),
        ({"kind": "alpha", "feather": "2.5"}, {"kind": "alpha", "feather": 2.5}),
        ({"kind": "mask", "threshold": "0.3"}, {"kind": "mask", "threshold": 0.3}),
        ({"kind": "overlay", "max_size": "80"}, {"kind": "overlay", "max_size": 80}),
        ({"kind": "crop", "margin": "10%", "aspect": "2:1"}, {"kind": "crop", "margin": 0.1, "aspect": 2}),
        ({"margin": "0"}, {"crop": True}),
        ({"background": "blur", "refine": "false"}, {"background": "blur", "refine": False}),
        ({"canvas": "90x70", "fill": "0.5"}, {"canvas": (90, 70), "fill": 0.5}),
        (
            {"canvas": "90x170", "shadow": "1", "anchor": "bottom"},
            {"canvas": (90, 170), "shadow": True, "anchor": "bottom"},
        ),
        ({"background": "#ff8800", "crop": "true"}, {"background": "#ff8800", "crop": True}),
        (dict.fromkeys([*TEXT_FIELDS, "keep", "remove", "backdrop", "mask", "depth", "strokes"], ""), {}),
    ],
)
def test_predict_matches_the_library(client, image_bytes, result, form, options):
    response = client.post("/api/predict", files={"file": image_bytes}, data=form)
    np.testing.assert_array_equal(decode_pixels(response), result.render(**options))
    assert response.headers["x-popout-model"] == "tiny"
    assert response.headers["x-popout-subject"] == "found"
    assert response.headers["cache-control"] == "no-store"


@pytest.mark.parametrize(
    ("name", "image_format", "suffix"),
    [
        ("jpeg", "jpeg", "jpg"),
        ("jpg", "jpeg", "jpg"),
        ("webp", "webp", "webp"),
        ("tiff", "tiff", "tif"),
        ("avif", "avif", "avif"),
    ],
)
def test_output_formats_match_the_library(client, image_bytes, result, name, image_format, suffix):
    response = client.post("/api/predict", files={"file": ("a.png", image_bytes)}, data={"format": name})
    assert Image.open(io.BytesIO(response.content)).format == image_format.upper()
    np.testing.assert_array_equal(decode_pixels(response), Image.open(io.BytesIO(result.to_bytes(image_format))))
    assert response.headers["content-type"] == f"image/{image_format}"
    assert response.headers["content-disposition"] == f'inline; filename="a-cutout.{suffix}"'


@pytest.mark.parametrize("form", [{}, {"canvas": "90x70", "shadow": True}])
def test_uploaded_backdrop_matches_a_background_file(client, image_bytes, result, make_sample, tmp_path, form):
    path = tmp_path / "background.png"
    path.write_bytes(encode_image(make_sample(3, (50, 90))[0]))
    response = client.post("/api/predict", files={"file": image_bytes, "backdrop": path.read_bytes()}, data=form)
    np.testing.assert_array_equal(decode_pixels(response), result.render(background=path, **form))


def test_describe_matches_the_library(client, image_bytes, result):
    description = client.post("/api/describe", files={"file": image_bytes}).json()
    expected = {"box": list(result.box), "area": result.area, "confidence": result.confidence}
    assert description == {"model": "tiny", "width": 160, "height": 120, "has_subject": True, **expected}


def test_image_without_a_subject_is_reported(client):
    files = {"file": encode_image(np.full((40, 40, 3), 90, np.uint8))}
    response = client.post("/api/predict", files=files)
    assert response.headers["x-popout-subject"] == "none"
    assert not decode_pixels(response).any()
    description = client.post("/api/describe", files=files, data={"objects": "each"}).json()
    assert (description["box"], description["has_subject"], description["objects"]) == (None, False, [])


@pytest.mark.parametrize("max_alpha", [40, 100, 160, 255])
def test_subject_header_follows_the_library_on_translucent_input(client, tiny_model, make_sample, max_alpha):
    content = encode_image(np.dstack([make_sample()[0], np.full((120, 160), max_alpha, np.uint8)]))
    expected = "found" if popout.load(tiny_model, threads=1).predict(content).has_subject else "none"
    for route in ("predict", "remove"):
        assert client.post(f"/api/{route}", files={"file": content}).headers["x-popout-subject"] == expected


@pytest.mark.parametrize("route", ["predict", "describe", "remove"])
def test_request_cannot_name_a_model_file(client, image_bytes, tiny_model, route):
    response = client.post(f"/api/{route}", files={"file": image_bytes}, data={"model": str(tiny_model)})
    assert response.status_code == 422
    assert "tiny, accurate" in response.json()["detail"]


@pytest.mark.parametrize("field_name", ["background", "backdrop", "mask", "depth", "strokes"])
def test_request_cannot_name_an_image_file(client, image_bytes, dataset_directory, field_name):
    form = {field_name: str(dataset_directory / "masks" / "00.png")}
    assert client.post("/api/predict", files={"file": image_bytes}, data=form).status_code == 422


@pytest.mark.parametrize(
    ("path", "form", "message"),
    [
        ("predict", {"kind": "maks"}, "Did you mean 'mask'"),
        ("predict", {"color": "red"}, "no option 'color'"),
        ("predict", {"threshold": "high"}, "threshold"),
        ("predict", {"aspect": "1:0"}, "aspect"),
        ("predict", {"canvas": "big"}, "canvas"),
        ("predict", {"kind": "map", "background": "red"}, "background applies only"),
        ("predict", {"keep": "left"}, "'left'"),
        ("predict", {"keep": "500,10"}, "outside"),
        ("predict", {"objects": "some"}, "objects: "),
        ("pair", {"objects": "each"}, "one mask"),
        ("predict?kind=mask", {}, "in the form"),
    ],
)
def test_invalid_options_are_named(client, image_bytes, path, form, message):
    response = client.post(f"/api/{path}", files={"file": image_bytes}, data=form)
    assert response.status_code == 422
    assert message in response.json()["detail"]


def test_file_in_a_text_field_is_rejected(client, image_bytes):
    for name in [*TEXT_FIELDS, "keep"]:
        assert client.post("/api/predict", files={"file": image_bytes, name: b"1"}).status_code == 422


def test_missing_file_is_explained(client, image_bytes):
    bodies = [
        {},
        {"data": {"file": "a.jpg"}},
        {"files": {"image": image_bytes}},
        {"content": image_bytes},
        {"json": {}},
    ]
    for body in bodies:
        response = client.post("/api/remove", **body)
        assert response.status_code == 422
        assert "-F file=@photo.jpg" in response.json()["detail"]


def test_unreadable_files_are_explained(client, image_bytes):
    for content, message in ((b"", "empty"), (b"<html>", "not an image"), (image_bytes[:400], "truncated")):
        response = client.post("/api/remove", files={"file": content})
        assert response.status_code == 415
        assert message in response.json()["detail"]
    for field_name in ("backdrop", "mask", "depth"):
        response = client.post("/api/predict", files={"file": image_bytes, field_name: b"<html>"})
        assert response.status_code == 415
        assert f"the {field_name} image" in response.json()["detail"]


def test_pixel_limit_applies_to_every_image(start_server, image_bytes, make_sample):
    client = start_server(max_megapixels=0.02)
    large_image = encode_image(make_sample(0, (200, 200))[0])
    assert client.post("/api/predict", files={"file": image_bytes}).status_code == 200
    for files, form in (
        ({"file": large_image[:100]}, {}),  # the header is sufficient
        ({"file": image_bytes, "backdrop": large_image}, {}),
        ({"file": image_bytes, "mask": large_image}, {}),
        ({"file": image_bytes}, {"canvas": "200x200"}),
        ({"file": image_bytes}, {"aspect": "50"}),
    ):
        assert client.post("/api/predict", files=files, data=form).status_code == 413


@pytest.mark.parametrize(
    ("form", "expected_status"),
    [
        ({"canvas": "80000000x1", "background": "blur"}, 422),
        ({"canvas": "65000x1", "background": "blur", "shadow": "true"}, 200),
        ({"canvas": "60000x8000"}, 413),
        ({"aspect": "50:1", "max_size": "100"}, 200),
        ({"aspect": "1:50", "max_size": "100", "kind": "overlay"}, 200),
        ({"aspect": "50:1", "max_size": "100", "background": "blur", "shadow": "true"}, 200),
    ],
)
def test_extreme_framing_allocates_no_large_intermediate_image(client, form, expected_status):
    image = np.full((640, 640, 3), (40, 140, 140), np.uint8)
    image[20:620, 20:620] = 220, 40, 40  # padded to 50:1, the object's RGBA pixels would take 72 MB
    files = {"file": encode_image(image)}
    tracemalloc.start()
    try:
        response = client.post("/api/predict", files=files, data=form)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert response.status_code == expected_status
    assert peak_bytes < 50e6


FIELD_VALUES = st.sampled_from(
    ["0", "1", "-1", "0.5", "nan", "inf", "1e999", "50%", "3:2", "0:0", "9x9", "0x0", "mask", "red", "each", "1,2,3"]
)


@settings(max_examples=100)
@given(st.dictionaries(st.sampled_from([*TEXT_FIELDS, "keep"]), FIELD_VALUES | st.text(max_size=4), max_size=2))
def test_no_option_causes_a_server_error(client, image_bytes, form):
    response = client.post("/api/predict", files={"file": image_bytes}, data=form)
    assert response.status_code == 200 or (response.status_code == 422 and isinstance(response.json()["detail"], str))


@settings(max_examples=60)
@given(
    st.sampled_from(["JPEG", "PNG", "WEBP", "TIFF", "GIF"]),
    st.sampled_from(["file", "mask", "backdrop"]),
    st.integers(0, 200),
    st.binary(min_size=1, max_size=6),
)
def test_no_corrupt_upload_causes_a_server_error(client, make_sample, image_format, field_name, offset, noise):
    content = encode_image(make_sample(0, (32, 24))[1], image_format)
    files = {"file": content, field_name: content[:offset] + noise + content[offset + len(noise) :]}
    assert client.post("/api/predict", files=files).status_code in (200, 413, 415, 422)


def test_models_with_the_same_name_are_numbered(start_server, tiny_model, image_bytes, tmp_path):
    inverted_model = onnx.load(tiny_model)
    inverted_model.graph.initializer[0].raw_data = np.float32([-6, 6, 0]).tobytes()
    onnx.save(inverted_model, tmp_path / "inverted.onnx")
    client = start_server(ModelRegistry([tiny_model, tiny_model, tmp_path / "inverted.onnx"], threads=1))
    assert client.get("/api/models").json()["models"] == ["tiny", "accurate", "fast", "gscinet", "mfdanet", "tiny-2"]
    responses = [
        client.post("/api/predict", files={"file": image_bytes}, data={"model": name, "kind": "map"})
        for name in ("", "tiny-2", "fast")
    ]
    assert [response.headers["x-popout-model"] for response in responses] == ["tiny", "tiny-2", "fast"]
    assert decode_pixels(responses[0])[0, 0] < 128 < decode_pixels(responses[1])[0, 0]


def test_api_reference_describes_every_option_and_works_offline(client):
    schema = client.get("/openapi.json").json()
    form = schema["paths"]["/api/predict"]["post"]["requestBody"]["content"]["multipart/form-data"]["schema"]["$ref"]
    properties = schema["components"]["schemas"][form.rpartition("/")[2]]["properties"]
    assert all(properties[name]["description"] for name in TEXT_FIELDS)
    urls = re.findall(r'(?:src|href)="(.*?)"', client.get("/api", follow_redirects=True).text)
    assert len(urls) >= 2
    for url in urls:
        assert re.match(r"/\w", url)
        assert client.head(url).status_code == 200


def test_static_media_types_ignore_the_system_table(client, monkeypatch):
    mimetypes.init()
    for suffix in (".js", ".css", ".svg", ".html"):
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")  # as in some Windows registries
    assert mimetypes.guess_type("main.js")[0] == "text/plain"
    swagger_script = re.search(r'src="(.*?\.js)"', client.get("/docs").text)[1]
    for path, expected in {
        "/": "text/html",
        "/static/main.js": "text/javascript",
        "/static/base.css": "text/css",
        "/static/icons.svg": "image/svg+xml",
        swagger_script: "text/javascript",
    }.items():
        assert client.head(path).headers["content-type"].partition(";")[0] == expected
