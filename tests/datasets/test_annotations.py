"""Datasets as labeling tools export them."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask
from skimage.measure import points_in_poly

import popout
from popout.datasets import compute_pair_digest, find_pairs, load_mask, load_pair
from popout.datasets.annotations.coco import draw_segmentation
from popout.datasets.annotations.shapes import draw_polygon
from tests.helpers import compute_iou, run_cli
from tests.helpers.annotation_helpers import (
    HEIGHT,
    WIDTH,
    make_coco,
    make_cvat,
    make_cvat_shape,
    make_label_studio_region,
    make_label_studio_task,
    make_labelme,
    make_labelme_shape,
    make_mask,
    make_polygon,
    write_file,
    write_image,
)

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # pycocotools under NumPy 2

NAMES = {0: "a.jpg", 1: "b é.jpg"}


def map_names(pattern, make_content):
    return {pattern.format(name[:-4]): make_content(index) for index, name in NAMES.items()}


def make_yolo(index):
    return "0 " + " ".join(map(str, (make_polygon(index) / (WIDTH, HEIGHT)).ravel())) + "\r\n"


# The image directory, and a function that returns the other files by path.
EXPORTS = {
    "coco-polygons": ("images", lambda: {"annotations.json": make_coco(NAMES)}),
    "coco-compressed-rle": ("images", lambda: {"annotations/all.json": make_coco(NAMES, "compressed")}),
    "coco-uncompressed-rle": (".", lambda: {"_annotations.coco.json": make_coco(NAMES, "uncompressed")}),
    "coco-with-bom": ("images", lambda: {"coco.json": "\ufeff" + json.dumps(make_coco(NAMES))}),
    "coco-official": (
        "val2017",
        lambda: {f"annotations/{task}_val2017.json": make_coco(NAMES) for task in ("instances", "person_keypoints")},
    ),
    "coco-from-cvat": ("images/default", lambda: {"annotations/instances_default.json": make_coco(NAMES)}),
    "coco-windows-paths": (
        "images",
        lambda: {"result.json": make_coco({index: f"C:\\export\\images\\{name}" for index, name in NAMES.items()})},
    ),
    "labelme": (".", lambda: map_names("{}.json", lambda index: make_labelme([make_labelme_shape(index)]))),
    "labelme-bitmap": (
        "images",
        lambda: map_names("annotations/{}.json", lambda index: make_labelme([make_labelme_shape(index, "mask")])),
    ),
    "cvat-polygons": ("images", lambda: {"annotations.xml": make_cvat(map_names("{}.jpg", make_cvat_shape))}),
    "cvat-brush": (
        "images",
        lambda: {"annotations.xml": make_cvat(map_names("{}.jpg", lambda index: make_cvat_shape(index, "mask")))},
    ),
    "cvat-masks": (
        "JPEGImages",
        lambda: map_names("SegmentationClass/{}.png", lambda i: make_mask(i)[..., None] * np.uint8([250, 50, 83])),
    ),
    "label-studio-polygons": (
        "images",
        lambda: {"project-3.json": [make_label_studio_task(name, index) for index, name in NAMES.items()]},
    ),
    "label-studio-brush": (
        ".",
        lambda: {"project-3.json": [make_label_studio_task(name, index, "brush") for index, name in NAMES.items()]},
    ),
    "roboflow-masks": (".", lambda: map_names("{}_mask.png", lambda index: make_mask(index).astype(np.uint8))),
    "roboflow-yolo": ("images", lambda: map_names("labels/{}.txt", make_yolo)),
}


def write_export(directory, image_directory, files):
    for index, name in NAMES.items():
        write_image(directory / image_directory / name, index)
    for path, content in files.items():
        write_file(directory / path, content)
    return directory


@pytest.mark.parametrize("export", EXPORTS)
def test_export_loads_and_scores(tmp_path, export):
    image_directory, make_files = EXPORTS[export]
    dataset = write_export(tmp_path / "dataset", image_directory, make_files())
    pairs = pickle.loads(pickle.dumps(find_pairs(dataset)))
    assert [pair.image.name for pair in pairs] == list(NAMES.values())
    for index, pair in enumerate(pairs):
        assert compute_iou(load_pair(pair)[1] > 0, make_mask(index)) > (0.97 if export == "labelme" else 0.995)
        write_file(tmp_path / "maps" / f"{pair.name}.png", make_mask(index))
    assert run_cli("check", dataset).stdout == "2 pairs: no problems.\n"
    assert popout.evaluate(tmp_path / "maps", dataset).iou > 0.97


def test_annotation_file_is_accepted_as_masks(tmp_path):
    write_export(tmp_path, "photos", {"coco.json": make_coco(NAMES, "compressed")})
    write_image(tmp_path / "photos" / "unlisted.jpg", 2)
    annotation_file = tmp_path / "coco.json"
    assert [pair.name for pair in find_pairs(tmp_path / "photos", annotation_file)] == ["a", "b é"]
    assert "unlisted.jpg is not annotated" in run_cli("check", tmp_path / "photos", annotation_file).stdout
    for path, mask in map_names("maps/{}.png", make_mask).items():
        write_file(tmp_path / path, mask)
    assert json.loads(run_cli("evaluate", tmp_path / "maps", annotation_file, "--json").stdout)["iou"] == 1


def test_coco_files_define_splits_for_images_of_one_name(tmp_path):
    for index, split in enumerate(("train", "val")):
        write_image(tmp_path / f"{split}2017" / "a.jpg", index)
        write_file(tmp_path / f"annotations/instances_{split}2017.json", make_coco({index: "a.jpg"}, "compressed"))
    pairs = find_pairs(tmp_path)
    assert [(pair.name, pair.split) for pair in pairs] == [("train2017/a", "train"), ("val2017/a", "val")]
    assert all((make_mask(index) == (load_pair(pair)[1] > 0)).all() for index, pair in enumerate(pairs))


def test_digest_depends_only_on_the_shapes_of_the_pair(tmp_path):
    document = make_coco(NAMES)
    before = list(map(compute_pair_digest, find_pairs(write_export(tmp_path, "images", {"coco.json": document}))))
    document["annotations"][1]["segmentation"][0][0] += 1
    write_file(tmp_path / "coco.json", document)
    after = list(map(compute_pair_digest, find_pairs(tmp_path)))
    assert (before[0] == after[0], before[1] == after[1]) == (True, False)


def test_background_label_erases_and_ignore_label_is_void(tmp_path):
    shapes = [
        make_labelme_shape(0, "mask"),
        {"label": "_background_", "shape_type": "rectangle", "points": [[70, 60], [60, 50]]},
        {"label": "__ignore__", "shape_type": "circle", "points": [[80, 90], [80, 95]]},
        {"label": "prompt", "shape_type": "point", "points": [[5, 5]]},
    ]
    write_image(tmp_path / "a.jpg", 0)
    write_file(tmp_path / "a.json", make_labelme(shapes))
    mask, expected = load_mask(find_pairs(tmp_path)[0].ground_truth), make_mask(0)
    expected[50:61, 60:71] = False
    assert mask.void[90, 80] and mask.void.sum() == pytest.approx(np.pi * 25, abs=3)
    np.testing.assert_array_equal(mask.values > 0, expected & ~mask.void)


def test_rotated_shapes_agree_between_cvat_and_label_studio(tmp_path):
    elements = (
        '<ellipse label="a" cx="60" cy="60" rx="40" ry="15" rotation="45"/>'
        '<box label="a" xtl="120" ytl="45" xbr="180" ybr="75" rotation="90"/>'
    )
    regions = [
        make_label_studio_region("ellipselabels", {"x": 30, "y": 40, "radiusX": 20, "radiusY": 10, "rotation": 45}),
        make_label_studio_region("rectanglelabels", {"x": 82.5, "y": 20, "width": 30, "height": 20, "rotation": 90}),
    ]
    submissions = [{"result": []}, {"result": regions}, {"result": [], "was_cancelled": True}]
    tasks = [{"data": {"url": "/data/local-files/?d=set/b%20%C3%A9.jpg"}, "annotations": submissions}]
    masks = [
        load_pair(find_pairs(write_export(tmp_path / name, "images", {name: content}))[0])[1]
        for name, content in (("cvat.xml", make_cvat({"a.jpg": elements})), ("tasks.json", tasks))
    ]
    np.testing.assert_array_equal(*masks)
    assert masks[0][80, 80] and not masks[0][40, 80]
    assert masks[0][30:90, 135:165].all() and np.count_nonzero(masks[0][:, 110:]) == 60 * 30


@pytest.mark.parametrize(
    ("make_files", "message"),
    [
        (lambda: {"coco.json": make_coco(NAMES, "box")}, "only bounding boxes"),
        (lambda: map_names("labels/{}.txt", lambda index: "0 .5 .5 .2 .2"), "only bounding boxes"),
        (lambda: {"coco.json": json.dumps(make_coco(NAMES))[:-40]}, "coco.json as COCO JSON"),
        (lambda: {"coco.json": make_coco(NAMES | {2: "gone.jpg"})}, "(gone.jpg) has no image"),
        (lambda: {"coco.json": json.dumps(make_coco(NAMES, "compressed")).replace("[150,", "[15,")}, "RLE has size"),
        (lambda: {"coco.json": json.dumps(make_coco(NAMES)).replace('"width": 200', '"width": 1e8')}, "image size"),
        (lambda: {"annotations.xml": "<annotations><track/></annotations>"}, "CVAT for images"),
        (lambda: {"annotations.xml": make_cvat({"a.jpg": "<polygon/>"})}, "'points' is missing"),
        (lambda: {"min.json": [{"image": "a.jpg", "annotator": 1, "annotation_id": 1}]}, "JSON-MIN"),
    ],
)
def test_invalid_export_names_the_cause(tmp_path, make_files, message):
    result = run_cli("check", write_export(tmp_path, "images", make_files()))
    assert result.exit_code == 1
    assert message in result.output


@given(arrays(bool, st.tuples(st.integers(1, 40), st.integers(1, 40))))
def test_rle_decoding_matches_pycocotools(mask):
    encoded = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    segmentation = json.dumps(encoded | {"counts": encoded["counts"].decode()}).encode()
    np.testing.assert_array_equal(draw_segmentation(segmentation, *mask.shape[::-1]), mask)


@given(st.integers(0, 9999), st.integers(3, 9))
def test_polygon_holds_the_pixel_centers_inside_it(seed, vertex_count):
    vertices = np.random.default_rng(seed).uniform(-10, 40, (vertex_count, 2))
    centers = np.indices((20, 30))[::-1].reshape(2, -1).T + 0.5
    np.testing.assert_array_equal(draw_polygon(vertices.ravel(), 30, 20).ravel(), points_in_poly(centers, vertices))
