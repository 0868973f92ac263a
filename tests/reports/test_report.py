import csv
import json
import os
import re
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image

import popout
from popout.datasets import find_pairs
from popout.errors import PopoutError, UsageError
from popout.evaluation.scoring import score_model
from popout.reports import evaluation
from popout.reports.sources import resolve_datasets, resolve_methods
from tests.helpers import encode_image, run_cli

SPECIAL_NAME = "=_a & <b>$x^$ 漢"
BLANK_IMAGE = Image.new("RGB", (4, 4))


@pytest.fixture(autouse=True)
def report_inputs(tmp_path, monkeypatch, make_sample):
    """Two datasets whose images share names, and two methods with a map directory for each."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(evaluation, "LATENCY_BENCHMARK_SECONDS", 0)
    for offset, (dataset, spelling) in enumerate({"ECSSD": "ecssd", "DUTS-TE": "DUTS"}.items()):
        for index in range(3):
            image, mask = make_sample(10 * offset + index, (64, 48))
            save_image(f"{dataset}/images/{index}.png", image)
            save_image(f"{dataset}/masks/{index}.png", mask)
            save_image(f"maps/sharp/{spelling}/{index}.png", cv2.blur(mask, (3, 3)))
            save_image(f"maps/soft/{dataset}/{index}.png", cv2.blur(mask, (15, 15)))


def save_image(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def evaluate_sources(methods, data=("ECSSD", "DUTS-TE"), **options):
    datasets = resolve_datasets(data)
    return evaluation.evaluate_methods(
        resolve_methods(list(map(str, methods)), datasets), datasets, Path("cache"), **options
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_complete_report(tiny_model):
    shutil.rmtree("maps/soft/DUTS-TE")
    cli_result = run_cli(
        "report",
        f"{SPECIAL_NAME}=maps/soft",
        tiny_model,
        "-d",
        "ECSSD",
        "-d",
        "R&D_<1>=DUTS-TE",
        "--published",
        "--show",
        "1.png",
    )
    assert cli_result.exit_code == 0, cli_result.output
    assert "| tiny" in cli_result.stdout
    assert "has no maps for R&D_<1>: not measured" in cli_result.stderr

    soft, tiny = csv.DictReader(Path("report/tables/comparison.csv").read_text("utf-8").splitlines())
    assert (soft["Method"], soft["R&D_<1> MAE"]) == (f"'{SPECIAL_NAME}", "not measured")
    assert float(soft["ECSSD MAE"]) == pytest.approx(popout.evaluate("maps/soft/ECSSD", "ECSSD/masks").mae, rel=1e-5)
    assert float(tiny["R&D_<1> MAE"]) == pytest.approx(score_model(tiny_model, find_pairs("DUTS-TE")).mae, rel=1e-5)
    (profile,) = csv.DictReader(Path("report/tables/efficiency.csv").read_text("utf-8").splitlines())
    assert float(profile["MACs (G)"]) == pytest.approx(3 * 64 * 64 / 1e9)
    assert float(profile["File size (MB)"]) == pytest.approx(tiny_model.stat().st_size / 1e6)

    for extension, signature in {"svg": b"<?xml", "pdf": b"%PDF", "png": b"\x89PNG"}.items():
        for stem in ("precision-recall", "f-measure", "object-size"):
            assert Path(f"report/figures/{stem}.{extension}").read_bytes().startswith(signature)
    assert "_a & <b>$x^$" in unescape(Path("report/figures/f-measure.svg").read_text("utf-8"))

    page = Path("report/index.html").read_text("utf-8")
    assert SPECIAL_NAME in unescape(page)
    assert SPECIAL_NAME not in page
    assert "<1>" not in page
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert (page.count("<img"), page.count("<table")) == (3 + 2 + 3, 5 + 3)
    record = json.loads(Path("report/report.json").read_text())
    assert (record["format"], len(record["results"])) == (1, 3)
    assert all(Path("report", name).is_file() for name in record["files"])


def test_maps_are_found_under_any_spelling_of_the_dataset_name():
    result = evaluate_sources(["maps/sharp", "maps/soft"], ["Mine=ECSSD", "DUTS-TE/masks"])
    assert (result.method_names, list(result.results)) == (["sharp", "soft"], ["Mine", "DUTS-TE"])
    assert result.results["DUTS-TE"]["sharp"].scores.mae == popout.evaluate("maps/sharp/DUTS", "DUTS-TE/masks").mae


def test_flat_directory_is_never_scored_against_the_wrong_dataset():
    assert [list(results) for results in evaluate_sources(["maps/sharp/DUTS", "maps/soft"]).results.values()] == [
        ["soft"],
        ["sharp", "soft"],
    ]
    shutil.copytree("maps/sharp/DUTS", "flat")
    assert list(evaluate_sources(["flat"], ["DUTS-TE"]).results["DUTS-TE"]) == ["flat"]
    with pytest.raises(UsageError, match="could belong to ECSSD or to DUTS-TE"):
        evaluate_sources(["flat"])


def test_names_may_contain_equals_signs_and_collisions_are_resolved():
    for directory in ("lr=0.1", "a/net", "b/net", "c/results"):
        shutil.copytree("maps/soft", directory)
    methods = resolve_methods(["lr=0.1", "k=2=lr=0.1", "a/net", "b/net", "c/results"], [])
    assert [method.name for method in methods] == ["lr=0.1", "k=2", "a/net", "b/net", "c"]


def test_map_directory_is_not_confused_with_a_builtin_model(tiny_model, monkeypatch):
    monkeypatch.setattr("popout.inference.registry.BUILTIN_DIRECTORY", tiny_model.parent)
    shutil.copytree("maps/soft", "tiny")
    assert not resolve_methods(["./tiny"], [])[0].is_model
    with pytest.raises(UsageError, match="both a built-in model and a directory"):
        resolve_methods(["tiny"], [])


def test_missing_map_is_an_error_and_a_subset_applies_to_every_method():
    Path("maps/soft/ECSSD/1.png").unlink()
    with pytest.raises(PopoutError, match=r"1\.png"):
        evaluate_sources(["maps/sharp", "maps/soft"])
    result = evaluate_sources(["maps/sharp", "maps/soft"], subset=True)
    assert [dataset.label for dataset in result.datasets] == ["ECSSD (subset: 2 of 3)", "DUTS-TE"]
    assert [
        [row.name for row in method_result.scores.per_image] for method_result in result.results["ECSSD"].values()
    ] == [["0", "2"]] * 2


def test_model_predicts_only_uncached_images(tiny_model, make_sample, monkeypatch):
    predicted_names = []

    def record_pairs(model, pairs, **options):
        predicted_names.extend(pair.image.stem for pair in pairs)
        return score_model(model, pairs, **options)

    def evaluate_model():
        predicted_names.clear()
        return evaluate_sources(["net.onnx"], ["ECSSD"]).results["ECSSD"]["net"], sorted(predicted_names)

    monkeypatch.setattr("popout.reports.prediction_cache.score_model", record_pairs)
    shutil.copy(tiny_model, "net.onnx")
    first, names = evaluate_model()
    assert names == ["0", "1", "2"]
    assert evaluate_model() == (first, [])

    first.map_paths["2"].write_bytes(first.map_paths["2"].read_bytes()[:40])
    assert evaluate_model() == (first, ["2"])

    save_image("ECSSD/images/1.png", make_sample(99, (64, 48))[0])
    second, names = evaluate_model()
    assert names == ["1"]
    assert second.scores.mae > first.scores.mae

    model = onnx.load("net.onnx")
    model.graph.initializer[1].raw_data = bytes(4)
    onnx.save(model, "net.onnx")
    third, names = evaluate_model()
    assert names == ["0", "1", "2"]
    assert third.scores.mae != second.scores.mae


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("maps/nowhere -d ECSSD", 2, "maps/nowhere"),
        ("maps/soft -d nowhere", 2, "nowhere"),
        ("maps/soft -d ECSSD/images", 2, "neither a dataset"),
        ("maps/soft -d .", 2, "once for each"),
        ("a=maps/soft a=maps/sharp -d ECSSD", 2, "more than once"),
        ("maps/soft -d ECSSD --measures mae,weigted_f", 2, "Did you mean 'weighted_f'"),
        ("maps/soft -d ECSSD --show 7", 2, "image named 7"),
        ("maps/soft -d ECSSD -o maps/soft/report", 2, "inside the input"),
        ("MODEL -d ECSSD --cache ECSSD/masks", 2, "inside the input"),
        ("MODEL -d ECSSD/masks", 2, "requires images"),
        ("maps -d ECSSD", 1, "its subdirectories are: sharp, soft"),
        ("maps/soft/ECSSD -d ECSSD -d DUTS-TE", 1, "No method has maps for DUTS-TE"),
        ("ECSSD/masks/0.png -d ECSSD", 1, "ONNX"),
    ],
)
def test_invalid_call_is_explained_and_writes_nothing(arguments, exit_code, message, tiny_model):
    paths_before = set(Path().rglob("*"))
    cli_result = run_cli("report", *(tiny_model if argument == "MODEL" else argument for argument in arguments.split()))
    assert (cli_result.exit_code, message in cli_result.stderr) == (exit_code, True), cli_result.output
    assert set(Path().rglob("*")) == paths_before


@pytest.fixture
def without_figures(monkeypatch):
    """Skip serializing the figures, which is most of a small report's time."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, file, **__: file.write(encode_image(BLANK_IMAGE)))


def read_comparison():
    return list(csv.DictReader(Path("report/tables/comparison.csv").read_text("utf-8").splitlines()))


def rewrite_masks(transform):
    for path in Path("ECSSD/masks").iterdir():
        save_image(path, transform(np.asarray(Image.open(path))))


def test_cp1252_stdout_does_not_lose_the_report():
    command = [sys.executable, "-m", "popout", "report", "漢=maps/soft", "-d", "ECSSD/masks"]
    process = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert process.returncode == 0, process.stderr
    assert all(text in process.stdout.decode() for text in ("MAE ↓", "漢"))
    assert read_comparison()[0]["Method"] == "漢"


def test_edited_table_survives_a_rerun(without_figures):
    run_cli("report", "maps/soft", "-d", "ECSSD")
    Path("report/tables/comparison.tex").write_text("edited")
    cli_result = run_cli("report", "maps/sharp", "-d", "ECSSD")
    assert (cli_result.exit_code, "comparison.new.tex" in cli_result.stderr) == (0, True)
    assert Path("report/tables/comparison.tex").read_text() == "edited"
    assert "sharp" in Path("report/tables/comparison.new.tex").read_text()


def test_class_index_masks_score_as_binary_masks_do(tiny_model):
    def get_scores():
        return [
            result.scores.iou
            for result in evaluate_sources(["maps/soft", tiny_model], ["ECSSD"]).results["ECSSD"].values()
        ]

    expected = get_scores()
    rewrite_masks(lambda mask: mask // 255 * 38)
    assert get_scores() == expected
    assert min(expected) > 0.5


@pytest.mark.parametrize(("transform", "message"), [(np.invert, "inverted"), (np.zeros_like, "empty")])
def test_implausible_masks_are_refused_unless_the_check_is_disabled(transform, message, without_figures):
    for index in range(3, 12):
        for directory in ("ECSSD/images", "ECSSD/masks", "maps/soft/ECSSD"):
            shutil.copy(f"{directory}/0.png", f"{directory}/{index}.png")
    rewrite_masks(transform)
    cli_result = run_cli("report", "maps/soft", "-d", "ECSSD")
    assert (cli_result.exit_code, message in cli_result.stderr, Path("report").exists()) == (1, True, False)
    assert run_cli("report", "maps/soft", "-d", "ECSSD", "--no-mask-check").exit_code == 0


def test_split_and_additional_metrics(tiny_model, without_figures):
    shutil.copytree("ECSSD", "data/train")
    shutil.copytree("DUTS-TE", "data/test")
    arguments = ("maps/soft/DUTS-TE", tiny_model, "-d", "data", "--split", "test", "--metrics", "sad,boundary")
    assert run_cli("report", *arguments).exit_code == 0
    soft_row, tiny_row = read_comparison()
    expected = popout.evaluate("maps/soft/DUTS-TE", "DUTS-TE/masks", metrics="all")
    assert float(soft_row["data SAD"]) == pytest.approx(expected.sad, rel=1e-5)
    assert float(soft_row["data boundary IoU"]) == pytest.approx(expected.boundary_iou, rel=1e-5)
    assert float(tiny_row["data SAD"]) < expected.sad
    assert tiny_row["data SAD rank"] == "1"
