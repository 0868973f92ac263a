from contextlib import ExitStack

import msgspec
import onnx.parser
import pytest

from popout.model_card import METADATA_KEY, Architecture, Card
from popout.server.model_registry import ModelRegistry
from tests.helpers import encode_image
from tests.helpers.browser_helpers import EditorPage
from tests.helpers.server_helpers import make_two_disk_image, run_test_server


@pytest.fixture(scope="session")
def registry(tiny_model):
    return ModelRegistry([tiny_model], threads=1)


@pytest.fixture(scope="session")
def client(registry):
    """A client of a server with the default settings."""
    with run_test_server(registry) as client:
        yield client


@pytest.fixture
def start_server(registry):
    """`start_server(**settings)` starts a server for one test, and returns a client of it."""
    with ExitStack() as stack:
        yield lambda registry=registry, **settings: stack.enter_context(run_test_server(registry, **settings))


@pytest.fixture(scope="session")
def image_bytes(make_sample):
    """A 160 x 120 PNG of a red disk."""
    return encode_image(make_sample()[0])


@pytest.fixture(scope="session")
def two_disk_bytes():
    """`make_two_disk_image()` as a 200 x 120 PNG."""
    return encode_image(make_two_disk_image())


@pytest.fixture(scope="session")
def depth_registry(tmp_path_factory):
    """A registry whose default model, "tiny-depth", returns its depth input as the map."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        tiny (float[N, 4, 64, 64] photos) => (float[N, 1, 64, 64] maps) <float[1, 4, 1, 1] weight = {0, 0, 0, 9}>
        { logits = Conv(photos, weight) maps = Sigmoid(logits) }""")
    card = Card(name="tiny-depth", architecture=Architecture(depth=True), size=64, mean=(0.5,) * 4, std=(0.5,) * 4)
    onnx.helper.set_model_props(model, {METADATA_KEY: msgspec.json.encode(card).decode()})
    path = tmp_path_factory.mktemp("depth") / "tiny-depth.onnx"
    onnx.save(model, path)
    return ModelRegistry([path], threads=1)


@pytest.fixture
def page(browser):
    """An `EditorPage` in the test module's `browser`. An uncaught script error fails the test."""
    page = EditorPage(*browser)
    yield page
    errors = page.run_script("return window.scriptErrors ?? []")
    page.driver.get("about:blank")
    assert errors == []
