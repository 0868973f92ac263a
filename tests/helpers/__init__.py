"""Helpers shared by all tests. Import them with `from tests.helpers import run_cli`."""

import io
import time
from pathlib import Path

from click.testing import CliRunner
from PIL import Image

from popout.cli import main

TIMEOUT_SECONDS = 120
COMPATIBILITY_DIRECTORY = Path(__file__).parents[1] / "compatibility"


def run_cli(*arguments, stdin=None):
    """Run `popout` in this process and return click's `Result`. An unhandled exception propagates."""
    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def compute_iou(first, second):
    """Return the intersection over union of two bool arrays."""
    return (first & second).sum() / (first | second).sum()


def encode_image(image, image_format="PNG", **save_options):
    """Return the bytes that Pillow writes for a PIL image or an array."""
    buffer = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(buffer, image_format, **save_options)
    return buffer.getvalue()


def read_directory(directory, include_hidden=False):
    """Return {relative POSIX path: bytes} for the files under `directory`."""
    paths = (path for path in sorted(Path(directory).rglob("*")) if path.is_file())
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in paths
        if include_hidden or not path.name.startswith(".")
    }


def wait_until(predicate, timeout=TIMEOUT_SECONDS):
    """Poll `predicate` and return its first truthy value. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"the predicate was still false after {timeout} s"
        time.sleep(0.03)
    return value
