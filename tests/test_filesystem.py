import errno
import os
import threading
from pathlib import Path

import pytest

from popout.errors import PopoutError, UsageError
from popout.filesystem import check_not_input, check_outside_inputs, lock_directory, rename_exclusively
from popout.images import list_images

IMAGE_NAMES = ["IMG.JPG", "a/[x] 100%.png", "a/b/c.heic"]


@pytest.fixture(params=["inodes", "no inodes"])
def directory(request, tmp_path, monkeypatch):
    """A tree of images and ignored files, on a file system with or without inode numbers."""
    for name in [*IMAGE_NAMES, "._IMG.JPG", ".DS_Store", "Thumbs.db", "notes.txt", ".git/x.png", "__MACOSX/x.jpg"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    if request.param == "no inodes":
        stat = Path.stat

        def stat_without_inode(path, **options):
            status = stat(path, **options)
            return os.stat_result((status.st_mode, 0, *status[2:]))

        monkeypatch.setattr(Path, "stat", stat_without_inode)
    return tmp_path


def test_listing_skips_system_files_and_link_loops(directory):
    (directory / "a/b/ancestor").symlink_to(directory)
    (directory / "a/self").symlink_to("self")
    os.mkfifo(directory / "pipe.jpg")
    assert list_images(directory) == [directory / name for name in IMAGE_NAMES]


def test_input_is_recognized_through_a_link(directory):
    (directory / "link.png").symlink_to("IMG.JPG")
    check_not_input(directory / "notes.txt", [directory / "IMG.JPG", "white", None])
    with pytest.raises(UsageError, match="overwrite"):
        check_not_input(directory / "link.png", [directory / "IMG.JPG"])


def test_output_inside_an_input_directory_is_refused(directory):
    (directory / "link").symlink_to("a/b")
    check_outside_inputs(directory / "ab/new", [directory / "a", directory / "missing"])
    with pytest.raises(UsageError, match="inside"):
        check_outside_inputs(directory / "link/new", [directory / "a"])


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_exclusive_rename_replaces_nothing(tmp_path, monkeypatch, has_hard_links):
    def refuse_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse_link)
    (tmp_path / "a").write_text("a")
    (tmp_path / "b").write_text("b")
    with pytest.raises(FileExistsError):
        rename_exclusively(tmp_path / "a", tmp_path / "b")
    rename_exclusively(tmp_path / "a", tmp_path / "c")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"b": "b", "c": "a"}


def test_directory_lock_is_exclusive(tmp_path):
    events, is_waiting = [], threading.Event()

    def wait_for_lock():
        with lock_directory(tmp_path, wait=True, on_wait=is_waiting.set):
            events.append("second")

    thread = threading.Thread(target=wait_for_lock)
    with lock_directory(tmp_path):
        with pytest.raises(PopoutError, match="Another popout job"), lock_directory(tmp_path):
            pass
        thread.start()
        assert is_waiting.wait(60)
        events.append("first")
    thread.join()
    assert events == ["first", "second"]
