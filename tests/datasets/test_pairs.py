"""Layouts, pairing by name, splits and digests."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from popout import PopoutError, UsageError
from popout.datasets import (
    Pair,
    compute_dataset_digest,
    exclude_pairs,
    find_masks,
    find_pairs,
    is_dataset,
    load_depth,
    load_pair,
    split,
)


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("images", "masks"),
        ("Imgs", "GT"),
        ("RGB", "GT"),
        ("JPEGImages", "SegmentationClass"),
        ("images", "labels"),
        ("DUTS-TE-Image", "DUTS-TE-Mask"),
        ("DUTS-TR/DUTS-TR-Image", "DUTS-TR/DUTS-TR-Mask"),
        ("images", "ground_truth_mask"),
        ("images/images", "ground_truth_mask/ground_truth_mask"),
        ("DUT-OMRON-image", "pixelwiseGT-new-PNG"),
        ("datasets/imgs/pascal", "datasets/masks/pascal"),
        ("Imgs", "Imgs"),
    ],
)
def test_layout_is_detected(tmp_path, images, masks):
    create_files(tmp_path, f"{images}/b.JPG", f"{images}/a.1.jpg", f"{masks}/a.1.png", f"{masks}/b.png")
    create_files(tmp_path, f"{images}/Thumbs.db", f"{masks}/._b.png", "__MACOSX/images/b.jpg", "README.txt", "x.json")
    pairs = find_pairs(tmp_path)
    assert [pair.name for pair in pairs] == ["a.1", "b"]
    assert (pairs[1].image, pairs[1].mask) == (tmp_path / images / "b.JPG", tmp_path / masks / "b.png")


@pytest.mark.parametrize("mask_name", ["{}_mask.gif", "{}.jpg.png", "{}-GT.png", "mask_{}.png", "{}_manual1.png"])
def test_mask_name_may_have_an_affix(tmp_path, mask_name):
    names = ["1", "10", "x_1"]
    create_files(tmp_path, *(f"images/{name}.jpg" for name in names), *map(f"masks/{mask_name}".format, names))
    assert [(pair.name, pair.mask.name) for pair in find_pairs(tmp_path)] == [(n, mask_name.format(n)) for n in names]
    assert not is_dataset(tmp_path / "masks") and not is_dataset(tmp_path / "images")


def test_equal_names_match_before_suffixes(tmp_path):
    create_files(tmp_path, "images/ski.jpg", "images/ski_mask.jpg", "masks/ski_mask.png", "masks/ski.png")
    assert all(pair.image.stem == pair.mask.stem for pair in find_pairs(tmp_path))


def test_two_directories_pair_by_relative_path(tmp_path):
    create_files(tmp_path, "p/a/x.jpg", "p/b/x.jpg", "p/cafe\u0301.jpg")
    create_files(tmp_path, "p/t/a/x.png", "p/t/b/x.png", "p/t/caf\u00e9.png")
    assert [pair.name for pair in find_pairs(tmp_path / "p", tmp_path / "p/t")] == ["a/x", "b/x", "caf\u00e9"]


def test_mask_directory_with_both_extensions_loses_no_mask(tmp_path):
    create_files(tmp_path, "a.jpg", "a.png", "b.jpg")
    with pytest.raises(PopoutError, match=r"b\.jpg"):
        find_masks(tmp_path)


def test_lossless_mask_has_priority_over_jpeg(tmp_path):
    create_files(tmp_path, "images/a.jpg", "masks/a.jpg", "masks/a.png")
    assert find_pairs(tmp_path)[0].mask.name == "a.png"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["images/a.jpg", "masks/b.png"], r"(?s)without a mask.*a\.jpg.*without an image.*b\.png"),
        (["images/a.jpg", "masks/a_2.png"], "without a mask"),
        (["images/a.jpg", "masks/a_mask.png", "masks/a_gt.png"], "several suffixes"),
        (["images/a.jpg", "images/a.png", "masks/a.png"], "share a name"),
        (["images/a.jpg", "masks/task-1-annotation-1-by-1-tag-Cat-0.png"], "Export the project as JSON"),
        (["images/a.txt", "masks/a.txt"], "no images"),
        (["images/a.jpg", "masks/a.png", "gt/a.png"], "gt, images, masks"),
        (["test/images/a.jpg", "train/images/a.jpg"], "test, train"),
    ],
)
def test_pairing_error_names_the_files(tmp_path, files, message):
    create_files(tmp_path, *files)
    with pytest.raises(PopoutError, match=message):
        find_pairs(tmp_path)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}/{}.jpg", "masks/{}/{}.png"),
        ("{}/images/{}.jpg", "{}/masks/{}.png"),
        ("export/{}/{}_jpg.rf.ab12.jpg", "export/{}/{}_jpg.rf.ab12_mask.png"),
    ],
)
def test_split_directories_define_the_split(tmp_path, image, mask):
    for directory, count in (("train", 4), ("valid", 2), ("test", 1)):
        create_files(tmp_path, *(path.format(directory, index) for path in (image, mask) for index in range(count)))
    training, validation = split(find_pairs(tmp_path), 1)
    assert [pair.split for pair in training + validation] == ["train"] * 4 + ["val"] * 2
    assert all("valid" in pair.image.parts and "valid" in pair.mask.parts for pair in validation)
    assert find_pairs(tmp_path, split="val") == validation
    without_validation = [pair for pair in find_pairs(tmp_path) if pair.split != "val"]
    assert [[pair.split for pair in part] for part in split(without_validation, 1)] == [["train"] * 3, ["train"]]


def test_voc_lists_define_the_split(tmp_path):
    create_files(tmp_path, *map("JPEGImages/{}.jpg".format, "abc"), *map("SegmentationClass/{}.png".format, "ab"))
    create_files(tmp_path, "Annotations/a.xml", "SegmentationObject/a.png", "ImageSets/Segmentation/trainval.txt")
    (tmp_path / "ImageSets/Segmentation/train.txt").write_text("a\r\n")
    (tmp_path / "ImageSets/Segmentation/val.txt").write_text("b\n")
    assert [(pair.name, pair.split) for pair in find_pairs(tmp_path)] == [("a", "train"), ("b", "val")]


def test_class_named_train_is_not_a_split(tmp_path):
    create_files(tmp_path, *(f"{role}/{name}/a.png" for role in ("images", "masks") for name in ("train", "bus")))
    assert [pair.split for pair in find_pairs(tmp_path)] == [None, None]
    with pytest.raises(UsageError, match="no 'val' split"):
        find_pairs(tmp_path, split="val")


@pytest.fixture(scope="module")
def pairs_with_duplicates(tmp_path_factory):
    root = tmp_path_factory.mktemp("duplicates")
    create_files(root, *(f"{directory}/{index:02}.png" for directory in ("images", "masks") for index in range(30)))
    for index in range(10):
        (root / "images" / f"{index:02}.png").write_text(f"duplicate {index % 4}")
    return find_pairs(root)


@given(count=st.integers(0, 20), seed=st.integers(0, 99))
def test_split_keeps_duplicates_together(pairs_with_duplicates, count, seed):
    training, validation = split(pairs_with_duplicates, count, seed)
    assert count - 1 <= len(validation) <= count
    assert sorted(training + validation, key=lambda pair: pair.name) == pairs_with_duplicates
    assert not {pair.image.read_text() for pair in training} & {pair.image.read_text() for pair in validation}
    assert split(pairs_with_duplicates[::-1], count, seed)[1] == validation[::-1]


def test_split_equals_that_of_release_0_2(pairs_with_duplicates):
    assert [pair.name for pair in split(pairs_with_duplicates, 8, 0)[1]] == [
        "01",
        "05",
        "09",
        "11",
        "22",
        "25",
        "26",
        "29",
    ]
    assert split(pairs_with_duplicates, 8, 0) != split(pairs_with_duplicates, 8, 1)
    with pytest.raises(UsageError):
        split(pairs_with_duplicates, 30, 0)


def test_unmatched_exclude_entry_is_an_error(pairs_with_duplicates):
    assert exclude_pairs(pairs_with_duplicates, ["00", "01.png"]) == pairs_with_duplicates[2:]
    assert exclude_pairs(pairs_with_duplicates, ["00", "typo"], strict=False) == pairs_with_duplicates[1:]
    with pytest.raises(UsageError, match="match no pair: typo"):
        exclude_pairs(pairs_with_duplicates, ["00", "typo"])


def test_digest_depends_on_content_and_not_on_location(tmp_path):
    create_files(tmp_path / "first", "images/a.jpg", "masks/a.png", "depth/a.png")
    second = shutil.copytree(tmp_path / "first", tmp_path / "second")
    digests = {compute_dataset_digest(find_pairs(root)) for root in (tmp_path / "first", second)}
    assert len(digests) == 1
    for path in second.glob("*/a.*"):
        path.write_text(path.read_text().upper())
        digests.add(compute_dataset_digest(find_pairs(second)))
    assert len(digests) == 4


@pytest.mark.parametrize(
    ("size", "message"),
    [((320, 240), None), ((120, 160), "rotated"), ((60, 80), "rotated"), ((160, 160), "aspect ratios differ")],
)
def test_mask_is_resized_only_if_its_aspect_ratio_matches(dataset_directory, tmp_path, size, message):
    original = find_pairs(dataset_directory)[0]
    pair = Pair("resized", original.image, tmp_path / "mask.png")
    Image.open(original.mask).resize(size, Image.Resampling.NEAREST).save(pair.mask)
    if message:
        with pytest.raises(PopoutError, match=rf"mask\.png is {size[0]} x {size[1]}.*{message}"):
            load_pair(pair)
    else:
        np.testing.assert_array_equal(load_pair(pair)[1], load_pair(original)[1])


def test_depth_directory_is_paired_and_resized(dataset_directory, tmp_path):
    dataset = shutil.copytree(dataset_directory, tmp_path / "dataset")
    (dataset / "depth").mkdir()
    Image.open(dataset / "masks/00.png").resize((320, 240), Image.Resampling.NEAREST).save(
        dataset / "depth/00_depth.bmp"
    )
    pairs = find_pairs(dataset)
    assert pairs == find_pairs(dataset / "images", dataset / "masks")
    image, mask = load_pair(pairs[0])
    np.testing.assert_array_equal(load_depth(pairs[0], image.shape), mask)
    with pytest.raises(PopoutError, match=r"01\.jpg has no depth map"):
        load_depth(pairs[1], image.shape)
