"""`popout check`, the guard against implausible masks, and near-duplicate detection."""

import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import popout
from popout.datasets import compute_signature, duplicates, find_near_duplicates
from tests.helpers import run_cli


@pytest.fixture
def dataset(dataset_directory, tmp_path):
    return shutil.copytree(dataset_directory, tmp_path / "dataset")


def transform_masks(dataset, transform, count):
    for path in sorted((dataset / "masks").iterdir())[:count]:
        transform(Image.open(path)).save(path)


def clear_mask(mask):
    return Image.new("L", mask.size)


def test_valid_dataset_has_no_problems(dataset_directory):
    result = run_cli("check", dataset_directory)
    assert (result.exit_code, result.stdout) == (0, "12 pairs: no problems.\n")


def test_all_problems_are_listed_at_once(dataset):
    images, masks = dataset / "images", dataset / "masks"
    (images / "00.jpg").unlink()
    (masks / "01.png").unlink()
    Image.open(images / "02.jpg").save(images / "02.png")
    (images / "03.jpg").write_bytes((images / "03.jpg").read_bytes()[:900])
    (images / "04.jpg").unlink()
    (images / "04.jpg").symlink_to("missing")
    Image.open(masks / "05.png").resize((80, 60)).save(masks / "05.png")
    Image.new("L", (160, 120)).save(masks / "06.png")
    shutil.copy(images / "07.jpg", images / "08.jpg")
    ImageOps.invert(Image.open(masks / "09.png")).save(masks / "09.png")
    result = run_cli("check", images, masks, "--json")
    assert result.exit_code == 1
    assert [(problem["kind"], problem["files"]) for problem in json.loads(result.stdout)["problems"]] == [
        (kind, [str(file) for file in files])
        for kind, *files in [
            ("unpaired", masks / "00.png"),
            ("unpaired", images / "01.jpg"),
            ("ambiguous", images / "02.jpg", images / "02.png"),
            ("unreadable", images / "03.jpg"),
            ("unreadable", images / "04.jpg"),
            ("mis-sized", images / "05.jpg", masks / "05.png"),
            ("empty", masks / "06.png"),
            ("inverted", masks / "09.png"),
            ("duplicate", images / "07.jpg", images / "08.jpg"),
        ]
    ]
    text = run_cli("check", dataset).stdout
    assert "05.png is 80 x 60" in text
    assert text.endswith(
        "10 pairs: 2 unpaired, 1 ambiguous, 2 unreadable, 1 mis-sized, 1 empty, 1 inverted, 1 duplicate.\n"
    )


def test_depth_maps_are_checked(dataset):
    depth = shutil.copytree(dataset / "masks", dataset / "depth")
    (depth / "00.png").unlink()
    (depth / "01.png").write_text("not an image")
    Image.open(depth / "02.png").rotate(90, expand=True).save(depth / "02.png")
    assert run_cli("check", dataset).stdout.endswith("12 pairs: 1 unpaired, 1 unreadable, 1 mis-sized.\n")


@pytest.mark.parametrize(
    ("transform", "count", "message"),
    [(clear_mask, 11, "11 of 12 masks.* are empty"), (ImageOps.invert, 7, "7 of 12 masks.* look inverted")],
)
def test_implausible_masks_stop_every_command(dataset_directory, dataset, tiny_model, transform, count, message):
    transform_masks(dataset, transform, count)
    maps = dataset_directory / "masks"
    with pytest.raises(popout.PopoutError, match=message):
        popout.evaluate(maps, dataset)
    for arguments in (["check"], ["evaluate", maps], ["evaluate", "--model", tiny_model]):
        result = run_cli(*arguments, dataset)
        assert result.exit_code == 1
        assert all(part in result.output for part in message.split(".*"))
    assert run_cli("evaluate", maps, dataset, "--no-mask-check").exit_code == 0


@pytest.mark.parametrize(("transform", "count"), [(clear_mask, 10), (ImageOps.invert, 2)])
def test_negative_samples_and_a_few_close_ups_are_plausible(dataset, transform, count):
    transform_masks(dataset, transform, count)
    assert popout.evaluate(dataset / "masks", dataset).mae == 0


def test_near_duplicates_are_found_across_blocks(monkeypatch):
    rng = np.random.default_rng(0)
    images = [cv2.resize(rng.integers(256, size=(9, 12, 3), dtype=np.uint8), (160, 120)) for _ in range(8)]
    recompressed = cv2.imdecode(cv2.imencode(".jpg", images[1], [cv2.IMWRITE_JPEG_QUALITY, 30])[1], cv2.IMREAD_COLOR)
    flat = np.full((50, 50), 9, np.uint8)
    queries = [
        cv2.resize(images[3], (90, 90)),
        recompressed,
        images[0][:, ::-1].copy(),
        images[2] // 2,
        images[7],
        flat,
    ]
    references = np.array([compute_signature(image) for image in (*images[:6], flat)])
    signatures = np.array([compute_signature(image) for image in queries])
    monkeypatch.setattr(duplicates, "MAX_BLOCK_ELEMENTS", 60)
    assert find_near_duplicates(signatures, references).tolist() == [3, 1, 0, 2, -1, -1]
    assert find_near_duplicates(signatures, references[:0]).tolist() == [-1] * 6
