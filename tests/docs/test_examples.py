"""Runs the manual's Python examples, and checks its commands against the command line's definitions."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from markdown_it import MarkdownIt
from PIL import Image, ImageFilter
from skimage import data

from popout.cli import main
from tests.helpers.video_helpers import make_frame, write_video

ROOT_DIRECTORY = Path(__file__).parents[2]
PAGES = [ROOT_DIRECTORY / "README.md", *sorted((ROOT_DIRECTORY / "docs").rglob("*.md"))]
SKIP_MARKER = "<!-- no-test -->"
POPOUT_COMMAND = re.compile(r"(?:^|[|&;] |-m |=\S+ )popout ((?:'[^']*'|\"[^\"]*\"|[^|&;<>#\n])+)", re.MULTILINE)


def get_page_name(page):
    return page.relative_to(ROOT_DIRECTORY).as_posix()


def read_code_blocks(page):
    return [token for token in MarkdownIt().parse(page.read_text("utf-8")) if token.type == "fence"]


def build_script(page):
    """Return the page's Python examples as one script, with each line at its line number in the page."""
    page_lines = page.read_text("utf-8").splitlines()
    script_lines = [""] * len(page_lines)
    for block in read_code_blocks(page):
        start = block.map[0]
        if block.info.split()[:1] == ["python"] and not "".join(page_lines[:start]).strip().endswith(SKIP_MARKER):
            code_lines = block.content.splitlines()
            script_lines[start + 1 : start + 1 + len(code_lines)] = code_lines
    return "\n".join(script_lines).rstrip()


def find_commands(page):
    blocks = (block.content for block in read_code_blocks(page) if block.info in ("", "sh", "bash", "console"))
    commands = [command for text in blocks for command in POPOUT_COMMAND.findall(text.replace("\\\n", " "))]
    return [shlex.split(command) for command in commands]


@pytest.fixture(scope="module")
def example_inputs(tmp_path_factory, dataset_directory):
    directory = tmp_path_factory.mktemp("examples")
    Image.fromarray(data.astronaut()).save(directory / "photo.jpg")
    write_video(directory / "clip.mp4", [make_frame(index) for index in range(4)])
    shutil.copytree(dataset_directory, directory / "my-data")
    shutil.copytree(dataset_directory / "masks", directory / "masks")
    for name in ("photos", "maps"):
        (directory / name).mkdir()
    shutil.copy(directory / "photo.jpg", directory / "photos")
    for path in (directory / "masks").iterdir():
        Image.open(path).filter(ImageFilter.GaussianBlur(2)).save(directory / "maps" / path.name)
    return directory


@pytest.mark.parametrize("page", list(filter(build_script, PAGES)), ids=get_page_name)
def test_python_examples_run(page, example_inputs, tmp_path):
    """Each page gets its own process, because an example may rely on `import popout` alone, or register a part."""
    shutil.copytree(example_inputs, tmp_path, dirs_exist_ok=True)
    (tmp_path / "example.py").write_text(build_script(page), "utf-8")
    offline_environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    process = subprocess.run(
        [sys.executable, "example.py"],
        cwd=tmp_path,
        env=offline_environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("page", list(filter(find_commands, PAGES)), ids=get_page_name)
def test_commands_use_existing_options(page):
    for name, *arguments in find_commands(page):
        if not name.startswith("--"):
            command = main.get_command(click.Context(main), name)
            assert command, f"unknown command {name!r}"
            command.make_parser(click.Context(command)).parse_args(arguments)
