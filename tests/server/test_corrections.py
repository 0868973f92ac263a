"""Prompts, objects, masks, strokes and depth over HTTP, and the feature cache."""

import base64
import io
import json
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import popout
from popout.datasets import find_pairs, load_pair
from popout.server import feature_cache
from popout.server.metrics import ServerMetrics
from tests.helpers import encode_image, wait_until
from tests.helpers.server_helpers import decode_pixels, get_metric, make_two_disk_image


@pytest.fixture(scope="module")
def model(registry):
    return registry.get_model("tiny")


def encode_strokes(*strokes):
    return json.dumps([{"type": kind, "radius": radius, "points": points} for kind, radius, points in strokes]).encode()


@pytest.mark.parametrize(
    ("form", "arguments"),
    [
        ({"keep": "50,60"}, {"keep": [(50, 60)]}),
        ({"keep": ["50,60", "55,65"], "remove": "150,60"}, {"keep": [(50, 60), (55, 65)], "remove": [(150, 60)]}),
        ({"box": "120,30,180,90"}, {"box": (120, 30, 180, 90)}),
        ({"detail": "high"}, {"detail": "high"}),
    ],
)
def test_prediction_options_match_the_library(client, model, two_disk_bytes, form, arguments):
    result = model.predict(two_disk_bytes, **arguments)
    response = client.post("/api/predict", files={"file": two_disk_bytes}, data=form)
    np.testing.assert_array_equal(decode_pixels(response), result.cutout())
    assert client.post("/api/describe", files={"file": two_disk_bytes}, data=form).json()["box"] == list(result.box)


def test_features_are_reused_only_for_identical_content(start_server, model, two_disk_bytes):
    client, mirrored_bytes = start_server(), encode_image(make_two_disk_image()[:, ::-1])
    for content, x, expected_hits in ((two_disk_bytes, 50, 0), (mirrored_bytes, 50, 0), (two_disk_bytes, 150, 1)):
        response = client.post("/api/predict", files={"file": ("a.png", content)}, data={"remove": f"{x},60"})
        np.testing.assert_array_equal(decode_pixels(response), model.predict(content, remove=[(x, 60)]).cutout())
        assert get_metric(client, "popout_cache_lookups_total", result="hit") == expected_hits
    client.post("/api/predict", files={"file": two_disk_bytes}, data={"remove": "50,60", "model": "fast"})
    assert get_metric(client, "popout_cache_lookups_total", result="miss") == 3


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 120)), max_size=20))
def test_cache_stays_within_its_size_and_returns_the_right_entry(requests):
    metrics = ServerMetrics()
    cache = feature_cache.FeatureCache(100, metrics)
    for key in requests:
        assert cache.get_or_compute(key, lambda key=key: SimpleNamespace(key=key, nbytes=key[1])).key == key
        assert metrics.registry.get_sample_value("popout_cache_bytes") <= 100


def test_cached_features_expire_on_an_idle_server(start_server, two_disk_bytes, monkeypatch):
    monkeypatch.setattr(feature_cache, "TTL_SECONDS", 0.2)
    monkeypatch.setattr(feature_cache, "EXPIRY_INTERVAL_SECONDS", 0.05)
    released_sizes = []
    expire = feature_cache.TTLCache.expire

    def record_expiry(cache, *arguments):
        entries = expire(cache, *arguments)
        released_sizes.extend(features.nbytes for _, features in entries)
        return entries

    monkeypatch.setattr(feature_cache.TTLCache, "expire", record_expiry)
    start_server().post("/api/predict", files={"file": two_disk_bytes}, data={"keep": "50,60"}).raise_for_status()
    assert wait_until(lambda: released_sizes)[0] > 0


def test_objects_match_the_library(client, model, two_disk_bytes):
    parts, files = model.predict(two_disk_bytes).objects(), {"file": ("a.png", two_disk_bytes)}
    assert len(parts) == 2
    largest = client.post("/api/predict", files=files, data={"objects": "largest"})
    np.testing.assert_array_equal(decode_pixels(largest), parts[0].cutout())

    form = {"objects": "each", "crop": "true"}
    expected = {f"a-cutout-{number}.png": part.to_bytes(crop=True) for number, part in enumerate(parts, 1)}
    with zipfile.ZipFile(io.BytesIO(client.post("/api/predict", files=files, data=form).content)) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == expected
    entries = client.post("/api/predict", files=files, data=form, headers={"Accept": "application/json"}).json()[
        "files"
    ]
    assert {entry["name"]: base64.b64decode(entry["content"]) for entry in entries} == expected
    description = client.post("/api/describe", files=files, data={"objects": "each"}).json()
    assert description["objects"] == [{"box": list(part.box), "area": part.area} for part in parts]


def test_total_pixels_and_bytes_of_all_objects_are_limited(start_server):
    mask = np.tile(np.pad(np.full((20, 20), 255, np.uint8), 10), (3, 3))
    files = {"file": encode_image(make_two_disk_image((120, 120))), "mask": encode_image(mask)}
    response = start_server(max_megapixels=0.015).post("/api/predict", files=files, data={"objects": "each"})
    assert response.status_code == 413
    assert "limited to 8 objects" in response.json()["detail"]
    client = start_server(max_megabytes=0.05, max_total_megabytes=0.2)
    response = client.post("/api/predict", files=files, data={"objects": "each", "canvas": "400", "background": "blur"})
    assert (response.status_code, response.json()["detail"]) == (
        413,
        "The objects are over this server's limit of 0.05 MB.",
    )


def test_mask_is_used_exactly(client, two_disk_bytes):
    alpha = np.random.default_rng(0).integers(0, 256, (120, 200), np.uint8)
    for mask in (alpha, np.dstack([make_two_disk_image(), alpha])):
        response = client.post("/api/predict", files={"file": two_disk_bytes, "mask": encode_image(mask)})
        np.testing.assert_array_equal(decode_pixels(response)[..., 3], alpha)
        assert response.headers["x-popout-model"] == "none"
    files = {"file": two_disk_bytes, "mask": encode_image(alpha)}
    assert client.post("/api/predict", files=files, data={"keep": "1,1"}).status_code == 422


def test_cutout_keeps_its_alpha_unless_resegmented(client):
    alpha = np.pad(np.full((80, 160), 255, np.uint8), 20)
    alpha[:60, 90:110] = 0
    files = {"file": encode_image(np.dstack([make_two_disk_image(), alpha]))}
    np.testing.assert_array_equal(decode_pixels(client.post("/api/predict", files=files))[..., 3], alpha)
    assert decode_pixels(client.post("/api/predict", files=files, data={"resegment": "true"}))[90, 100, 3] == 0


def test_strokes_change_only_the_painted_pixels(client, two_disk_bytes):
    unedited = decode_pixels(client.post("/api/predict", files={"file": two_disk_bytes}))
    strokes = encode_strokes(
        ("erase", 30, [[150, 60]]), ("restore", 4, [[100, 10], [190, 10]]), ("erase", 6, [[130, 10]])
    )
    edited = decode_pixels(client.post("/api/predict", files={"file": two_disk_bytes, "strokes": strokes}))
    np.testing.assert_array_equal(edited[:, :92], unedited[:, :92])
    assert not edited[20:, 100:].any()
    assert edited[10, 180].tolist() == [*make_two_disk_image()[10, 180], 255]
    assert edited[10, 130, 3] == 0


COORDINATES = st.floats(-300, 300) | st.sampled_from([-1e6, 1e6, 1e30])


@settings(max_examples=40)
@given(st.floats(-1, 20_000), st.lists(st.tuples(COORDINATES, COORDINATES), max_size=3))
def test_no_stroke_causes_a_server_error(client, two_disk_bytes, radius, points):
    files = {"file": two_disk_bytes, "strokes": encode_strokes(("restore", radius, points))}
    assert client.post("/api/describe", files=files).status_code in (200, 413, 422)


@pytest.mark.parametrize(
    ("strokes", "expected_status"),
    [(b"[{", 422), (b'["\xff"]', 422), (b" " * 2_000_001, 413), (encode_strokes(("erase", 9000, [[0, 0]] * 999)), 413)],
    ids=["malformed", "not-utf-8", "too-long", "too-costly"],
)
def test_invalid_strokes_are_rejected(client, two_disk_bytes, strokes, expected_status):
    assert (
        client.post("/api/predict", files={"file": two_disk_bytes, "strokes": strokes}).status_code == expected_status
    )


def test_pair_loads_as_a_dataset(client, two_disk_bytes, tmp_path):
    files = {"file": ("disks.png", two_disk_bytes), "strokes": encode_strokes(("erase", 35, [[150, 60]]))}
    zipfile.ZipFile(io.BytesIO(client.post("/api/pair", files=files).content)).extractall(tmp_path)
    [pair] = find_pairs(tmp_path)
    image, mask = load_pair(pair)
    np.testing.assert_array_equal(image, make_two_disk_image())
    assert (pair.name, mask[60, 50], mask[60, 150]) == ("disks", 255, 0)


def test_depth_map_reaches_the_model(start_server, depth_registry, client, two_disk_bytes):
    depth_client, depth = start_server(depth_registry), np.pad(np.full((60, 100), 255, np.uint8), ((30, 30), (50, 50)))
    assert depth_client.get("/api/models").json()["depth_models"] == ["tiny-depth"]
    files = {"file": two_disk_bytes, "depth": encode_image(depth)}
    expected = popout.load(depth_registry.get_model("tiny-depth").path, threads=1).predict(two_disk_bytes, depth=depth)
    np.testing.assert_array_equal(decode_pixels(depth_client.post("/api/predict", files=files)), expected.cutout())
    assert expected.box == pytest.approx((50, 30, 150, 90), abs=3)
    for response in (
        depth_client.post("/api/predict", files={"file": two_disk_bytes}),
        client.post("/api/predict", files=files),
    ):
        assert response.status_code == 422
        assert "depth" in response.json()["detail"]


def test_preview_is_upright(client):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encode_image(np.rot90(make_two_disk_image()), "WEBP", lossless=True, exif=exif)
    response = client.post("/api/preview", files={"file": content})
    assert (response.headers["x-popout-size"], response.headers["x-popout-cutout"]) == ("200x120", "false")
    assert np.abs(decode_pixels(response).astype(int) - make_two_disk_image()).mean() < 3
