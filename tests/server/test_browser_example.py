"""examples/browser in Chromium, against the Python maps."""

import base64
import io
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

import popout
from popout.images import resize
from tests.helpers import wait_until
from tests.helpers.browser_helpers import EditorPage, find_executable, start_chromium

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "browser"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    if not (EXAMPLE_DIRECTORY / "node_modules").is_dir():
        pytest.skip("requires: npm ci --prefix examples/browser")
    site_directory = tmp_path_factory.mktemp("site")
    subprocess.run([find_executable("node"), EXAMPLE_DIRECTORY / "build.js", site_directory], check=True)
    handler = partial(SimpleHTTPRequestHandler, directory=site_directory)
    with start_chromium(site_directory) as driver, ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            driver.get(f"http://127.0.0.1:{server.server_port}/")
            yield EditorPage(driver, site_directory)
        finally:
            server.shutdown()


@pytest.mark.parametrize("model_name", ["fast", "accurate"])
def test_browser_alpha_matches_the_python_map(page, tmp_path, model_name):
    image = resize(data.astronaut(), (500, 190))  # the network's input is narrower and taller than this
    Image.fromarray(image).save(tmp_path / "image.png")
    page.driver.refresh()
    page.choose("model", model_name)
    page.pick_file("[name=image]", tmp_path / "image.png")
    assert wait_until(lambda: page["output"].text.removeprefix("Working…")).startswith("Done")

    data_url = page.run_script("return document.querySelector('canvas').toDataURL()")
    alpha = np.asarray(Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))))[..., 3] / 255
    expected = resize(popout.load(model_name, threads=1).predict_probabilities([image])[0], (500, 190))
    assert 0.1 < expected.mean() < 0.9
    assert np.abs(alpha - expected).mean() < 0.005
