"""No job loses a file, and every job can be resumed."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import popout
from popout.batch import worker
from popout.batch.identity import compute_fingerprint
from popout.batch.inputs import get_distinct_names
from popout.batch.options import JobOptions
from popout.batch.output_paths import OutputNamer
from popout.batch.planner import DirectoryPlanner
from tests.helpers import COMPATIBILITY_DIRECTORY, TIMEOUT_SECONDS, read_directory, wait_until

KILL_AT_THIRD_PUBLICATION = """
import itertools, os, pathlib, signal, sys
from popout.cli import main
calls, replace, moment = itertools.count(1), pathlib.Path.replace, sys.argv.pop(1)
def replace_or_kill(path, destination):
    is_last = ".staged" in path.name and next(calls) == 3
    if not is_last or moment == "after":
        replace(path, destination)
    if is_last:
        os.kill(os.getpid(), signal.SIGKILL)
pathlib.Path.replace = replace_or_kill
main()
"""


def retouch(path):
    image = Image.open(path)
    image.putpixel((0, 0), (1, 2, 3, 255))
    image.save(path)
    return Path(path).read_bytes()


def create_capture_exif(capture_time):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: capture_time}
    return exif


def test_same_name_in_a_later_job_keeps_the_first_result(predict, write_images):
    write_images("mon/IMG_1.jpg", "tue/IMG_1.jpg", "wed/IMG_1.jpg")
    predict("mon", "-o", "out")
    first_results = read_directory("out")
    assert "Keeping out/IMG_1.png" in predict("tue", "-o", "out").stderr
    predict("wed/IMG_1.jpg", "-o", "out")
    results = read_directory("out")
    assert results.items() > first_results.items()
    assert set(results) == {"IMG_1.png", "IMG_1.jpg.png", "IMG_1.jpg-2.png"}
    assert all("1 up to date" in predict(day, "-o", "out").stderr for day in ("mon", "tue", "wed"))
    predict("tue", "-o", "out", "--as", "mask", "--overwrite")
    assert [name for name, content in read_directory("out").items() if content != results[name]] == ["IMG_1.jpg.png"]


def test_new_photo_at_the_same_path_is_told_from_an_edit(predict, write_images):
    for seed, capture_time, expected_names in (
        (0, "2020:01:06 10:00:00", {"x.png"}),
        (1, "2020:01:06 10:00:00", {"x.png"}),
        (2, "2020:01:07 09:00:00", {"x.png", "x.jpg.png"}),
    ):
        write_images("card/x.jpg", seed=seed, exif=create_capture_exif(capture_time))
        assert "1 written" in predict("card", "-o", "out").stderr
        assert set(read_directory("out")) == expected_names


def test_moved_or_copied_inputs_keep_their_results(predict, write_images):
    write_images("in/x.jpg")
    predict("in", "-o", "out")
    shutil.copytree("in", "copy", copy_function=shutil.copy)
    Path("in").rename("moved")
    assert all("1 up to date" in predict(name, "-o", "out").stderr for name in ("moved", "copy"))
    write_images("copy/x.jpg", seed=3)
    assert "1 written" in predict("copy", "-o", "out").stderr
    assert set(read_directory("out")) == {"x.png"}


def test_retouched_result_stays_where_it_is(predict, write_images):
    write_images("in/x.jpg")
    predict("in", "-o", "out")
    retouched = retouch("out/x.png")
    predict("in", "-o", "out")
    assert read_directory("out") == {"x.png": retouched}
    predict("in", "-o", "out", "--background", "white")
    assert set(read_directory("out")) == {"x.png", "x.jpg.png"} and Path("out/x.png").read_bytes() == retouched


def test_foreign_file_is_kept_and_truncated_result_is_rewritten(predict, write_images):
    write_images("in/x.jpg", "in/y.jpg", "out/x.png")
    foreign_content = Path("out/x.png").read_bytes()
    assert "--overwrite" in predict("in", "-o", "out").stderr
    results = read_directory("out")
    assert results["x.png"] == foreign_content and "x.jpg.png" in results
    Path("out/x.jpg.png").write_bytes(results["x.jpg.png"][:100])
    Path("out/y.png").write_bytes(b"")
    predict("in", "-o", "out")
    assert read_directory("out") == results


@pytest.mark.parametrize("is_rerun", [False, True])
def test_file_saved_during_a_job_is_kept(predict, write_images, monkeypatch, is_rerun):
    write_images("in/x.jpg", "mine.png")
    if is_rerun:
        predict("in", "-o", "out", "--as", "mask")
    write_atomically = worker.write_atomically

    def save_and_write(path, content):
        shutil.copy("mine.png", "out/x.png")
        write_atomically(path, content)

    monkeypatch.setattr(worker, "write_atomically", save_and_write)
    assert json.loads(predict("in", "-o", "out", "--manifest", "-").stdout)["output"] == "out/x.jpg.png"
    assert Path("out/x.png").read_bytes() == Path("mine.png").read_bytes()
    assert Image.open("out/x.jpg.png").mode == "RGBA"
    assert "1 up to date" in predict("in", "-o", "out").stderr


def test_input_edited_during_a_job_is_processed_again(predict, write_images, monkeypatch):
    write_images("in/x.jpg")
    write_atomically = worker.write_atomically
    with monkeypatch.context() as patch:
        patch.setattr(
            worker,
            "write_atomically",
            lambda *arguments: write_images("in/x.jpg", seed=3) or write_atomically(*arguments),
        )
        predict("in", "-o", "out")
    assert "1 written" in predict("in", "-o", "out").stderr
    assert set(read_directory("out")) == {"x.png"}


def test_second_job_waits_for_the_first(write_images, tiny_model, tmp_path):
    write_images("mon/x.jpg", "tue/x.jpg")
    output_directory, is_waiting, planned_paths = tmp_path / "out", threading.Event(), []

    def plan_second_job():
        with DirectoryPlanner([tmp_path / "tue"], output_directory, tiny_model, JobOptions()).open_job(
            is_waiting.set
        ) as job:
            planned_paths.append(job.tasks[0].output_path)

    thread = threading.Thread(target=plan_second_job)

    def start_second_job(*_):
        thread.start()
        assert is_waiting.wait(TIMEOUT_SECONDS) and not planned_paths

    popout.predict_directory(tiny_model, tmp_path / "mon", output_directory, progress=start_second_job)
    thread.join()
    assert planned_paths == [str(output_directory / "x.jpg.png")]


def test_colliding_stems_get_distinct_and_stable_names(predict, write_images):
    write_images("in/x.jpg", "in/X.webp", "in/y.jpg")
    predict("in", "-o", "out")
    first_results = read_directory("out")
    assert set(first_results) == {"x.jpg.png", "X.webp.png", "y.png"}
    write_images("in/y.bmp")
    predict("in", "-o", "out")
    assert read_directory("out").items() > first_results.items()
    assert set(read_directory("out")) - set(first_results) == {"y.bmp.png"}


@given(st.lists(st.from_regex(r"(x\.png/)?[xX](\.jpg)?(-2)?\.(jpg|png|JPG)", fullmatch=True), max_size=8))
def test_output_names_never_collide(input_names):
    inputs = [SimpleNamespace(name=name, suffix=".png", previous_base_name=None) for name in input_names]
    output_names = {name.lower() for name in OutputNamer(inputs).assign_names(lambda *_: True)}
    assert len(output_names) == len(input_names)
    assert not output_names & {str(Path(name).parent) for name in input_names}


def test_inputs_on_several_windows_drives_get_distinct_names():
    paths = [PureWindowsPath(path) for path in (r"C:\a\photos", r"D:\photos", r"\\nas\share\photos")]
    assert get_distinct_names(paths) == ["C/a/photos", "D/photos", "nas/share/photos"]


@pytest.mark.parametrize("output", ["in", "in/cutouts"])
def test_outputs_among_the_inputs_replace_none_and_are_not_read_back(predict, write_images, output):
    write_images("in/x.jpg", "in/y.png", "in/x.png")
    originals = read_directory("in")
    predict("in", "-o", output)
    first_files = read_directory("in")
    assert len(first_files) == 6 and first_files.items() > originals.items()
    predict("in", "-o", output)
    predict("in", "-o", output, "--overwrite")
    assert read_directory("in") == first_files


def test_image_saved_over_a_result_among_the_inputs_becomes_an_input(predict, write_images):
    write_images("in/x.jpg")
    predict("in", "-o", "in")
    write_images("in/x.png", seed=5)
    content = Path("in/x.png").read_bytes()
    predict("in", "-o", "in", "--overwrite")
    assert Path("in/x.png").read_bytes() == content


def test_input_is_protected_under_any_name(predict, write_images):
    write_images("x.png", "sky.png")
    Path("soft.png").symlink_to("x.png")
    Path("hard.png").hardlink_to("x.png")
    originals = read_directory(".")
    for output in ("x.png", "soft.png", "hard.png", "sky.png"):
        assert "overwrite" in predict("x.png", "-o", output, "--background", "sky.png", status=2).stderr
    predict("x.png", "-o", "-", "--manifest", "x.png", status=2)
    assert read_directory(".") == originals


def test_stale_results_are_rewritten(predict, write_images, tiny_model):
    write_images("in/x.bmp", "in/y.bmp", "sky.bmp")
    shutil.copy(tiny_model, "model.onnx")

    def count_written(*options):
        result = predict("in", "-o", "out", "-m", "model.onnx", "--background", "sky.bmp", *options)
        return int(result.stderr.split()[0])

    assert (count_written(), count_written()) == (2, 0)
    status = Path("in/x.bmp").stat()
    write_images("in/x.bmp", seed=7)
    os.utime("in/x.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert count_written() == 1
    write_images("sky.bmp", seed=8)
    assert count_written() == 2
    shutil.copy(tiny_model, "model.onnx")
    assert count_written() == 2
    Path("out/y.png").unlink()
    assert count_written() == 1
    Path("out").rename("old")
    shutil.copytree("old", "out", copy_function=shutil.copy)
    assert (count_written(), count_written("--no-refine"), count_written()) == (0, 2, 2)
    assert set(read_directory("out")) == {"x.png", "y.png"}


@pytest.mark.parametrize("moment", ["before", "after"])
def test_killed_job_is_resumed(predict, write_images, tiny_model, moment):
    write_images(*(f"in/{index}.jpg" for index in range(6)))
    predict("in", "-o", "out")
    expected_results = read_directory("out")
    command = [sys.executable, "-c", KILL_AT_THIRD_PUBLICATION, moment, "predict", "in", "-o", "out", "-m", tiny_model]
    assert subprocess.run([*command, "--as", "mask"]).returncode == -signal.SIGKILL
    with Path("out/.popout.jsonl").open("a") as journal:
        journal.write('{"target":"5.p')
    predict("in", "-o", "out")
    assert read_directory("out") == expected_results
    assert set(read_directory("out", include_hidden=True)) - set(expected_results) <= {".popout.jsonl", ".popout.lock"}
    assert "6 up to date" in predict("in", "-o", "out").stderr


def test_full_disk_stops_the_job_cleanly(predict, write_images, monkeypatch):
    write_images(*(f"in/{index}.jpg" for index in range(6)))
    predict("in", "-o", "expected")
    write_atomically, free_slots = worker.write_atomically, iter(range(2))

    def write_until_full(path, content):
        if next(free_slots, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_atomically(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(worker, "write_atomically", write_until_full)
        assert predict("in", "-o", "out", status=1).stderr.count("No space") == 1
    assert read_directory("out").items() < read_directory("expected").items()
    assert not list(Path("out").glob(".*staged*"))
    predict("in", "-o", "out")
    assert read_directory("out") == read_directory("expected")


def test_watch_processes_arrivals_and_retries_a_repaired_file(write_images, tiny_model, tmp_path):
    write_images("in/first.jpg", "second.jpg")
    content = (tmp_path / "second.jpg").read_bytes()
    script = (
        "from popout.batch import watching as w; w.POLL_INTERVAL_SECONDS = 0.05; from popout.cli import main; main()"
    )
    arguments = ["predict", "in", "-o", "out", "-m", tiny_model, "--watch", "--manifest", "manifest.jsonl"]
    process = subprocess.Popen(
        [sys.executable, "-c", script, *arguments], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    )
    try:
        wait_until((tmp_path / "out/first.png").exists)
        (tmp_path / "in/second.jpg").write_bytes(content[:700])
        wait_until(lambda: "truncated" in (tmp_path / "manifest.jsonl").read_text())
        (tmp_path / "in/second.jpg").write_bytes(content)
        wait_until(lambda: "second.png" in (tmp_path / "manifest.jsonl").read_text())
    finally:
        process.terminate()
    assert "2 written to out, 0 up to date, 1 failed." in process.communicate()[1]


@pytest.fixture
def legacy_directory(tmp_path):
    """The inputs, outputs and manifest of `popout predict images -o cutouts --manifest manifest.jsonl` in 0.2.0."""
    shutil.copytree(COMPATIBILITY_DIRECTORY / "output_directory", tmp_path, dirs_exist_ok=True)
    return tmp_path


def test_0_2_0_directory_is_updated_in_place_and_extended(predict, write_images, legacy_directory):
    old_results = read_directory("cutouts")
    write_images("images/z.png", "other/x.png", seed=5, size=(96, 72))
    predict("other", "-o", "cutouts")
    assert read_directory("cutouts").items() > old_results.items()
    manifest = predict("images", "-o", "cutouts", "--manifest", "-").stdout
    assert set(read_directory("cutouts")) == {"x.png", "shelf/y.png", "z.png", "x.png.png"}
    for old_line, new_line in zip(Path("manifest.jsonl").read_text().splitlines(), manifest.splitlines(), strict=False):
        old_row, new_row = json.loads(old_line), json.loads(new_line)
        assert list(new_row) == list(old_row) and list(new_row.values())[:6] == list(old_row.values())[:6]
    assert "3 up to date" in predict("images", "-o", "cutouts").stderr


def test_0_2_0_result_of_the_same_model_file_is_up_to_date(predict, legacy_directory, tiny_model):
    """The stored fingerprints include inode numbers, so they are recomputed here with 0.2.0's default options."""
    defaults = ("cutout", None, None, True, False, 0.0, None, None, 0.85, None, "png", None)
    settings, journal_path = compute_fingerprint(tiny_model, True, *defaults), Path("cutouts/.popout.jsonl")
    entries = [json.loads(line) for line in journal_path.read_text().splitlines()]
    entries = [entry | {"made_from": compute_fingerprint(settings, Path("images", entry["name"]))} for entry in entries]
    journal_path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    assert predict("images", "-o", "cutouts", "--manifest", "-").stdout == Path("manifest.jsonl").read_text()
