"""Headless Chromium and Firefox, and a page object for the web editor."""

import base64
import io
import os
import shutil

import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.support.select import Select

from tests.helpers import wait_until

DISPATCH_FILES_SCRIPT = """
const [type, files] = arguments, data = new DataTransfer();
for (const [name, content] of files) {
  data.items.add(new File([Uint8Array.from(atob(content), (character) => character.charCodeAt(0))], name));
}
dispatchEvent(Object.assign(new Event(type), {clipboardData: data, dataTransfer: data}));
"""
ERROR_LOG_SCRIPT = """
window.scriptErrors = [];
addEventListener("error", (event) => scriptErrors.push(event.message));
addEventListener("unhandledrejection", (event) => scriptErrors.push(String(event.reason)));
addEventListener("securitypolicyviolation", (event) => scriptErrors.push(event.violatedDirective));
"""


def find_executable(*names):
    """Return the path of the first of `names` on PATH, or skip the test."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"requires {names[0]} on PATH")


def start_chromium(download_directory):
    options = webdriver.ChromeOptions()
    options.binary_location = find_executable("chromium", "chromium-browser", "google-chrome")
    flags = ["headless", "disable-gpu", "disable-dev-shm-usage", "force-prefers-reduced-motion", "no-proxy-server"]
    flags += ["disable-background-networking", "disable-component-update", "disable-quic", "window-size=1280,900"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    preferences = {
        "download.default_directory": str(download_directory),
        "profile.default_content_setting_values.automatic_downloads": 1,
    }
    options.add_experimental_option("prefs", preferences)
    return webdriver.Chrome(options, webdriver.ChromeService(find_executable("chromedriver")))


def start_firefox(download_directory):
    options = webdriver.FirefoxOptions()
    options.binary_location = find_executable("firefox-esr", "firefox")
    for argument in ("--headless", "--width=1280", "--height=900"):
        options.add_argument(argument)
    for name, value in {
        "browser.download.folderList": 2,
        "browser.download.dir": str(download_directory),
        "browser.download.alwaysOpenPanel": False,
        "network.dns.disabled": True,
        "network.proxy.type": 0,
        "ui.prefersReducedMotion": 1,
    }.items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(find_executable("geckodriver")))


class EditorPage:
    """`page[selector]` finds an element. Image points are pixels of the displayed image at full size."""

    def __init__(self, driver, download_directory):
        self.driver, self.download_directory = driver, download_directory
        self.run_script = driver.execute_script

    def __getitem__(self, selector):
        return self.driver.find_element("css selector", selector)

    def open(self, client):
        self.driver.get(str(client.base_url))
        self.run_script(ERROR_LOG_SCRIPT)
        return self

    def add_files(self, files, event_type="drop"):
        """Drop or paste {name: bytes}."""
        encoded_files = [[name, base64.b64encode(content).decode()] for name, content in files.items()]
        self.run_script(DISPATCH_FILES_SCRIPT, event_type, encoded_files)

    def pick_file(self, selector, path):
        self[selector].send_keys(str(path))

    def click(self, selector):
        self.run_script("arguments[0].scrollIntoView({block: 'nearest'})", self[selector])
        self[selector].click()

    def choose(self, name, value):
        """Set a select element or a radio group."""
        if self[f"[name={name}]"].tag_name == "select":
            Select(self[f"[name={name}]"]).select_by_value(value)
        else:
            self.click(f"[name={name}][value={value}]")

    def press_keys(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def wait_until_idle(self):
        wait_until(lambda: self.run_script("return !tray.hidden && progress.hidden"))

    def to_window_point(self, point, image_width):
        frame = self.run_script("return frame.getBoundingClientRect().toJSON()")
        scale = frame["width"] / image_width
        return round(frame["x"] + point[0] * scale), round(frame["y"] + point[1] * scale)

    def drag(self, points, image_width, pointer_type="mouse"):
        """Press at the first image point, move through the others and release. One point is a click or a tap."""
        actions = ActionBuilder(self.driver, mouse=PointerInput(pointer_type, pointer_type), duration=0)
        start, *others = (self.to_window_point(point, image_width) for point in points)
        actions.pointer_action.move_to_location(*start).pointer_down()
        for point in others:
            actions.pointer_action.move_to_location(*point)
        actions.pointer_action.pointer_up()
        actions.perform()

    def download(self, name, selector="#download"):
        """Click `selector` once the page is idle, and return the content of the downloaded file `name`."""
        self.wait_until_idle()
        self.click(selector)
        path = self.download_directory / name

        def is_complete():
            partial_paths = [*path.parent.glob("*.crdownload"), *path.parent.glob("*.part")]
            return path.exists() and path.stat().st_size and not partial_paths

        wait_until(is_complete, timeout=30)
        content = path.read_bytes()
        path.unlink()
        return io.BytesIO(content)

    def download_image(self, name):
        return Image.open(self.download(name))

    def take_screenshot(self):
        return Image.open(io.BytesIO(self.driver.get_screenshot_as_png())).convert("RGB")

    def is_in_window(self, selector):
        """Return whether the whole element is inside the window and is not covered at its center."""
        script = """
            const element = arguments[0], {left, top, right, bottom} = element.getBoundingClientRect();
            const hit = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
            return left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight && element.contains(hit);
        """
        return self.run_script(script, self[selector])
