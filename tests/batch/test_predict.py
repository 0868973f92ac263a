"""The inputs, outputs and options of `popout predict`."""

import io
import json
import os
import pty
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import popout
from popout.datasets import find_pairs
from popout.runtime import session
from tests.helpers import read_directory

LARGE_CENTER, SMALL_CENTER = (40, 60), (120, 60)


def parse_manifest(text):
    return {row["input"]: row for row in map(json.loads, text.splitlines())}


def read_alpha(path):
    return np.asarray(Image.open(path).getchannel("A"))


def find_kept_objects(path):
    return [(x, y) for x, y in (LARGE_CENTER, SMALL_CENTER) if read_alpha(path)[y, x] > 127]


def write_two_objects(path, small_radius=16):
    pixels = np.random.default_rng(0).integers(0, 20, (120, 160, 3), np.uint8) + np.uint8((40, 130, 130))
    for center, radius in ((LARGE_CENTER, 28), (SMALL_CENTER, small_radius)):
        if radius:
            cv2.circle(pixels, center, radius, (220, 40, 40), -1)
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_gradient_mask(path, size=(80, 60), flip=False):
    mask = np.tile(np.linspace(0, 255, size[0]).astype(np.uint8), (size[1], 1))[:, :: -1 if flip else 1]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(mask).save(path)
    return mask


@pytest.mark.parametrize(
    ("name", "image_format", "mode"),
    [("a.png", "PNG", "RGBA"), ("a.JPG", "JPEG", "RGB"), ("a.tiff", "TIFF", "RGBA"), ("a.avif", "AVIF", "RGBA")],
)
def test_output_file_name_selects_the_format(predict, write_images, name, image_format, mode):
    write_images("x.jpg")
    assert predict("x.jpg", "-o", f"new/{name}").stdout == ""
    image = Image.open(f"new/{name}")
    assert (image.format, image.mode, image.size) == (image_format, mode, (80, 60))
    assert list(read_directory("new", include_hidden=True)) == [name]


def test_pipes_give_the_same_bytes_as_files(predict, write_images):
    write_images("x.jpg")
    predict("x.jpg", "-o", "x.png")
    predict("-", "-o", "y.png", stdin=Path("x.jpg").read_bytes())
    piped_bytes = predict("-", "-o", "-", stdin=Path("x.jpg").read_bytes()).stdout_bytes
    assert piped_bytes == Path("x.png").read_bytes() == Path("y.png").read_bytes()
    assert Image.open(io.BytesIO(predict("x.jpg", "-o", "-", "--format", "webp").stdout_bytes)).format == "WEBP"
    assert predict("-", "-o", "-", stdin=b"junk", status=1).stdout == ""


def test_image_is_not_written_to_a_terminal(write_images, tmp_path):
    write_images("x.jpg")
    controller, terminal = pty.openpty()
    command = [sys.executable, "-m", "popout", "predict", tmp_path / "x.jpg", "-o", "-"]
    process = subprocess.run(command, stdout=terminal, stderr=subprocess.PIPE, text=True)
    os.close(controller), os.close(terminal)
    assert process.returncode == 2 and "terminal" in process.stderr


def test_command_in_its_own_process_gives_the_same_output_and_errors(predict, write_images, tiny_model):
    """Only a process of its own loads the model in the background and exits without cleanup."""
    write_images("x.jpg")
    predict("x.jpg", "-o", "expected.png")
    Path("broken.onnx").write_text("junk")
    command = [sys.executable, "-m", "popout", "predict", "x.jpg", "-o", "-", "-m"]
    process = subprocess.run([*command, tiny_model], capture_output=True, check=True)
    assert process.stdout == Path("expected.png").read_bytes()
    process = subprocess.run([*command, "broken.onnx"], capture_output=True, text=True)
    assert process.returncode == 1 and "broken.onnx" in process.stderr and "Traceback" not in process.stderr


def test_prefetched_session_is_used_once(tiny_model, monkeypatch):
    opening_threads, create_options = [], session._create_options

    def record_thread(*arguments):
        opening_threads.append(threading.current_thread())
        return create_options(*arguments)

    monkeypatch.setattr(session, "_create_options", record_thread)
    session.prefetch_session(tiny_model, "cpu", 1)
    for _ in range(2):
        popout.load(tiny_model, threads=1)
    assert [thread is threading.current_thread() for thread in opening_threads] == [False, True]


def test_reduced_decoding_changes_no_size(predict, write_images, tiny_model):
    write_images("x.jpg", size=(1001, 803))
    result = popout.load(tiny_model).predict("x.jpg")
    predict("x.jpg", "-o", "map.png", "--as", "map")
    assert np.abs(np.asarray(Image.open("map.png")) / 255 - result.map).mean() < 0.005
    row = json.loads(predict("x.jpg", "-o", "small.png", "--max-size", "200", "--manifest", "-").stdout)
    assert Image.open("small.png").size == (200, 160)
    assert row["box"] == pytest.approx(result.box, abs=5)


def test_directory_is_mirrored_and_broken_files_are_named(predict, write_images):
    write_images("in/a/x.jpg", "in/b/x.jpg", "in/v1.2 (été).PNG", os.fsdecode(b"in/caf\xe9.jpg"))
    Image.new("RGB", (30, 20), "white").save("in/blank.jpg")
    Path("in/a/broken.jpg").write_text("<html>")
    Path("in/dangling.jpg").symlink_to("nowhere")
    Path("in/loop.jpg").symlink_to("loop.jpg")
    Path("in/loop").symlink_to("loop")
    result = predict("in", "-o", "out", "--manifest", "found.jsonl", status=1)
    expected_names = {"a/x.png", "b/x.png", "v1.2 (été).png", os.fsdecode(b"caf\xe9.png"), "blank.png"}
    assert set(read_directory("out")) == expected_names
    for text in ("in/a/broken.jpg", "dangling.jpg", "loop.jpg", "No subject found in in/blank.jpg"):
        assert text in result.stderr
    rows = parse_manifest(Path("found.jsonl").read_text())
    assert (rows["in/blank.jpg"]["box"], rows["in/a/x.jpg"]["output"]) == (None, "out/a/x.png")
    assert "error" in rows["in/a/broken.jpg"]
    rerun = predict("in", "-o", "out", "--manifest", "-", status=1)
    assert parse_manifest(rerun.stdout) == rows
    assert "0 written to out, 5 up to date" in rerun.stderr


def test_several_inputs_get_distinct_names(predict, write_images):
    write_images("a/x.jpg", "b/x.jpg", "b/y.jpg")
    for inputs, expected_names in (
        (["a", "b"], {"a/x.png", "b/x.png", "b/y.png"}),
        (["a/x.jpg", "b/x.jpg"], {"a/x.png", "b/x.png"}),
        (["a/x.jpg", "b/y.jpg", "a/x.jpg"], {"x.png", "y.png"}),
    ):
        predict(*inputs, "-o", "out")
        assert set(read_directory("out")) == expected_names
        shutil.rmtree("out")


def test_alpha_output_is_the_cutouts_alpha(predict, write_images):
    write_images("x.jpg")
    predict("x.jpg", "-o", "cutout.png", "--feather", "2")
    predict("x.jpg", "-o", "alpha.png", "--feather", "2", "--as", "alpha")
    assert np.array_equal(Image.open("alpha.png"), read_alpha("cutout.png"))


def test_render_options_match_the_python_api(predict, write_images, tiny_model):
    write_images("x.jpg")
    predict("x.jpg", "-o", "y.png", "--canvas", "90x140", "--fill", "70%", "--anchor", "bottom", "--shadow")
    expected = (
        popout.load(tiny_model).predict("x.jpg").to_bytes(canvas=(90, 140), fill=0.7, anchor="bottom", shadow=True)
    )
    assert Path("y.png").read_bytes() == expected


@pytest.mark.parametrize(
    ("arguments", "expected_objects"),
    [
        ("--detail high", [LARGE_CENTER, SMALL_CENTER]),
        ("--objects largest", [LARGE_CENTER]),
        ("--keep 120,60 --remove 40,60", [SMALL_CENTER]),
        ("--box 95,35,145,85", [SMALL_CENTER]),
    ],
)
def test_options_select_the_objects(predict, arguments, expected_objects):
    write_two_objects("x.png")
    predict("x.png", "-o", "y.png", *arguments.split())
    assert find_kept_objects("y.png") == expected_objects


def test_each_object_gets_a_numbered_file(predict):
    write_two_objects("x.png")
    manifest = predict("x.png", "-o", "y.png", "--objects", "each", "--manifest", "-").stdout
    assert [json.loads(line)["output"] for line in manifest.splitlines()] == ["y-1.png", "y-2.png"]
    assert (find_kept_objects("y-1.png"), find_kept_objects("y-2.png")) == ([LARGE_CENTER], [SMALL_CENTER])
    Path("y-2.png").write_text("mine")
    assert "--overwrite" in predict("x.png", "-o", "y.png", "--objects", "each", status=1).stderr
    assert Path("y-2.png").read_text() == "mine" and len(read_directory(".", include_hidden=True)) == 3


def test_numbered_files_in_a_directory_are_kept_up_to_date(predict):
    write_two_objects("in/x.png")
    arguments = ("in", "-o", "out", "--objects", "each")
    predict(*arguments)
    assert "1 up to date" in predict(*arguments).stderr
    Path("out/x-2.png").unlink()
    predict(*arguments)
    assert set(read_directory("out")) == {"x-1.png", "x-2.png"}
    write_two_objects("in/x.png", small_radius=0)
    predict(*arguments)
    assert set(read_directory("out")) == {"x-1.png"}


def test_mask_is_used_exactly_and_without_a_model(predict, write_images):
    write_images("x.png")
    mask = write_gradient_mask("mask.png")
    predict("x.png", "-o", "y.png", "--mask", "mask.png", "-m", "nonexistent")
    assert np.array_equal(read_alpha("y.png"), mask)
    predict("x.png", "-o", "z.png", "--mask", "y.png", "--as", "alpha")
    assert np.array_equal(Image.open("z.png"), mask)
    assert "overwrite" in predict("x.png", "-o", "mask.png", "--mask", "mask.png", status=2).stderr


def test_mask_directory_is_matched_by_name(predict, write_images):
    write_images("in/a.jpg", "in/sub/b.jpg", "in/c.jpg")
    masks = write_gradient_mask("in/masks/a.png"), write_gradient_mask("in/masks/sub/b_mask.png", flip=True)
    assert "in/c.jpg needs one mask" in predict("in", "-o", "out", "--mask", "in/masks", status=1).stderr
    assert set(read_directory("out")) == {"a.png", "sub/b.png"}
    assert np.array_equal(read_alpha("out/a.png"), masks[0]) and np.array_equal(read_alpha("out/sub/b.png"), masks[1])
    write_gradient_mask("in/masks/a.png", flip=True)
    assert "1 written to out, 1 up to date" in predict("in", "-o", "out", "--mask", "in/masks", status=1).stderr


def test_output_directory_as_masks_gives_each_input_its_own(predict, write_images):
    write_images("mon/x.jpg", "tue/x.jpg")
    for day in ("mon", "tue"):
        predict(day, "-o", "out")
    for day, name in (("mon", "x.png"), ("tue", "x.jpg.png")):
        predict(day, "-o", f"{day}-alpha", "--mask", "out", "--as", "alpha")
        assert np.array_equal(Image.open(f"{day}-alpha/x.png"), read_alpha(f"out/{name}"))


def test_corrections_are_saved_as_training_pairs(predict, write_images):
    write_images("in/a/x.jpg", "in/b/x.jpg")
    mask = write_gradient_mask("mask.png")
    predict("in", "-o", "out", "--mask", "mask.png", "--save-pair", "dataset")
    pairs = find_pairs("dataset")
    assert len(pairs) == 2 and all(np.array_equal(Image.open(pair.mask), mask) for pair in pairs)


def test_cutout_keeps_its_alpha_unless_it_is_resegmented(predict, make_sample):
    pixels, mask = make_sample()
    alpha = cv2.circle(mask.copy(), (12, 12), 10, 255, -1)  # a part that the model does not find
    Image.fromarray(np.dstack([pixels, alpha])).save("x.png")
    predict("x.png", "-o", "kept.png")
    predict("x.png", "-o", "again.png", "--resegment")
    assert np.array_equal(read_alpha("kept.png"), alpha) and read_alpha("again.png")[12, 12] == 0


@pytest.mark.parametrize(
    "arguments",
    [
        "missing.jpg -o a.png",
        "in -o a.png",
        "in -o -",
        "- in -o out",
        "in/x.jpg -o a.bmp",
        "in/x.jpg -o a.png --format webp",
        "in/x.jpg -o a.tif --quality 80",
        "in/x.jpg -o - --objects each",
        "in/x.jpg -o out --watch",
        "in -o out --background missing.jpg",
        "in -o out --background whiet",
        "in -o out --aspect 1:0",
        "in -o out --margin 20",
        "in -o out --fill 50%",
        "in -o out --as mask --canvas 100",
        "in -o out --keep 5",
        "in/x.jpg -o a.png --keep 500,5",
        "in/x.jpg -o a.png --depth in/x.jpg",
        "in -o out --mask missing.png",
        "in -o out --mask in --keep 5,5",
        "in -o in --mask in",
        "in -o out --manifest out/.popout.jsonl",
        "in -o out -m nonexistent",
    ],
)
def test_invalid_arguments_are_refused_before_any_work(predict, write_images, arguments):
    write_images("in/x.jpg")
    predict(*arguments.split(), status=2)
    assert sorted(Path().rglob("*")) == [Path("in"), Path("in/x.jpg")]


def test_directory_without_images_is_an_error(predict):
    Path("in").mkdir()
    assert "no images" in predict("in", "-o", "out", status=1).stderr
