"""The web editor under failures, on small screens and by keyboard, in Chromium."""

import threading
import zipfile

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys

from popout.server.middleware import RequestStream
from popout.server.model_registry import ModelRegistry
from tests.helpers import TIMEOUT_SECONDS, encode_image, wait_until
from tests.helpers.browser_helpers import start_chromium
from tests.helpers.server_helpers import run_test_server

WARNS_ON_UNLOAD_SCRIPT = "return !dispatchEvent(new Event('beforeunload', {cancelable: true}))"
DELAYED_REQUEST_SCRIPT = """
return import("./static/client.js").then(({fetchServerInfo}) => {
  const originalFetch = fetch, released = new Promise((resolve) => (window.releaseResponse = resolve));
  window.fetch = (...request) => originalFetch(...request).then((response) => released.then(() => response));
  fetchServerInfo().then((serverInfo) => (window.serverInfo = serverInfo));
  window.fetch = originalFetch;
});
"""
TRUNCATE_BODY_SCRIPT = """
const originalFetch = fetch, pull = (stream) => stream.error(new TypeError("Failed to fetch"));
window.fetch = async (path, options) =>
  path === "api/predict" ? new Response(new ReadableStream({pull})) : originalFetch(path, options);
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    download_directory = tmp_path_factory.mktemp("downloads")
    with start_chromium(download_directory) as driver:
        yield driver, download_directory


def get_thumbnail_names(page):
    return page.run_script("return [...document.querySelectorAll('#photos button')].map((button) => button.title)")


def test_results_survive_a_restart_that_changes_the_models_and_limits(page, registry, image_bytes):
    with run_test_server(registry, max_megabytes=0.05) as client:
        page.open(client).add_files({"large.png": image_bytes.ljust(60_000, b"\0")})
        page.wait_until_idle()
        assert "limit is 0.05 MB" in page["#reason"].text
        page.add_files({"a.png": image_bytes})
        content = page.download("a-cutout.png").read()
    page.choose("background", "white")
    assert page.download("a-cutout.png").read() == content
    assert ("cannot be reached" in page["#reason"].text, page["#download"].text) == (True, "Download previous")
    page.choose("background", "transparent")  # the result is current again, without the server
    assert page["#download"].text == "Download" and not page["#failure"].is_displayed()
    page.choose("background", "white")
    page.wait_until_idle()

    with run_test_server(ModelRegistry(["fast"], threads=1), port=client.base_url.port):
        page["#retry"].send_keys(Keys.ENTER)
        assert page.driver.switch_to.active_element.get_attribute("title") == "a.png"
        assert page.download_image("a-cutout.png").mode == "RGB"
        assert page["#facts"].text.endswith("with fast") and "tiny" not in page["[name=model]"].text
        page.click("#retry-all")
        page.wait_until_idle()
        assert page["#download-all"].text == "ZIP of all 2"


def test_moved_files_remain_usable(page, client, image_bytes, tmp_path):
    (tmp_path / "a.png").write_bytes(image_bytes)
    Image.new("RGB", (9, 9), "blue").save(tmp_path / "blue.png")
    page.open(client).pick_file("#picker", tmp_path / "a.png")
    page.choose("background", "white")
    page.run_script("picture.click = () => {}")  # headless Chromium cancels a file dialog at once
    page.choose("background", "picture")
    assert page.download_image("a-cutout.png").getpixel((0, 0)) == (255, 255, 255)  # no file has been picked
    page.run_script("picture.dispatchEvent(new Event('cancel'))")
    assert page["[value=white]"].is_selected()

    page.pick_file("#picture", tmp_path / "blue.png")
    wait_until(page["[value=picture]"].is_selected)
    for path in tmp_path.glob("*.png"):
        path.unlink()
    page.choose("format", "jpeg")
    assert page.download_image("a-cutout.jpg").getpixel((0, 0)) == pytest.approx((0, 0, 255), abs=3)


def test_leaving_warns_only_about_unsaved_results(page, client, image_bytes):
    assert not page.open(client).run_script(WARNS_ON_UNLOAD_SCRIPT)
    page.add_files({"a.png": image_bytes})
    page.wait_until_idle()
    assert page.run_script(WARNS_ON_UNLOAD_SCRIPT)
    page.download("a-cutout.png")
    assert not page.run_script(WARNS_ON_UNLOAD_SCRIPT)
    assert page["header a"].get_attribute("target") == "_blank"


def test_double_click_removes_one_photo_and_undo_restores_it(page, client, image_bytes):
    page.open(client).add_files(dict.fromkeys(["a.png", "b.png", "c.png"], image_bytes))
    page.wait_until_idle()
    ActionChains(page.driver).double_click(page["#remove"]).perform()
    assert get_thumbnail_names(page) == ["b.png", "c.png"]
    page.choose("background", "white")
    page.click("#notice-action")
    assert get_thumbnail_names(page) == ["a.png", "b.png", "c.png"]
    assert page.download_image("a-cutout.png").mode == "RGB"


def test_key_prompt_ignores_a_late_401(page, start_server, image_bytes):
    wait_until(page.open(start_server(api_key="secret"))["#key-dialog"].is_displayed)
    page.run_script(DELAYED_REQUEST_SCRIPT)  # sent without a key, and its 401 is held back
    page.press_keys("wrong", Keys.ENTER)
    wait_until(lambda: "rejected" in page["#key-hint"].text)
    page.press_keys("secret", Keys.ENTER)
    wait_until(lambda: page["[name=model]"].get_property("value") == "tiny")
    page.run_script("releaseResponse()")
    assert wait_until(lambda: page.run_script("return window.serverInfo"))["default"] == "tiny"
    assert not page["#key-dialog"].is_displayed()


def test_interrupted_download_has_a_readable_message(page, client, image_bytes):
    page.open(client).run_script(TRUNCATE_BODY_SCRIPT)
    page.add_files({"a.png": image_bytes})
    page.wait_until_idle()
    assert page["#reason"].text == "The connection was lost during the download."


def test_hung_server_is_reported(page, start_server, image_bytes, monkeypatch):
    released, admit = threading.Event(), RequestStream.admit

    def block_event_loop(stream):
        released.wait(TIMEOUT_SECONDS)
        return admit(stream)

    page.open(start_server())
    page.run_script("const original = setTimeout; window.setTimeout = (run, delay) => original(run, delay / 20)")
    page.run_script("const original = AbortSignal.timeout; AbortSignal.timeout = () => original.call(AbortSignal, 200)")
    monkeypatch.setattr(RequestStream, "admit", block_event_loop)
    try:
        page.add_files({"a.png": image_bytes})
        wait_until(lambda: "not responding" in page["#notice"].text)
        page.click("#notice-action")
        wait_until(lambda: "did not respond" in page["#reason"].text)
    finally:
        released.set()
    page.click("#retry")
    assert page.download_image("a-cutout.png").mode == "RGBA"


@pytest.mark.parametrize(("width", "height"), [(320, 640), (390, 720), (1366, 625)])
def test_controls_and_selection_are_in_the_window(page, client, image_bytes, width, height):
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    page.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    try:
        page.open(client).add_files({f"{'long' * 20}{index}.png": image_bytes for index in range(5)} | {"z.png": b"?"})
        page.wait_until_idle()
        page.run_script("document.getElementById('show-failed').click()")
        for selector in ("#download", "#download-all", "#show-failed", "#photos [aria-current=true]", "#retry"):
            assert page.is_in_window(selector), selector
        assert page.run_script("return document.documentElement.scrollWidth <= innerWidth")
        page.click("#photos button")
        page.run_script("scrollTo(0, document.body.scrollHeight)")
        wait_until(lambda: page.is_in_window("#sticky-preview" if width < 760 else "#viewport"))
    finally:
        page.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_forced_colors_show_the_selection(page, client, image_bytes):
    def capture(selector):
        return page[selector].screenshot_as_png

    features = {"features": [{"name": "forced-colors", "value": "active"}]}
    page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", features)
    try:
        page.open(client).add_files({"a.png": image_bytes, "b.png": image_bytes})
        for container, control in (
            ("#backgrounds", "[value=white]"),
            (".segments", "[value=trim]"),
            ("[name=shadow]", "[name=shadow]"),
            ("#tools", "[value=erase]"),
            ("#photos", "#photos li:last-child button"),
        ):
            page.wait_until_idle()
            before = capture(container)
            page.run_script("arguments[0].click()", page[control])  # without moving the focus or the mouse
            page.wait_until_idle()
            assert capture(container) != before, container
    finally:
        page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})


def test_editing_by_keyboard(page, client, two_disk_bytes):
    page.open(client).add_files({"a.png": two_disk_bytes})
    page.wait_until_idle()
    page["#split"].send_keys(Keys.HOME, Keys.RIGHT)
    assert "99%" in page["#before"].value_of_css_property("clip-path")
    page["[value=result]"].send_keys(
        Keys.DOWN * 4, Keys.TAB, Keys.ENTER, Keys.RIGHT * 20, Keys.ENTER
    )  # an eraser stroke
    cutout = page.download_image("a-cutout.png")
    assert [cutout.getpixel(point)[3] for point in ((135, 60), (135, 70), (50, 60))] == [0, 255, 255]


def test_mask_objects_and_training_pair(page, client, two_disk_bytes, tmp_path):
    mask = np.zeros((120, 200), np.uint8)
    mask[10:60, 10:60] = mask[70:100, 120:150] = 255
    (tmp_path / "mask.png").write_bytes(encode_image(mask))
    page.open(client).add_files({"a.png": two_disk_bytes})
    page.pick_file("#mask-picker", tmp_path / "mask.png")
    wait_until(lambda: page["#facts"].text.endswith("with your mask"))
    np.testing.assert_array_equal(page.download_image("a-cutout.png").getchannel("A"), mask)

    page.choose("objects", "each")
    page.choose("kind", "mask")
    with zipfile.ZipFile(page.download("popout.zip")) as archive:
        assert [np.count_nonzero(Image.open(archive.open(name))) for name in archive.namelist()] == [2500, 900]
    page.click("#more")
    with zipfile.ZipFile(page.download("a-pair.zip", "#save-pair")) as archive:
        np.testing.assert_array_equal(Image.open(archive.open("masks/a.png")), mask)


def test_depth_map_can_be_added(page, start_server, depth_registry, two_disk_bytes, tmp_path):
    (tmp_path / "depth.png").write_bytes(encode_image(np.pad(np.full((60, 140), 255, np.uint8), 30)))
    page.open(start_server(depth_registry)).add_files({"a.png": two_disk_bytes})
    page.wait_until_idle()
    assert "depth" in page["#reason"].text
    page.pick_file("#depth-picker", tmp_path / "depth.png")
    wait_until(page["#download"].is_enabled)
    assert page.download_image("a-cutout.png").getpixel((100, 60))[3] == 255


def test_api_reference_renders_offline(page, client):
    page.driver.get(str(client.base_url.join("/docs")))
    assert wait_until(lambda: "/api/predict" in page["body"].text)
