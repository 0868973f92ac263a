"""File names and ZIP archives."""

import io
import os
import re
import shutil
import subprocess
import zipfile
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from popout.server.file_names import format_content_disposition, get_safe_stem, make_unique_names

UPLOAD_NAMES = st.text() | st.sampled_from(
    ["../../a.jpg", "C:\\x\\a.jpg", 'a";b.jpg', "a\r\nSet-Cookie: b", "..", "猫" * 200 + ".jpg", "A.jpg", "a-2.jpg"]
)


@given(UPLOAD_NAMES)
def test_any_upload_name_gives_a_safe_header(upload_name):
    header = format_content_disposition(get_safe_stem(upload_name) + "-cutout.png")
    match = re.fullmatch(r"""inline; filename="([\w .()-]+)"(?:; filename\*=UTF-8''([\w%.~-]+))?""", header, re.ASCII)
    name = unquote(match[2] or match[1])
    assert name.endswith("-cutout.png") and name.isprintable() and len(name.encode()) <= 255
    assert not re.search(r"[/\\]|^\.", name)


@given(st.lists(UPLOAD_NAMES))
def test_archive_names_are_unique_and_have_no_directories(upload_names):
    names = list(make_unique_names(upload_names))
    assert len({name.casefold() for name in names}) == len(upload_names)
    assert not any(re.search(r"[/\\]|^\.", name) for name in names)


def test_quote_in_a_name_is_not_percent_encoded(client, image_bytes):
    response = client.post("/api/predict", files={"file": ('12" 100%25.png', image_bytes)})
    assert unquote(response.headers["content-disposition"].partition("UTF-8''")[2]) == "12' 100%25-cutout.png"


def test_archive_accepts_more_than_one_image_upload(start_server):
    client = start_server(max_megabytes=0.01, max_total_megabytes=0.4)
    contents = [bytes([index]) * 5000 for index in range(12)]
    response = client.post("/api/archive", files=[("files", ("a.png", content)) for content in contents])
    with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
        assert archive.namelist() == ["a.png", *(f"a-{number}.png" for number in range(2, 13))]
        assert list(map(archive.read, archive.namelist())) == contents
    assert client.post("/api/archive", files={"files": bytes(100_001)}).status_code == 413


@pytest.mark.skipif(not shutil.which("unzip"), reason="requires unzip on PATH")
def test_unzip_keeps_non_ascii_names(client, tmp_path):
    names = ["café.png", "猫.png"]
    response = client.post("/api/archive", files=[("files", (name, b"content")) for name in names])
    (tmp_path / "a.zip").write_bytes(response.content)
    subprocess.run(["unzip", "-q", "a.zip"], cwd=tmp_path, check=True, env=os.environ | {"LC_ALL": "C.UTF-8"})
    assert sorted(path.name for path in tmp_path.glob("*.png")) == names
