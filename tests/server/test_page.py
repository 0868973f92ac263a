"""The main workflows of the web editor, in Chromium and in Firefox."""

import zipfile

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder

from tests.helpers import encode_image, wait_until
from tests.helpers.browser_helpers import start_chromium, start_firefox
from tests.helpers.server_helpers import decode_pixels, make_two_disk_image

LARGE_DISK, SMALL_DISK = (50, 60), (150, 60)
RECORD_FORMS_SCRIPT = """
const originalFetch = fetch;
window.fetch = (path, options) => {
  if (path === "api/predict") window.lastForm = {keep: options.body.get("keep"), remove: options.body.get("remove")};
  return originalFetch(path, options);
};
"""


@pytest.fixture(scope="module", params=[start_chromium, start_firefox], ids=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    download_directory = tmp_path_factory.mktemp("downloads")
    with request.param(download_directory) as driver:
        yield driver, download_directory


def get_alphas(page, *points):
    cutout = page.download_image("disks-cutout.png")
    return [cutout.getpixel(point)[3] for point in points]


def is_shown_opaque(page, point):
    """Return whether the screen shows the input's own color at an image point."""
    screen_color = page.take_screenshot().getpixel(page.to_window_point(point, 200))
    return screen_color == pytest.approx(make_two_disk_image()[point[::-1]].tolist(), abs=12)


def test_pick_choose_options_and_download(page, client, two_disk_bytes, tmp_path):
    (tmp_path / "disks.png").write_bytes(two_disk_bytes)
    page.open(client).pick_file("#picker", tmp_path / "disks.png")
    assert (
        page.download("disks-cutout.png").read() == client.post("/api/predict", files={"file": two_disk_bytes}).content
    )
    assert page["#facts"].text.startswith("200 \N{MULTIPLICATION SIGN} 120")
    page.drag([(100, 30), SMALL_DISK], 200)
    assert int(page["#split"].get_property("value")) == pytest.approx(75, abs=1)

    page.choose("background", "white")
    page.choose("format", "jpeg")
    page.choose("framing", "trim")
    page.choose("aspect", "1:1")
    form = {"background": "white", "format": "jpeg", "aspect": "1:1", "margin": "5%"}
    expected = decode_pixels(client.post("/api/predict", files={"file": two_disk_bytes}, data=form))
    np.testing.assert_array_equal(page.download_image("disks-cutout.jpg"), expected)

    page.click("#preset-product")
    form = {"format": "jpeg", "canvas": "2000x2000", "shadow": "true", "anchor": "bottom"}
    expected = decode_pixels(client.post("/api/predict", files={"file": two_disk_bytes}, data=form))
    np.testing.assert_array_equal(page.download_image("disks-cutout.jpg"), expected)
    urls = page.run_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert urls and all(str(client.base_url) in url for url in urls)


def test_clicks_brush_zoom_and_undo(page, client, two_disk_bytes):
    page.open(client).add_files({"disks.png": two_disk_bytes})
    page.wait_until_idle()
    page.run_script(RECORD_FORMS_SCRIPT)
    for tool, point in (("remove", SMALL_DISK), ("keep", LARGE_DISK)):
        page.choose("tool", tool)
        page.drag([(point[0] + 0.5, point[1] + 0.5)], 200)
    cutout, form = page.download("disks-cutout.png").read(), {"keep": "50,60", "remove": "150,60"}
    assert page.run_script("return lastForm") == form
    assert cutout == client.post("/api/predict", files={"file": two_disk_bytes}, data=form).content
    assert get_alphas(page, LARGE_DISK, SMALL_DISK) == [255, 0]
    assert is_shown_opaque(page, (50, 72)) and not is_shown_opaque(page, (150, 72))

    page.click("#zoom-in")
    page.choose("tool", "restore")
    page.drag([(90, 40), (100, 40), (110, 40)], 200)
    page.choose("tool", "erase")
    page.drag([(60, 60)], 200)
    assert get_alphas(page, (100, 40), (100, 46), (60, 60), (60, 66)) == [255, 0, 0, 255]
    assert is_shown_opaque(page, (100, 40)) and not is_shown_opaque(page, (60, 60))

    ActionChains(page.driver).key_down(Keys.CONTROL).send_keys("zzzy").key_up(Keys.CONTROL).perform()
    assert get_alphas(page, (100, 40), (60, 60), SMALL_DISK) == [0, 255, 0]
    page.click("#undo")
    page.click("#undo")
    page.click("#zoom-fit")
    page.choose("tool", "box")
    page.drag([(120, 30), (150, 50), (180, 90)], 200)
    assert get_alphas(page, LARGE_DISK, SMALL_DISK) == [0, 255]


def test_touch_draws_with_one_finger_and_zooms_with_two(page, client, two_disk_bytes):
    page.open(client).add_files({"disks.png": two_disk_bytes})
    page.wait_until_idle()
    page.choose("tool", "erase")
    initial_width = page["#frame"].size["width"]
    actions = ActionBuilder(page.driver)
    for name, direction in (("left", -1), ("right", 1)):
        finger = actions.add_pointer_input("touch", name)
        for step, distance in enumerate((20, 30, 40)):
            x, y = page.to_window_point((100 + direction * distance, 60), 200)
            finger.create_pointer_move(duration=0, x=x, y=y, origin="viewport")
            if step == 0:
                finger.create_pointer_down(button=0)
        finger.create_pointer_up(button=0)
    actions.perform()
    wait_until(lambda: page["#frame"].size["width"] == pytest.approx(2 * initial_width, rel=0.05), timeout=10)
    assert not page["#undo"].is_enabled()  # the pinch drew nothing
    page.drag([(60, 60), (70, 60), (80, 60)], 200, "touch")
    assert get_alphas(page, (70, 60), (70, 66)) == [0, 255]


def test_batch_reports_problems_and_zips_the_rest(page, client, image_bytes):
    page.open(client).add_files({"猫.png": image_bytes, "猫.jpg": image_bytes, '12" disk.png': image_bytes})
    blank_bytes = encode_image(np.full((40, 40, 3), 90, np.uint8))
    page.add_files({"blank.png": blank_bytes, "<b>notes.txt": b"not an image"}, "paste")
    page.wait_until_idle()
    assert (page["#show-failed"].text, page["#show-empty"].text) == ("1 failed", "1 with no subject")
    page.click("#show-failed")
    assert (page["#name"].text, "not an image" in page["#reason"].text) == ("<b>notes.txt", True)
    page.click("#download-all")
    assert page["#archive-omissions"].text.split("\n")[::2] == ["blank.png", "<b>notes.txt"]
    with zipfile.ZipFile(page.download("popout.zip", "#archive-confirm")) as archive:
        assert archive.namelist() == ["猫-cutout.png", "猫-cutout-2.png", "12' disk-cutout.png"]
        assert archive.read("猫-cutout-2.png") == client.post("/api/predict", files={"file": image_bytes}).content


def test_rotated_webp_and_tiff_are_displayed(page, client):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encode_image(np.rot90(make_two_disk_image()), "WEBP", lossless=True, exif=exif)
    page.open(client).add_files({"disks.webp": content})
    page.choose("format", "tiff")
    assert page.download_image("disks-cutout.tif").size == (200, 120)
    assert is_shown_opaque(page, LARGE_DISK) and is_shown_opaque(page, (20, 110))  # the "before" half
    assert is_shown_opaque(page, SMALL_DISK) and not is_shown_opaque(page, (180, 110))
