"""`popout evaluate` on saved maps and on a model."""

import csv
import json
import shutil
import subprocess
import sys

import cv2
import msgspec
import numpy as np
import onnx
import pytest
from PIL import Image

import popout
from popout.metrics import ALL_LABELS, LABELS, evaluation
from popout.model_card import METADATA_KEY, Architecture, Card
from tests.helpers import COMPATIBILITY_DIRECTORY, TIMEOUT_SECONDS, read_directory, run_cli

OPENCV_POOL_SCRIPT = """
import cv2
from popout.metrics.parallel import create_executor

cv2.setNumThreads(3)
with create_executor(2, use_processes=True) as executor:
    print(executor.submit(cv2.getNumThreads).result())
print(cv2.getNumThreads())
"""

FORKED_WORKER_SCRIPT = """
import multiprocessing, sys
import cv2, numpy, popout

def score(use_processes):
    return popout.evaluate(*sys.argv[1:], use_processes=use_processes).mae

cv2.setNumThreads(4)
cv2.GaussianBlur(numpy.zeros((2000, 2000), numpy.float32), (31, 31), 0)  # starts OpenCV's thread pool
cv2.resize(numpy.zeros((2000, 2000), numpy.uint8), (3000, 3000))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map_async(score, [False, True]).get(60), score(True), cv2.getNumThreads())
"""


def read_scores(*arguments):
    result = run_cli("evaluate", "--json", *arguments)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def read_csv_rows(*arguments):
    return list(csv.DictReader(run_cli("evaluate", "--csv", *arguments).stdout.splitlines()))


@pytest.fixture
def dataset(dataset_directory, tmp_path):
    return shutil.copytree(dataset_directory, tmp_path / "dataset")


@pytest.fixture
def directories(dataset, tmp_path):
    """A directory of blurred masks as predictions, and the mask directory."""
    (maps := tmp_path / "maps").mkdir()
    for mask in (dataset / "masks").iterdir():
        cv2.imwrite(str(maps / mask.name), cv2.GaussianBlur(cv2.imread(str(mask), 0), (0, 0), 4))
    return maps, dataset / "masks"


def test_directories_score_as_arrays_on_any_number_of_cores(directories, monkeypatch):
    arrays = [[cv2.imread(str(file), 0) for file in sorted(directory.iterdir())] for directory in directories]
    assert read_scores(*directories) == pytest.approx(popout.evaluate(*arrays).as_dict())
    assert read_scores(directories[0], directories[1].parent) == read_scores(*directories)
    results = []
    for count in (1, 3):
        monkeypatch.setattr(evaluation, "get_cpu_count", lambda count=count: count)
        results.append(popout.evaluate(*directories))
    assert results[0] == results[1]


def test_command_imports_no_heavy_dependency(directories):
    command = [sys.executable, "-X", "importtime", "-m", "popout", "evaluate", "--csv", *directories]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert float(next(csv.DictReader(process.stdout.splitlines()))["mae"]) == read_scores(*directories)["mae"]
    modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "numpy" in modules
    assert not modules & {"torch", "scipy", "matplotlib", "onnxruntime"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_forked_workers_do_not_inherit_the_opencv_thread_pool():
    assert subprocess.check_output([sys.executable, "-c", OPENCV_POOL_SCRIPT], text=True).split() == ["1", "3"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_evaluate_completes_in_a_forked_worker(directories):
    command = [sys.executable, "-c", FORKED_WORKER_SCRIPT, *directories]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=TIMEOUT_SECONDS).stdout
    assert output.split() == [str(popout.evaluate(*directories).mae)] * 3 + ["4"]


def test_output_equals_that_of_release_0_2():
    fixture = COMPATIBILITY_DIRECTORY / "scores"
    stored = json.loads((fixture / "scores.json").read_text())
    current = read_scores(fixture / "maps", fixture / "masks", "--per-image", "--intervals")
    assert list(current) == list(stored)
    assert current.pop("per_image") == [pytest.approx(row, abs=1e-6) for row in stored.pop("per_image")]
    intervals = {metric: pytest.approx(bounds, abs=1e-6) for metric, bounds in stored.pop("intervals").items()}
    assert current.pop("intervals") == intervals
    assert current == pytest.approx(stored, abs=1e-6)


def test_file_formats_do_not_change_the_scores(directories):
    maps, masks = directories
    expected = read_scores(maps, masks)
    Image.open(maps / "00.png").convert("RGB").save(maps / "00.png")
    Image.fromarray(np.array(Image.open(maps / "01.png")) * np.uint16(257)).save(maps / "01.png")
    Image.open(maps / "02.png").save(maps / "02.BMP")
    (maps / "02.png").unlink()
    Image.fromarray(np.array(Image.open(masks / "03.png")) // 255).save(masks / "03.png")
    (masks / "._00.png").write_bytes(b"resource fork")
    before = {file: file.stat().st_mtime_ns for file in maps.parent.rglob("*")}
    assert read_scores(maps, masks) == expected
    assert before == {file: file.stat().st_mtime_ns for file in maps.parent.rglob("*")}


def test_predictions_and_masks_may_have_suffixes(directories):
    expected = read_scores(*directories)
    for directory, suffix in zip(directories, ("_sal_fuse", "_mask"), strict=True):
        for path in list(directory.iterdir()):
            path.rename(path.with_stem(path.stem + suffix))
        assert read_scores(*directories) == expected


def test_missing_predictions_are_listed_and_a_subset_is_labeled(directories):
    (directories[0] / "03.png").unlink()
    (directories[0] / "07.png").rename(directories[0] / "other.png")
    refused = run_cli("evaluate", *directories)
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert all(word in refused.stderr for word in ("03.png", "07.png", "--subset"))
    subset = read_scores(*directories, "--subset")
    assert (subset["images"], subset["subset"], subset["missing"]) == (10, True, ["03", "07"])
    table = run_cli("evaluate", *directories, "--subset")
    assert "subset: 10 of 12" in table.stdout
    assert "other" in table.stderr
    assert read_csv_rows(*directories, "--subset")[0]["subset"] == "True"


def test_every_invalid_prediction_is_listed_even_in_a_subset(directories):
    maps, masks = directories
    content = (maps / "01.png").read_bytes()
    damaged = {"01.png": content[:200], "05.png": b"", "11.png": content[:99] + bytes(99) + content[198:]}
    for name, damaged_content in damaged.items():
        (maps / name).write_bytes(damaged_content)
    Image.open(masks / "02.png").rotate(90, expand=True).save(masks / "02.png")
    result = run_cli("evaluate", maps, masks, "--subset")
    assert (result.exit_code, result.stdout) == (1, "")
    assert all(text in result.stderr for text in (*damaged, "02.png is 120 x 160: one is rotated"))


def test_predictions_of_one_name_are_refused(directories):
    Image.open(directories[0] / "00.png").save(directories[0] / "00.jpg")
    with pytest.raises(popout.PopoutError, match=r"00\.jpg and .*00\.png"):
        popout.evaluate(*directories)


def test_rows_curves_and_intervals(directories):
    for directory in directories:
        (directory / "00.png").rename(directory / "=1+1,x.png")
    scores = read_scores(*directories, "--per-image", "--curves", "--intervals")
    assert scores["per_image"][-1]["name"] == "=1+1,x"
    assert max(scores["curves"]["f"]) == scores["max_f"]
    assert scores["intervals"]["mae"]["low"] < scores["mae"] < scores["intervals"]["mae"]["high"]
    row = read_csv_rows(*directories, "--per-image")[-1]
    assert (row["name"], float(row["iou"])) == ("'=1+1,x", scores["per_image"][-1]["iou"])
    assert len(read_csv_rows(*directories, "--curves")) == 256
    table = run_cli("evaluate", *directories, "--intervals").stdout
    assert all(label in table and f"{scores[key]:.4f}" in table for key, label in LABELS.items())
    assert f"{scores['intervals']['mae']['low']:.4f} to" in table
    assert "=1+1,x" in run_cli("evaluate", *directories, "--per-image").stdout


def test_metrics_option_selects_the_columns(directories):
    expected = popout.evaluate(*directories, metrics="all")
    assert read_scores(*directories, "--metrics", "all") == expected.as_dict()
    table = run_cli("evaluate", *directories, "--metrics", "all", "--intervals").stdout
    assert all(label in table for label in ALL_LABELS.values())
    row = read_csv_rows(*directories, "--metrics", "sad, mae", "--per-image")[0]
    assert list(row) == ["name", "area", "mae", "sad", "subset", "format"]
    assert float(row["sad"]) == expected.per_image[0].sad


@pytest.mark.parametrize(
    "options",
    [
        ["--json", "--csv"],
        ["--save-maps", "x"],
        ["--as", "alpha"],
        ["--per-image", "--curves"],
        ["-m", "x", "--subset"],
        ["--metrics", "f"],
        ["--metrics", "mae", "--curves"],
        ["--split", "val"],
    ],
)
def test_invalid_options_exit_with_status_2(dataset_directory, options):
    assert run_cli("evaluate", dataset_directory / "masks", dataset_directory / "masks", *options).exit_code == 2


@pytest.mark.parametrize("kind", ["map", "alpha"])
def test_model_scores_as_the_files_that_predict_saves(tiny_model, dataset, tmp_path, kind):
    mask = dataset / "masks" / "00.png"
    Image.open(mask).resize((320, 240)).save(mask)
    options = ["--model", tiny_model, "--as", kind]
    scores = read_scores(*options, dataset, "--save-maps", tmp_path / "saved")
    assert scores["images"] == 12
    assert scores["weighted_f"] > 0.8
    assert run_cli("predict", dataset / "images", "-o", tmp_path / "predicted", *options).exit_code == 0
    assert scores == read_scores(tmp_path / "predicted", dataset) == read_scores(tmp_path / "saved", dataset)
    assert scores == read_scores(*options, dataset / "images", dataset / "masks")


def test_split_option_scores_one_split(tiny_model, dataset, tmp_path):
    for path in list(dataset.glob("*/*.*")):
        (directory := path.parent / ("val" if path.stem > "08" else "train")).mkdir(exist_ok=True)
        path.rename(directory / path.name)
    scores = read_scores("--model", tiny_model, dataset, "--split", "val", "--save-maps", tmp_path / "maps")
    assert scores["images"] == 3
    for maps, masks in (("maps", dataset), ("maps/val", dataset), ("maps", dataset / "masks")):
        assert read_scores(tmp_path / maps, masks, "--split", "val") == scores


def test_depth_model_is_scored_on_the_depth_directory(tiny_model, dataset, tmp_path):
    model = onnx.load(tiny_model)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 4
    weight = np.float32([0, 0, 0, 14]).reshape(1, 4, 1, 1)  # the map depends on the depth channel alone
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weight, "weight"))
    card = Card(name="rgbd", architecture=Architecture(depth=True), size=64, mean=(0,) * 4, std=(1,) * 4)
    onnx.helper.set_model_props(model, {METADATA_KEY: msgspec.json.encode(card).decode()})
    onnx.save(model, model_path := tmp_path / "rgbd.onnx")
    result = run_cli("evaluate", "--model", model_path, dataset)
    assert result.exit_code == 1 and "has no depth map" in result.stderr
    shutil.copytree(dataset / "masks", dataset / "depth")
    assert read_scores("--model", model_path, dataset)["iou"] > 0.9


@pytest.mark.parametrize("output", ["dataset/masks", "dataset/images", "dataset/masks/new", "link"])
def test_maps_are_not_saved_among_the_inputs(tiny_model, dataset, tmp_path, output):
    (tmp_path / "link").symlink_to(dataset / "masks")
    before = read_directory(dataset)
    assert run_cli("evaluate", "--model", tiny_model, dataset, "--save-maps", tmp_path / output).exit_code == 2
    assert read_directory(dataset) == before


def test_model_scoring_lists_corrupt_images_and_mismatched_masks(tiny_model, dataset):
    (dataset / "images" / "04.jpg").write_bytes(b"not an image")
    Image.open(dataset / "masks" / "05.png").rotate(90, expand=True).save(dataset / "masks" / "05.png")
    Image.open(dataset / "masks" / "06.png").resize((100, 100)).save(dataset / "masks" / "06.png")
    result = run_cli("evaluate", "--model", tiny_model, dataset)
    assert result.exit_code == 1
    assert all(text in result.stderr for text in ("04.jpg", "05.png is 120 x 160", "06.png is 100 x 100"))
